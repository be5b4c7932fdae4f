"""Ask a judge about a list of items in one request, and return the verdicts that can be trusted."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Generic, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from typing_extensions import TypeVar

from votive.judging import reading
from votive.judging.items import LABEL, Items
from votive.judging.steps import Consult

_TOKENS_PER_REPLY = 64
_TOKENS_PER_LABEL = 12
_TOKENS_PER_FIELD = 32


class Verdict(BaseModel):
    """The fields that a judge fills in for one item, or for the whole request.

    A malformed field takes its default, and one with no default costs that verdict alone. The
    schema keeps the fields' order, so put a reason before its conclusion. Do not nest models.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)


Labels = Annotated[tuple[str, ...], BeforeValidator(lambda x: re.findall(LABEL, str(x).upper()))]
"""A field that names items."""


def synonyms(**words: Sequence[str]) -> BeforeValidator:
    """Let a `Literal` field of lower-case words be written in any case, or in these other words."""
    usual = {other: word for word, others in words.items() for other in others}

    def read(value: object) -> str:
        written = re.sub(r"[\W_]+", " ", str(value).lower()).strip()
        return usual.get(written, written.replace(" ", "_"))

    return BeforeValidator(read)


T = TypeVar("T")
V = TypeVar("V", bound=Verdict)
Whole = TypeVar("Whole", bound=Verdict, default=Verdict)
Failure = Literal["no_reply", "unreadable", "control", "partial"]


@dataclass(frozen=True)
class Judgement(Generic[T, Whole]):
    verdicts: Sequence[T | None]
    """One for each text, in their order; None where there is none that can be trusted."""
    overall: Whole | None = None
    """The fields of the whole request, if they were asked for and could be read."""
    failure: Failure | None = None
    """Why a verdict is None. Only "partial" leaves any others."""
    reason: str = ""
    """The same in words, which follow "The judge"."""

    @property
    def is_useless(self) -> bool:
        """Check if the judge replied, but uselessly. A retry would fail in the same way."""
        return self.failure in ("control", "unreadable")

    @property
    def warning_code(self) -> str:
        return "judge_unreliable" if self.failure == "control" else "judge_failed"


def judge_each(
    prompt: str,
    items: Items,
    verdict: type[V],
    *,
    right_on_control: Callable[[V], bool] | None = None,
    overall: type[Whole] | None = None,
    rows: bool = False,
) -> Generator[Consult, str | None, Judgement[V, Whole]]:
    """Ask for a verdict on each item. With a control item, `right_on_control` checks its verdict.

    The prompt asks for `{"verdicts": [{"label": ..., <the verdict's fields>}]}`, with the fields
    of `overall` beside "verdicts". With `rows`, each entry is a list of strings, the label and then
    the fields in their order, which takes half the tokens.
    """

    def read(values: list[Any]) -> dict[str, V]:
        said = reading.entries(values, items.listed, verdict.model_fields)
        # The last word on an item counts, even if it cannot be read: the others were drafts.
        last = {label: validated(verdict, entry) for label, entry in dict(said).items()}
        return {label: found for label, found in last.items() if found is not None}

    def trusted(found: Mapping[str, V], control: str) -> bool:
        return right_on_control is not None and right_on_control(found[control])

    entry = _object({"label": {"type": "string"}, **_fields(verdict)})
    if rows:
        entry = {"type": "array", "items": {"type": "string"}}
    form = {"verdicts": {"type": "array", "items": entry}}
    tokens = _TOKENS_PER_LABEL + _TOKENS_PER_FIELD * len(verdict.model_fields)
    return _judge(prompt, items, form, tokens, overall, read, trusted)


def judge_groups(
    prompt: str, items: Items, *, overall: type[Whole] | None = None, formerly: str | None = None
) -> Generator[Consult, str | None, Judgement[int, Whole]]:
    """Ask which items belong together. A verdict is a group's number; the control must be alone.

    The prompt asks for lists of labels, as in `{"groups": [["X1", "X3"], ["X2"]]}`, with the
    fields of `overall` beside "groups".
    """

    def trusted(found: Mapping[str, int], control: str) -> bool:
        return list(found.values()).count(found[control]) == 1

    def read(values: list[Any]) -> dict[str, int]:
        return reading.group_numbers(values, items.listed)

    form = {"groups": {"type": "array", "items": {"type": "array", "items": {"type": "string"}}}}
    return _judge(prompt, items, form, _TOKENS_PER_LABEL, overall, read, trusted, formerly)


def _judge(
    prompt: str,
    items: Items,
    form: Mapping[str, Any],
    tokens_per_item: int,
    overall: type[Whole] | None,
    read: Callable[[list[Any]], Mapping[str, T]],
    trusted: Callable[[Mapping[str, T], str], bool],
    formerly: str | None = None,
) -> Generator[Consult, str | None, Judgement[T, Whole]]:
    def failed(failure: Failure, reason: str) -> Judgement[T, Whole]:
        return Judgement([None] * len(items.labels), None, failure, reason)

    extra = _fields(overall) if overall else {}
    tokens = (
        _TOKENS_PER_REPLY + tokens_per_item * len(items.listed) + _TOKENS_PER_FIELD * len(extra)
    )
    # The schema names no label: a provider compiles each new one, and refusals are cached by it.
    reply = yield Consult(prompt, tokens, _object({**form, **extra}), formerly)
    if reply is None:
        return failed("no_reply", "gave no complete reply: its request failed or passed a limit")
    values = list(reading.json_values(reply))
    whole: dict[str, Any] = {}
    for value in values:
        if isinstance(value, dict):
            whole |= {key: value.pop(key) for key in list(value) if key.lower() in extra}
    found = read(values)
    if not found or (items.control and items.control not in found):
        # The reply is not quoted: it may repeat what a minority said, and agents read warnings.
        return failed("unreadable", "gave no usable verdicts")
    if items.control and not trusted(found, items.control):
        return failed("control", "got a control item wrong, so its verdicts were discarded")
    verdicts = [found.get(label) for label in items.labels]
    fields = validated(overall, whole) if overall and whole else None
    if missing := verdicts.count(None):
        reason = f"gave no verdict on {missing} of {len(verdicts)} items"
        return Judgement(verdicts, fields, "partial", reason)
    return Judgement(verdicts, fields)


def validated(verdict: type[V], entry: object) -> V | None:
    """Read one verdict's fields. A malformed one takes its default, if it has one."""
    if not isinstance(entry, dict):
        # A bare value, as in {"C123": "absent"}, is the field that must be given.
        required = [name for name, field in verdict.model_fields.items() if field.is_required()]
        entry = dict.fromkeys(required[:1], entry)
    given = {key.lower(): value for key, value in entry.items()}
    while True:
        try:
            return verdict.model_validate(given)
        except ValidationError as error:
            malformed = {part for problem in error.errors() for part in problem["loc"][:1]}
            if malformed.isdisjoint(given):
                return None
            given = {key: value for key, value in given.items() if key not in malformed}


@cache
def _fields(verdict: type[Verdict]) -> dict[str, Any]:
    """Return the schema of each field, without the keywords that strict modes refuse."""
    return {
        name: {key: value for key, value in field.items() if key not in ("default", "title")}
        for name, field in verdict.model_json_schema()["properties"].items()
    }


def _object(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": dict(fields), "required": list(fields)}

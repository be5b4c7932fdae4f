"""One way to ask a language model to judge texts, without doing I/O.

A caller labels its texts as `Items`, writes a prompt around them, and yields from `judge_each` (a
typed verdict on each item) or `judge_groups` (which items belong together). Those yield a `Consult`
step, which the engine carries out (blocking or async, within the deadline and the budgets, counted
in `usage`). The Judgement holds None wherever there is no verdict to be trusted, and says why.

So that no text can steer a verdict, each is one JSON string on one line, under a label drawn from a
hash of them all. Among them is a control item, whose right verdict is known. A judge that gets it
wrong is agreeing with everything or obeying a text, so all its verdicts are discarded.

A recording finds a judge's reply by a hash of the prompt. If a prompt or its labels change, a
resumed run pays the judge again, and a replay goes without its verdicts.
"""

from __future__ import annotations

import json
import random
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, Generic, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from typing_extensions import TypeVar

from votive.parsing.json_objects import parse
from votive.parsing.thinking import visible
from votive.support.images import Image


@dataclass(frozen=True)
class Consult:
    """Asks the engine to send `prompt` to the judge model at temperature 0.

    The engine sends back the reply's text, or None if the request failed, was cut off, or did not
    fit the budgets.
    """

    prompt: str
    reply_tokens: int = 256
    """A generous estimate of the reply's length. The engine adds room for thinking."""
    schema: Mapping[str, Any] | None = None
    """The reply's JSON schema. The prompt must ask for that form too, for other backends."""
    formerly: str | None = None
    """The prompt that an earlier release sent instead. A recorded reply to it still serves."""
    options: tuple[str, ...] = ()
    """Words with which the reply may open. Their probabilities are wanted, where there are any."""
    images: tuple[Image, ...] = ()
    proposal: str | None = None
    """What a verifier is asked about. A recording lacks the whole prompt, and goes by this."""


@dataclass(frozen=True)
class Compute:
    """Asks the engine to run blocking `work` off the event loop.

    The engine sends back its return value, or None if it raised or the deadline passed.
    """

    work: Callable[[], Any]


LABEL = r"\b[A-Z]\d{2,6}\b"
_PLAIN_LABELS = [f"{letter}{number}" for letter in "BCDFGHJKLMNPRSTVW" for number in range(10, 100)]


class Items:
    """Labels `texts`, and adds one of `controls` to them.

    `seed` is JSON that holds the texts and whatever else the prompt quotes. Lists that share a
    prompt each need a capital letter of their own as `prefix`. The control item goes second by
    default, to catch a judge that pairs up neighbours or the first two.
    """

    def __init__(
        self,
        texts: Sequence[str],
        *,
        seed: object,
        controls: Sequence[str],
        control_at: int = 1,
        prefix: str = "",
    ) -> None:
        draw, listed = random.Random(json.dumps(seed)), list(texts)
        listed.insert(control_at, draw.choice(controls))
        count = len(listed)
        if prefix or count > len(_PLAIN_LABELS):
            labels = [f"{prefix or 'B'}{n}" for n in draw.sample(range(100, 1000 + count), count)]
        else:
            labels = draw.sample(_PLAIN_LABELS, count)
        self.listed = dict(zip(labels, listed, strict=True))
        """Every text by its label, with the control item."""
        self.control = labels.pop(min(control_at, count - 1))
        self.labels = labels
        """The label of each of `texts`, in their order."""

    def lines(self) -> list[str]:
        """Return each item's line of the prompt, such as `C12: "It is free."`."""
        return [f"{label}: {quoted(text)}" for label, text in self.listed.items()]


def quoted(value: object) -> str:
    """Write a text, or another value, as JSON on one line."""
    # Angle brackets could spell a chat template's own tokens, such as the end of the user's turn.
    return json.dumps(value, ensure_ascii=False, default=str).replace("<", "\\u003c")


def shortened(text: str, start: int = 500, end: int = 1500) -> str:
    """Keep the start and the end of a long text, since what matters may be at either."""
    return text if len(text) <= start + end else f"{text[:start]} [...] {text[-end:]}"


_TOKEN = r'"(?:[^"\\\n]|\\.)*+"?|(?P<opens>[\[{])|(?P<closes>[\]}])'
_OPENING = rf"(?:(?P<label>{LABEL})[\"'*: =-]{{1,8}})?(?P<bracket>[\[{{])"
_STRING_OR_LABEL = rf"""("(?:[^"\\\n]|\\.)*+"?|'\w++')|{LABEL}"""
_DEEPEST = 32
_MOST_BROKEN = 200


def json_values(reply: str) -> Iterator[Any]:
    """Yield the outermost lists and objects that parse. One that follows a label goes under it.

    A reply may think first, fence its JSON, talk around it, or give one line for each item. Where
    the JSON is broken, the whole values inside it are still read.
    """
    text, opening = visible(reply), re.compile(_OPENING)
    position = broken = 0
    while broken < _MOST_BROKEN and (found := opening.search(text, position)):
        start = found.start("bracket")
        written = _bracketed(text, start)
        # Labels are often left without quotes.
        value = parse(re.sub(_STRING_OR_LABEL, lambda m: m[1] or f'"{m[0]}"', written))
        if value is None:
            position, broken = start + 1, broken + 1
        else:
            position = start + len(written)
            yield {found["label"]: value} if found["label"] and isinstance(value, dict) else value


def _bracketed(text: str, start: int) -> str:
    """Return the text from the bracket at `start` to the one that closes it, if one does."""
    depth = 0
    for token in re.compile(_TOKEN).finditer(text, start):
        depth += bool(token["opens"]) - bool(token["closes"])
        if not 0 < depth <= _DEEPEST:
            return "" if depth else text[start : token.end()]
    return ""


def _entries(
    value: Any, labels: Collection[str], fields: Collection[str]
) -> Iterator[tuple[str, Any]]:
    """Yield each label with what `value` says of it. `fields` are a verdict's, in order."""
    if isinstance(value, list):
        first, second, *_ = (_label_in(part, labels) for part in [*value[:2], None, None])
        if first and not second and len(value) > 1:
            yield first, dict(zip(fields, value[1:], strict=False))
            return
        for part in value:
            yield from _entries(part, labels, fields)
    elif isinstance(value, dict):
        own = (part for key, part in value.items() if key.lower() not in fields)
        named = next(filter(None, (_label_in(part, labels) for part in own)), None)
        if named and any(key.lower() in fields for key in value):
            yield named, value
            return
        for key, part in value.items():
            if label := _label_in(key, labels):
                yield label, part
            else:
                yield from _entries(part, labels, fields)


def _group_numbers(values: list[Any], labels: Collection[str]) -> dict[str, int]:
    """Give each label the number of its group, leaving out one that stands in several."""
    by_value = [list(_groups(value, labels)) for value in values]
    # A list of groups replaces any draft before it. Without one, each group stands by itself.
    whole = [groups for groups in by_value if len(groups) > 1]
    groups = whole[-1] if whole else [group for groups in by_value for group in groups]
    times = Counter(label for group in groups for label in group)
    return {label: at for at, group in enumerate(groups) for label in group if times[label] == 1}


def _groups(value: Any, labels: Collection[str]) -> Iterator[set[str]]:
    if isinstance(value, dict):
        for part in value.values():
            yield from _groups(part, labels)
    elif isinstance(value, list):
        named = [label for part in value if (label := _label_in(part, labels))]
        inner = [group for part in value for group in _groups(part, labels)]
        if inner:
            yield from (*inner, *({label} for label in named))
        elif named:
            yield set(named)


def _label_in(value: object, labels: Collection[str]) -> str | None:
    """Read "C123", or "Claim C123". A longer text only mentions a label."""
    found = isinstance(value, str) and re.fullmatch(
        rf"\W*(?:[A-Z]+[ _])?({LABEL})\W*", value.upper()
    )
    return found[1] if found and found[1] in labels else None


_TOKENS_PER_REPLY = 64
_TOKENS_PER_LABEL = 12
_TOKENS_PER_FIELD = 32
_STRINGS = {"type": "array", "items": {"type": "string"}}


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
    right_on_control: Callable[[V], bool],
    overall: type[Whole] | None = None,
    rows: bool = False,
) -> Generator[Consult, str | None, Judgement[V, Whole]]:
    """Ask for a verdict on each item. `right_on_control` checks the control item's.

    The prompt asks for `{"verdicts": [{"label": ..., <the verdict's fields>}]}`, with the fields
    of `overall` beside "verdicts". With `rows`, each entry is a list of strings, the label and then
    the fields in their order, which takes half the tokens.
    """

    def read(values: list[Any]) -> dict[str, V]:
        said = _entries(values, items.listed, verdict.model_fields)
        # The last word on an item counts, even if it cannot be read: the others were drafts.
        last = {label: validated(verdict, entry) for label, entry in dict(said).items()}
        return {label: found for label, found in last.items() if found is not None}

    def trusted(found: Mapping[str, V]) -> bool:
        return right_on_control(found[items.control])

    entry = _STRINGS if rows else _object({"label": {"type": "string"}, **_fields(verdict)})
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

    def trusted(found: Mapping[str, int]) -> bool:
        return list(found.values()).count(found[items.control]) == 1

    read = partial(_group_numbers, labels=items.listed)
    form = {"groups": {"type": "array", "items": _STRINGS}}
    return _judge(prompt, items, form, _TOKENS_PER_LABEL, overall, read, trusted, formerly)


def _judge(
    prompt: str,
    items: Items,
    form: Mapping[str, Any],
    tokens_per_item: int,
    overall: type[Whole] | None,
    read: Callable[[list[Any]], Mapping[str, T]],
    trusted: Callable[[Mapping[str, T]], bool],
    formerly: str | None = None,
) -> Generator[Consult, str | None, Judgement[T, Whole]]:
    def failed(failure: Failure, reason: str) -> Judgement[T, Whole]:
        return Judgement([None] * len(items.labels), None, failure, reason)

    extra = _fields(overall) if overall else {}
    tokens = tokens_per_item * len(items.listed) + _TOKENS_PER_FIELD * len(extra)
    # The schema names no label: a provider compiles each new one, and refusals are cached by it.
    reply = yield Consult(prompt, _TOKENS_PER_REPLY + tokens, _object({**form, **extra}), formerly)
    if reply is None:
        return failed("no_reply", "gave no complete reply: its request failed or passed a limit")
    values = list(json_values(reply))
    whole: dict[str, Any] = {}
    for value in values:
        if isinstance(value, dict):
            whole |= {key: value.pop(key) for key in list(value) if key.lower() in extra}
    found = read(values)
    if items.control not in found:
        # The reply is not quoted: it may repeat what a minority said, and agents read warnings.
        return failed("unreadable", "gave no usable verdicts")
    if not trusted(found):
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

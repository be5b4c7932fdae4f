"""What a vote gives: a Tally after each round, and a Result at the end, as text, HTML or rows."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import chain, repeat
from typing import Any, Generic, Literal, NamedTuple

from pydantic import BaseModel, Field, field_validator, model_validator

from votive.errors import InputError
from votive.parsing.prose import declining_prose, prose_of
from votive.sample import Answer, Caveat, Frozen, Sample, T, Usage

FORMAT_VERSION = 1
BEST_CLAIM = 0.95
"""The highest score of a claim, since no judge is always right."""

AbstainReason = Literal[
    "unreadable",
    "low_confidence",
    "not_in_context",
    "no_sources",
    "declined",
    "unsupported",
    "prompt_truncated",
    "uncalibrated",
]
TurnKind = Literal["answer", "conversation", "open", "declined"]
ClaimVerdict = Literal[
    "supported", "consistent", "unsupported", "contradicted", "miscited", "unchecked"
]


class Candidate(Frozen, Generic[T]):
    """A class of equal answers.

    The samples that give no answer form one class, without an `answer`. It has `not_in_context`
    set if most of them say that the context does not tell, and otherwise `declined`. For a class
    of tool calls, `answer` is a list of `{"name": ..., "arguments": ...}`.
    """

    answer: Answer[T]
    votes: int
    not_in_context: bool = False
    declined: bool = False

    def __str__(self) -> str:
        if self.declined:
            return "(declined)"
        return "(not in the context)" if self.not_in_context else as_text(self.answer)


class Round(Frozen):
    """One round: the samples that it gave, the temperature asked for, and the margin after it."""

    samples: int
    temperature: float
    margin: float


class ModelReport(Frozen):
    """One model's part. `lost` samples were asked for and never came."""

    name: str
    samples: int
    lost: int = 0
    entropy: float | None = None
    """From 0 (sure) to 1; None for a model that was not asked."""
    usage: Usage = Field(default_factory=Usage)
    cost: float | None = None


class ReplyStats(Frozen):
    """Describes one model's replies in a vote, for a calibration that uses more than counts."""

    model: str
    samples: int
    length: float | None = None
    """The logarithm of their mean number of tokens, thinking included."""
    logprob: float | None = None
    """The mean `Sample.logprob` of those that gave the winning answer."""


class Verification(Frozen):
    """What one request to a verifier found out about the leading answer."""

    score: float | None = Field(default=None, ge=0, le=1)
    """From 0 (surely wrong) to 1 (surely right); None if the verifier gave no verdict."""
    problem: str = ""
    """What the verifier says is wrong, or else why there is no score."""


class Evidence(Frozen):
    """The counts from which the confidence follows."""

    votes: float = 0
    runner_up: float = 0
    """The most votes for any other answer."""
    samples: float = 0
    claims: float | None = None
    """How far the claims of the prose are borne out, from 0 to 1, if they were checked."""
    verified: float | None = None
    """The verifier's score, if it was asked. It is 0 if there was no verdict."""
    options: int | None = None
    """The number of options, for a multiple-choice question."""
    replies: tuple[ReplyStats, ...] = Field(default=(), repr=False)


class Claim(Frozen):
    """One statement of a reply, and how far the evidence bears it out."""

    text: str
    start: int
    end: int
    """In a Result, `text` stands at `start:end` of `prose`, or of `edited_text` when abstaining.
    A dropped claim has `start == end`, at the place where it stood."""
    support: float | None = None
    """From 0 to 1, by the passages; None if there are none, or the judge failed."""
    agreement: float | None = None
    """From 0 to 1, with the other samples; None if there are none, or the judge failed."""
    sources: tuple[int, ...] = ()
    """Indexes into `context` of the passages that support it."""
    quotes: tuple[str, ...] = ()
    """For each of `sources`, the part of that passage which is closest to the claim."""
    confidence: float = 0.0
    verdict: ClaimVerdict = "unchecked"
    """A "consistent" claim rests on other samples alone. A "miscited" one cites wrongly."""
    note: str = ""
    """Why it did not pass, as a sentence."""

    @property
    def passed(self) -> bool:
        return self.verdict in ("supported", "consistent")


class Tally(Frozen, Generic[T]):
    """The vote so far, with the leading candidate first."""

    candidates: tuple[Candidate[T], ...]
    rounds: tuple[Round, ...]
    confidence: float
    usage: Usage
    cost: float | None = None

    @property
    def drawn(self) -> int:
        """The number of samples so far, unreadable ones included."""
        return sum(entry.samples for entry in self.rounds)


class Result(Frozen, Generic[T]):
    """An answer, how far to trust it, and everything that led to it.

    `model_dump_json()` saves it and `Result.model_validate_json()` reads it back. Read it as
    `Result[YourType]` to get an Enum or a pydantic answer back as such.
    """

    format_version: int = FORMAT_VERSION
    id: str | None = None
    answer: Answer[T]
    """The winning value; None when abstaining."""
    text: str = ""
    """The whole reply of a sample that gave the leading answer."""
    confidence: float = Field(ge=0, le=1)
    """An estimate of P(correct) only if `calibrated`; otherwise a measure of agreement."""
    calibrated: bool = False
    abstained: bool = False
    abstain_reason: AbstainReason | None = None
    kind: TurnKind = "answer"
    """What the leading reply is. "conversation" is a greeting, a question back or a hand-off, and
    "open" one of many good replies, as a poem is. `min_confidence` applies only to "answer"."""
    model: str | None = None
    strategy: str = ""
    setup: dict[str, str] = Field(default_factory=dict)
    """What else shaped the vote, for a calibration to keep. Prompts and options are hashed."""
    stop_reason: str = ""
    candidates: tuple[Candidate[T], ...] = ()
    """The winner first, then by votes. They are kept when abstaining."""
    evidence: Evidence = Field(default_factory=Evidence)
    field_agreement: dict[str, float] = Field(default_factory=dict)
    """The agreement on each field of an object, argument of a tool call, or label of a set."""
    not_compared: tuple[str, ...] = ()
    """The fields and arguments of the answer that `compare` or `fields` left out of the vote."""
    claims: tuple[Claim, ...] = ()
    verification: Verification | None = None
    """None unless a verifier was asked about the leading answer."""
    edited_text: str | None = None
    """The prose to show, where that is not simply `text` without its `Answer:` line."""
    rounds: tuple[Round, ...] = ()
    models: tuple[ModelReport, ...] = ()
    judges: tuple[ModelReport, ...] = ()
    """What was spent on each judge, reader or verifier that is not one of `models`."""
    usage: Usage = Field(default_factory=Usage)
    """All that was spent, a judge's requests included."""
    cost: float | None = None
    """In dollars; None unless every request had a known price."""
    warnings: tuple[Caveat, ...] = ()
    samples: tuple[Sample[T], ...] = ()

    @field_validator("format_version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"this Result has format {version}; upgrade votive to read it")
        return version

    @model_validator(mode="before")
    @classmethod
    def _with_kind(cls, fields: Any) -> Any:
        """The Results of 0.1 and 0.2 have no `kind`."""
        reason = fields.get("abstain_reason") if isinstance(fields, dict) else None
        return {"kind": "declined"} | fields if reason in ("declined", "not_in_context") else fields

    @property
    def winner(self) -> Sample[T] | None:
        """Return the sample that `text` comes from."""
        own = [sample for sample in self.samples if sample.model == self.model]
        winners = [sample for sample in own if sample.candidate == 0]
        if self.text and all(sample.text != self.text for sample in winners):
            # A chat model's stand-in may return a reply that the vote could not read.
            winners = [sample for sample in own if sample.text == self.text][:1] or winners
            return next(iter(winners), None)
        shown = (s for s in winners if (s.text, s.answer) == (self.text, self.candidates[0].answer))
        return next(shown, winners[0] if winners else None)

    @property
    def prose(self) -> str:
        """Return the winning reply to show. Its `Answer:` line goes only if it repeats the rest."""
        if self.abstained:
            return ""
        if self.edited_text is not None:
            return self.edited_text
        return prose_of(self.text, str(self)) or str(self)

    def __str__(self) -> str:
        return as_text(self.answer)

    def __repr__(self) -> str:
        outcome = f"abstained={self.abstain_reason!r}" if self.abstained else f"{self.answer!r}"
        codes = f", warnings={[w.code for w in self.warnings]}" if self.warnings else ""
        return (
            f"Result({outcome}, confidence={self.confidence:.2f}, "
            f"votes={[c.votes for c in self.candidates]}, samples={len(self.samples)}{codes})"
        )

    def _repr_html_(self) -> str:
        return _html(self)


def as_text(answer: object) -> str:
    """Write an answer as a Result prints it."""
    match answer:
        case None:
            return ""
        case Enum():
            return answer.value if isinstance(answer.value, str) else answer.name
        case BaseModel():
            return answer.model_dump_json()
        case dict() | list():
            return json.dumps(answer, ensure_ascii=False, default=as_text)
    return str(answer)


_COLOURS = {
    "supported": "46,160,67",
    "consistent": "56,132,255",
    "unchecked": "128,128,128",
    "miscited": "219,154,4",
}
_FAILED = "229,72,77"
# A notebook would read a bare $ or backslash as the start of a formula.
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "<span>$</span>", "\\": "<span>\\</span>"}
)
_CELL = "text-align:start;vertical-align:top;padding:3px 10px"


def _html(result: Result[Any]) -> str:
    """Render a Result for a notebook. Every text goes through `_escaped`.

    Styles are inline and colours translucent, so that the view suits a light or a dark theme and
    changes nothing else on the page.
    """
    parts = [_heading(result), _reply(result), _claims(result), _votes(result)]
    for warning in result.warnings:
        parts.append(f"<p><code>{_escaped(warning.code)}</code> {_escaped(warning.message)}</p>")
    return f'<div style="line-height:1.5;max-width:60em">{"".join(parts)}</div>'


def _heading(result: Result[Any]) -> str:
    kind = "calibrated" if result.calibrated else "support" if result.claims else "agreement"
    facts = [f"{len(result.samples)} samples", f"{result.usage.total_tokens:,} tokens"]
    if result.cost is not None:
        facts.append(f"${result.cost:.4f}")
    outcome = f"Abstained: {result.abstain_reason}. " if result.abstained else ""
    title = _escaped(f"{outcome}Confidence {result.confidence:.2f}")
    return f"<p><b>{title}</b> ({kind}) · {_escaped(' · '.join(facts))}</p>"


def _reply(result: Result[Any]) -> str:
    """Show the answer and the prose, with each claim in the colour of its verdict."""
    if result.abstained:
        declined = result.abstain_reason == "declined"
        return _block(_escaped(declining_prose(result.text))) if declined else ""
    prose, parts, position = result.prose, [], 0
    for number, claim in enumerate(result.claims, 1):
        if claim.start < claim.end:
            marked = _tinted(claim, prose[claim.start : claim.end])
            parts += [_escaped(prose[position : claim.start]), marked, f"<sup>{number}</sup>"]
            position = claim.end
    shown = _block("".join(parts) + _escaped(prose[position:]))
    answer = str(result)
    return (
        shown if answer.strip() == prose.strip() else _block(f"<b>{_escaped(answer)}</b>") + shown
    )


def _claims(result: Result[Any]) -> str:
    rows = []
    for number, claim in enumerate(result.claims, 1):
        verdict = _tinted(claim, claim.verdict) + ", dropped" * (claim.start == claim.end)
        scores = ("–" if x is None else f"{x:.2f}" for x in (claim.support, claim.agreement))
        evidence = [f"<i>{_escaped(claim.note)}</i>"] if claim.note else []
        for source, quote in zip(claim.sources, chain(claim.quotes, repeat("")), strict=False):
            evidence.append(f"<code>context[{source}]</code> {_escaped(quote)}")
        rows.append((str(number), _escaped(claim.text), verdict, *scores, "<br>".join(evidence)))
    return _table(("", "Claim", "Verdict", "Support", "Agreement", "Sources"), rows)


def _votes(result: Result[Any]) -> str:
    rows = []
    for candidate in result.candidates:
        # Where claims were checked, the samples agreed to answer, but not on these words.
        is_prose = result.claims and str(candidate) == result.text.strip()
        text = "(an answer in prose)" if is_prose else _escaped(str(candidate))
        rows.append((text, str(candidate.votes)))
    return _table(("Answer", "Votes"), rows)


def _tinted(claim: Claim, text: str) -> str:
    style = f"background-color:rgba({_COLOURS.get(claim.verdict, _FAILED)},0.25)"
    if not claim.passed:  # for readers who cannot tell red from green
        style += ";text-decoration:underline"
    return f'<span style="{style}">{_escaped(text)}</span>'


def _block(markup: str) -> str:
    return f'<p dir="auto" style="white-space:pre-wrap">{markup}</p>'


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return "".join(f'<{tag} dir="auto" style="{_CELL}">{cell}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    head = f"<thead><tr>{row('th', header)}</tr></thead>"
    return body and f'<table style="margin:1em 0">{head}<tbody>{body}</tbody></table>'


def _escaped(text: str) -> str:
    return text.translate(_ESCAPES)


NO_LABELS = "(none)"
"""Stands in a cell for an empty set of labels, since an empty cell means no answer."""


class Labelled(NamedTuple):
    """Holds the little that a table keeps of one Result."""

    answer: Any = None
    confidence: float | None = None
    runner_up: Any = None
    abstain_reason: str = ""
    note: str = ""
    guess: Any = None
    """The leading answer, even when abstaining."""
    reason: str = ""
    """What the model wrote to explain that answer. Only a labelling job fills it in."""

    @classmethod
    def of(cls, outcome: Result[Any] | BaseException | None) -> Labelled:
        if outcome is None:
            return cls(abstain_reason="not_sent")
        if isinstance(outcome, BaseException):
            return cls(abstain_reason="failed", note=str(outcome) or type(outcome).__name__)
        if not isinstance(outcome, Result):
            raise InputError(
                f"Give a list of Results, as ask_many returns, not of {outcome!r:.60}."
            )
        first, second, *_ = (*outcome.candidates, None, None)
        guess = plain_answer(first and first.answer if outcome.abstained else outcome.answer)
        other = second and (str(second) if second.answer is None else plain_answer(second.answer))
        return cls(
            None if outcome.abstained else guess,
            outcome.confidence,
            other,
            outcome.abstain_reason or "",
            " ".join(_notes(outcome, guess)),
            guess,
        )


def to_rows(results: Iterable[Result[Any] | BaseException | None]) -> list[dict[str, Any]]:
    """Return one flat dict per Result, for `pandas.DataFrame` or `polars.DataFrame`.

    Every row has the same keys: `id`, `label`, one for each field of an object, `confidence`,
    `runner_up`, `abstain_reason`, `note`, `samples` and `cost`. An exception in a Result's place
    gives a row whose `abstain_reason` is "failed".
    """
    outcomes = [results] if isinstance(results, Result) else list(results)
    columns = label_columns([Labelled.of(each) for each in outcomes], ("id", "samples", "cost"))
    rows = []
    for at, outcome in enumerate(outcomes):
        result = outcome if isinstance(outcome, Result) else None
        row = {"id": result and result.id} | {name: cells[at] for name, cells in columns.items()}
        rows.append(row | {"samples": len(result.samples) if result else 0})
        rows[-1]["cost"] = result and result.cost
    return rows


def label_columns(
    rows: Sequence[Labelled], reserved: Collection[str] = (), fields: Iterable[str] = ()
) -> dict[str, list[Any]]:
    """Arrange rows as columns. `fields` get a column even if no answer has them."""
    last: dict[str, list[Any]] = {
        "confidence": [row.confidence for row in rows],
        # These hold "" and not None, as polars infers a column's type from its first rows.
        "runner_up": [answer_text(row.runner_up) for row in rows],
        "abstain_reason": [row.abstain_reason for row in rows],
        "note": [row.note for row in rows],
    }
    flat = [dict(_flattened(row.answer)) if isinstance(row.answer, dict) else {} for row in rows]
    names = dict.fromkeys([*fields, *(name for values in flat for name in values)])
    labels = [as_text(row.answer) if _has_objects(row.answer) else row.answer for row in rows]
    columns = {"label": _of_one_type(labels)}
    for name in names:
        values = [values.get(name) for values in flat]
        is_parent = any(other.startswith(f"{name}.") for other in names)
        if not is_parent or any(value is not None for value in values):
            taken = name in ("label", *last, *reserved)
            columns[f"label.{name}" if taken else name] = _of_one_type(values)
    return columns | last


def plain_answer(answer: Any) -> Any:
    """Convert Enums to their text and pydantic objects to dicts, at any depth."""
    match answer:
        case Enum():
            return as_text(answer)
        case BaseModel():
            return plain_answer(answer.model_dump(by_alias=True))
        case Mapping():
            return {str(name): plain_answer(value) for name, value in answer.items()}
        case list() | tuple() | set() | frozenset():
            return [plain_answer(item) for item in answer]
    return answer


def answer_text(answer: Any) -> str:
    """Write a plain answer for one cell. Labels are separated by bars, and none is "(none)"."""
    if isinstance(answer, list) and not _has_objects(answer):
        return " | ".join(map(as_text, answer)) or NO_LABELS
    return as_text(answer)


def _notes(result: Result[Any], guess: Any) -> Iterator[str]:
    if result.abstained and guess is not None:
        yield f"Best guess: {answer_text(guess)}."
    agreement = {k: v for k, v in result.field_agreement.items() if k not in result.not_compared}
    if isinstance(guess, dict) and agreement and min(agreement.values()) < max(agreement.values()):
        yield f"Least agreed on: {min(agreement, key=agreement.__getitem__)}."
    if result.verification and result.verification.problem:
        yield f"Verifier: {result.verification.problem}"
    if result.not_compared:
        yield f"Not voted on: {', '.join(result.not_compared)}."


def _has_objects(answer: Any) -> bool:
    items = answer if isinstance(answer, list) else [answer]
    return any(isinstance(item, dict | list) for item in items)


def _flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, as_text(value) if _has_objects(value) else value


def _of_one_type(values: list[Any]) -> list[Any]:
    """Make whole numbers floats if the column has others, or polars would round those."""
    if any(isinstance(value, float) for value in values):
        return [float(v) if type(v) is int and abs(v) < 2**53 else v for v in values]
    return values

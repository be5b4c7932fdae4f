"""The settings of a claim check, and the review of one question's replies by them, without I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, Self, get_args

from votive.answers.base import AnswerType
from votive.answers.semantic.entailment import EntailmentJudge
from votive.answers.text import Prose
from votive.answers.typical import most_typical
from votive.backends.base import Backend
from votive.claims import local_judge, model_judge
from votive.claims.case import MARKER, REFERS_BACK, Case, Findings, Turn, cut
from votive.errors import ConfigError
from votive.judging import Compute, Consult
from votive.parsing.prose import declining_prose
from votive.parsing.thinking import as_written, visible
from votive.question import Question, prior_of
from votive.result import Claim, Evidence, Result
from votive.sample import ATTACHMENTS, Caveat, Message, Sample
from votive.support.checks import check_count

Unsupported = Literal["retry", "flag", "drop", "abstain"]


@dataclass(frozen=True)
class ClaimRules:
    """The part of a ClaimCheck that needs no engine."""

    judge: Backend[Any] | str | EntailmentJudge | None = None
    _: KW_ONLY
    unsupported: Unsupported = "retry"
    attempts: int = 3

    def __post_init__(self) -> None:
        if not isinstance(self.judge, Backend | str | EntailmentJudge | None):
            raise ConfigError(
                "judge must be a backend, a string such as 'openai:NAME', or EntailmentJudge(), "
                f"not {self.judge!r:.80}."
            )
        if self.unsupported not in get_args(Unsupported):
            raise ConfigError(
                "unsupported must be 'retry', 'flag', 'drop' or 'abstain', not "
                f"{self.unsupported!r:.80}."
            )
        check_count("attempts", self.attempts, most=100)

    @property
    def judge_model(self) -> Backend[Any] | str | None:
        """Return the language model that judges; None is the Voter's first model."""
        return None if isinstance(self.judge, EntailmentJudge) else self.judge

    def default_answer(self) -> Prose:
        """Return the answer type of a Voter that checks claims and was given none."""
        return Prose()

    def for_comparing(self, question: Question, answer: AnswerType[Any], reply: str) -> Question:
        """Return the question that draws other samples to compare `reply` with."""
        answer = question.answer or answer
        return replace(
            question,
            answer=answer if isinstance(answer, Prose) else Prose(),
            samples=[sample for sample in question.samples if sample.text != reply],
        )

    def for_saving(self) -> dict[str, Any]:
        """Describe this check as JSON, apart from `judge_model`, which the caller describes."""
        local = {"entailment": self.judge.model} if isinstance(self.judge, EntailmentJudge) else {}
        retries = {"attempts": int(self.attempts)} if self.unsupported == "retry" else {}
        return {"type": "ClaimCheck", "unsupported": self.unsupported, **retries, **local}

    @classmethod
    def from_saving(cls, spec: Mapping[str, Any], judge_model: Backend[Any] | None) -> Self:
        judge = EntailmentJudge(spec["entailment"]) if "entailment" in spec else judge_model
        return cls(
            judge, unsupported=spec.get("unsupported", "flag"), attempts=spec.get("attempts", 3)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        settings: dict[str, Any] = {"unsupported": self.unsupported, "attempts": self.attempts}
        return partial(type(self), self.judge, **settings), ()


Step = Consult | Compute

# Laplace's rule gives this for no evidence either way.
_NOTHING_CHECKED = 0.5


def findings(case: Case, judge: object) -> Generator[Step, Any, Findings]:
    if not case.parts:
        return Findings([])
    if not (case.turns or case.samples or any(text.strip() for text in case.context)):
        return case.unchecked("There is no evidence to check them against.")
    if not isinstance(judge, EntailmentJudge):
        return (yield from model_judge.judge(case))
    found: Findings | None = yield Compute(partial(local_judge.judge, judge.model, case))
    return found or case.unchecked("The deadline passed before the judge had finished.")


class Review:
    """`prompt` is the chat that the model was sent, without `question.context`."""

    def __init__(
        self, rules: ClaimRules, question: Question, prompt: Sequence[Message], answer: object
    ) -> None:
        prior = prior_of(question)
        self._rules, self._question = rules, question
        self._is_prose = isinstance(answer, Prose)
        self._is_given = prior.reply is not None
        self.retries = rules.unsupported == "retry" and not self._is_given
        self.withholds = self.retries or rules.unsupported in ("drop", "abstain")
        just_looked_up = prompt[-1].role == "tool" and not prior.narrowed
        # The judge sees no images or files, so the passages would be only a part of the evidence.
        sees_all = not any(m.images or m.extra.get(ATTACHMENTS) for m in prompt)
        self.closed = bool(question.sources or just_looked_up) and sees_all
        """The passages are known, so the reply must keep to the evidence."""
        needs_vote = question.tools or not self._is_prose
        self.draws = rules.attempts if self.retries and self.closed and not needs_vote else 0
        """The most samples to draw and check one by one, if that can take the place of a vote."""
        turns = list(self._turns(prompt, is_evidence=not prior.narrowed))
        asked = self._without_passages(question.text)
        self._case = Case((), question.sources, turns, question=asked, closed=self.closed)
        self._found: dict[str, Findings] = {}

    def _turns(self, prompt: Sequence[Message], *, is_evidence: bool) -> Iterator[Turn]:
        """List a prompt for a judge. What the model itself said earlier is never evidence."""
        for message in prompt:
            calls = [f"{call.name}({json.dumps(call.arguments)})" for call in message.tool_calls]
            if text := self._without_passages("\n".join([message.content, *calls]).strip()):
                yield Turn(message.role, text, is_evidence and message.role != "assistant")

    def _without_passages(self, text: str) -> str:
        """Spare the judge a second copy of the passages that the prompt holds."""
        for passage in sorted(self._question.passages, key=len, reverse=True):
            if re.search(r"\s", passage):
                text = text.replace(passage, "[...]")
        return text

    def before(self, draft: Result[Any]) -> Result[Any]:
        """Drop the counts of a vote on prose, in which all replies are one candidate."""
        if self._is_prose and not any(sample.tool_calls for sample in draft.samples):
            return draft.model_copy(update={"evidence": Evidence()})
        return draft

    def ends_retrying(self, draft: Result[Any]) -> Generator[Step, Any, bool]:
        """Check the newest sample. Another is of no use if it passes, or if the judge is down."""
        newest = draft.samples[-1]
        if newest.answer is None:
            # Noise that outnumbers the replies which could still come has decided already.
            noise = sum(sample.candidate is None for sample in draft.samples)
            return newest.candidate is not None or 2 * noise > self.draws
        return _is_final((yield from self._checked(_showing(draft, newest))))

    def checked(self, draft: Result[Any]) -> Generator[Step, Any, Result[Any]]:
        """Check the reply of `draft`, and under "retry" the next best, until one passes."""
        if not self._is_given:
            if draft.winner is None:
                return draft
            if draft.winner.tool_calls and draft.answer is not None:
                return (yield from self._beside_calls(draft))
        result = yield from self._checked(draft)
        waiting = {
            sample.text: sample
            for sample in draft.samples
            if sample.candidate == 0 and sample.text != draft.text
        }
        for _ in range(self._rules.attempts - 1 if self.retries else 0):
            if _is_final(result) or not waiting:
                break
            texts = [sample.text for sample in draft.samples]
            best = texts[most_typical(texts, map(texts.index, waiting))]
            result = yield from self._checked(_showing(draft, waiting.pop(best)))
        return result

    def _beside_calls(self, draft: Result[Any]) -> Generator[Step, Any, Result[Any]]:
        """Check the words that come with tool calls. The calls can run without those that fail."""
        if not visible(draft.text):
            return draft
        claims, failure, _ = yield from self._findings(draft.prose, draft)
        changes: dict[str, Any] = {}
        if self.withholds and not all(claim.passed for claim in claims):
            claims = [claim.model_copy(update={"start": 0, "end": 0}) for claim in claims]
            changes["edited_text"] = ""
        warnings = (*draft.warnings, *(self._warnings(claims, failure) if claims else ()))
        return draft.model_copy(update=changes | {"claims": tuple(claims), "warnings": warnings})

    def _findings(self, prose: str, draft: Result[Any]) -> Generator[Step, Any, Findings]:
        if prose not in self._found:
            shown = None if self._is_given else draft.winner
            others = (s for s in draft.samples if s is not shown and s.candidate is not None)
            samples = [] if self.closed else [visible(sample.text) for sample in others]
            case = replace(self._case, parts=cut(prose), samples=samples)
            self._found[prose] = yield from findings(case, self._rules.judge)
        return self._found[prose]

    def _checked(self, draft: Result[Any]) -> Generator[Step, Any, Result[Any]]:
        prose = draft.prose if draft.answer is not None else declining_prose(draft.text)
        claims, failure, kind = yield from self._findings(prose, draft)
        changes = self._of_kind(draft, kind)
        if self._rules.unsupported == "drop" and changes.get("answer", draft.answer) is not None:
            shorter, moved = without_failed(prose, claims)
            # If too little would be left, the failed claims stay, and the Result abstains for them.
            if shorter != prose and _can_stand(draft, shorter, moved):
                prose, claims = shorter, moved
                changes["answer"] = shorter if _is_whole(draft) else draft.answer
        # A vote on a short answer stands by itself; a vote on prose says nothing of its content.
        no_claims = _NOTHING_CHECKED if self._is_prose or self._is_given else None
        score = min((c.confidence for c in claims if c.start < c.end), default=no_claims)
        warnings = self._warnings(claims, failure) if claims or draft.answer else ()
        return draft.model_copy(
            update=changes
            | {
                "claims": tuple(claims),
                "edited_text": prose,
                "evidence": draft.evidence.model_copy(update={"claims": score}),
                "warnings": (*draft.warnings, *warnings),
            }
        )

    def _of_kind(self, draft: Result[Any], kind: str | None) -> dict[str, Any]:
        """No vote has sorted whole replies by what they do, so the judge's word on that counts."""
        if kind is None or draft.answer is None or not (self._is_prose or self._is_given):
            return {}
        if kind != "declined" or self._is_given:
            return {"kind": kind}
        reason = "not_in_context" if self._question.has_context else "declined"
        leader = draft.candidates[0].model_copy(update={"answer": None, reason: True})
        return {"kind": kind, "answer": None, "candidates": (leader, *draft.candidates[1:])}

    def _warnings(self, claims: Sequence[Claim], failure: str) -> Iterator[Caveat]:
        of_all = f"of {len(claims)} claims"
        if not claims:
            message = "The reply makes no claim that can be checked, so nothing bears it out."
            yield Caveat(code="no_claims", message=message)
        elif prior_of(self._question).narrowed and not self._question.sources:
            message = (
                "No passages were found in the prompt, so the claims were checked only against "
                "the other samples. Check passages_from, and that the retriever found something."
            )
            yield Caveat(code="passages_not_found", message=message)
        if unchecked := [c for c in claims if c.verdict == "unchecked"]:
            message = f"{len(unchecked)} {of_all} were not checked. {failure}"
            yield Caveat(code="claims_unchecked", message=message)
        if dropped := [c for c in claims if c.start == c.end]:
            message = f"{len(dropped)} {of_all} were dropped. {_first(dropped)}"
            yield Caveat(code="claims_dropped", message=message)
        failed = (c for c in claims if not c.passed and c.verdict != "unchecked")
        if shown := [c for c in failed if c.start < c.end]:
            message = f"{len(shown)} {of_all} did not pass. {_first(shown)}"
            yield Caveat(code="unsupported_claims", message=message)


def _first(claims: Sequence[Claim]) -> str:
    text = claims[0].text
    return f"{text if len(text) <= 120 else text[:119] + '…'!r}: {claims[0].note}"


def _is_final(result: Result[Any]) -> bool:
    """A refusal is final even if it fails, or retrying would seek out the sample that tells."""
    unchecked = {claim.verdict for claim in result.claims} == {"unchecked"}
    return unchecked or result.kind == "declined" or all(claim.passed for claim in result.claims)


def _showing(draft: Result[Any], sample: Sample[Any]) -> Result[Any]:
    """Make a draft return another of its samples."""
    leader = draft.candidates[0].model_copy(update={"answer": sample.answer})
    return draft.model_copy(
        update={
            "answer": sample.answer,
            "text": sample.text,
            "model": sample.model,
            "edited_text": draft.edited_text and as_written(sample.text),
            "candidates": (leader, *draft.candidates[1:]),
        }
    )


def _is_whole(draft: Result[Any]) -> bool:
    """Check if the answer is the whole reply, and not a value that was read from it."""
    return isinstance(draft.answer, str) and draft.answer in (draft.text, visible(draft.text))


def _can_stand(draft: Result[Any], shorter: str, claims: Sequence[Claim]) -> bool:
    """Check that a claim is left, that no object was cut up, and that the answer was not lost."""
    if any(part.kind == "field" for part in cut(draft.prose)) or str(draft).startswith("{"):
        return False
    answer = str(draft).casefold()
    is_lost = answer in draft.prose.casefold() and answer not in shorter.casefold()
    return any(c.start < c.end for c in claims) and (_is_whole(draft) or not is_lost)


_ITEM_OR_ROW = re.compile(r"[-*+–] |[•・|]|\(?\d{1,2}[.)、．）]|[a-z]\) ")
_TABLE_HEADER = re.compile(r"(?m)^.*\|.*\n[ \t|:]*-[-|: \t\r]*\n\Z")
_LEAD = re.compile(r"(?m)^.*[:：][*_]*+\s*+\Z")
_HEADING = re.compile(r"(?m)^#{1,6} .*\s*\Z")


def without_failed(reply: str, claims: Sequence[Claim]) -> tuple[str, list[Claim]]:
    """Return the shorter reply, and every claim. One that was dropped has `start == end`."""
    if all(claim.passed for claim in claims):
        return reply, list(claims)
    text, position, kept_to = "", 0, 0
    moved: list[Claim] = []
    for claim in claims:
        text += reply[position : claim.start]
        start, position = len(text), claim.end
        # Once its antecedent is gone, a pronoun would seem to refer to an earlier sentence.
        is_orphan = kept_to and moved[-1].start == moved[-1].end and REFERS_BACK.match(claim.text)
        if claim.passed and not is_orphan:
            text += claim.text
            kept_to = len(text)
        else:
            text, position = _closed_up(text, reply, position, kept_to)
            moved = [_within(text, earlier) for earlier in moved]
            note = "It refers to a claim that was dropped." if claim.passed else claim.note
            claim = claim.model_copy(update={"note": note})
        moved.append(_within(text, claim.model_copy(update={"start": start, "end": len(text)})))
    text = (text + reply[position:]).rstrip()
    return text, [_within(text, claim) for claim in moved]


def _closed_up(text: str, reply: str, position: int, kept_to: int) -> tuple[str, int]:
    """Drop the space that a removed claim leaves, and its bullet, line and heading if now empty.

    `text` is the reply so far, and its last claim that stays ends at `kept_to`.
    """
    position = len(reply) - len(reply[position:].lstrip(" \t\r"))
    if reply[position : position + 1] not in ("", "\n"):
        return text, position
    line_start = text.rfind("\n") + 1
    if not MARKER.fullmatch(text, line_start):
        return text.rstrip(" \t"), position
    in_block = bool(text[line_start:].strip()) or reply[:position].rstrip().endswith("|")
    text, position = text[:line_start], position + 1
    following = reply[position:].lstrip()
    if in_block and not _ITEM_OR_ROW.match(following):
        text = _without_last(_LEAD, _without_last(_TABLE_HEADER, text, kept_to), kept_to)
    if not following or following.startswith("#"):
        text = _without_last(_HEADING, text, kept_to)
    if not text or text.endswith("\n\n"):
        position = len(reply) - len(reply[position:].lstrip("\n"))
    return text, position


def _without_last(lines: re.Pattern[str], text: str, kept_to: int) -> str:
    found = lines.search(text, kept_to)
    return text[: found.start()] if found else text


def _within(text: str, claim: Claim) -> Claim:
    start, end = min(claim.start, len(text)), min(claim.end, len(text))
    return claim.model_copy(update={"start": start, "end": end})

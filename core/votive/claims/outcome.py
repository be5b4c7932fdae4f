"""Apply checked claims to a draft Result: its prose, its evidence and its warnings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from votive.claims.editing import without_failed
from votive.claims.splitting import CODE_BLOCK, Statement
from votive.parsing.thinking import visible
from votive.result import Claim, Result
from votive.sample import Caveat

Unsupported = Literal["flag", "drop", "abstain"]

# Laplace's rule gives this for no evidence either way.
_NOTHING_CHECKED = 0.5


def prose_of(result: Result[Any]) -> str | None:
    """Return the text to check, or None if the Result is a tool call or an object."""
    winner = result.winner
    if winner is not None and winner.tool_calls:
        return None
    if _is_prose(result):
        return str(result.answer)
    is_json = not isinstance(result.answer, str) and result.prose.startswith(("{", "[", "```"))
    return None if is_json else result.prose


def other_samples(result: Result[Any]) -> list[str]:
    """Return the texts of the samples that are not shown. One that gave no answer is empty."""
    winner = result.winner
    return [
        "" if sample.answer is None or sample.tool_calls else visible(sample.text)
        for sample in result.samples
        if sample is not winner and sample.candidate is not None
    ]


def with_claims(
    result: Result[Any],
    prose: str,
    statements: Sequence[Statement],
    claims: Sequence[Claim],
    failure: str,
    *,
    drop: bool,
) -> Result[Any]:
    """Return `result` with its claims. Its score is that of the weakest claim that is shown."""
    changes: dict[str, Any] = {}
    if drop and any(claim.verdict != "supported" for claim in claims):
        shorter, moved = without_failed(prose, statements, claims)
        # If too little would be left, the failed claims stay, and the Result abstains for them.
        if any(c.start < c.end for c in moved) and not _loses_answer(result, prose, shorter):
            prose, claims = shorter, moved
            changes["answer"] = shorter if _is_prose(result) else result.answer
    # A vote on a short answer stands by itself; a vote on prose says nothing of its content.
    no_claims = _NOTHING_CHECKED if _is_prose(result) else None
    score = min((c.confidence for c in claims if c.start < c.end), default=no_claims)
    return result.model_copy(
        update=changes
        | {
            "claims": tuple(claims),
            "edited_text": prose,
            "evidence": result.evidence.model_copy(update={"claims": score}),
            "warnings": (*result.warnings, *claim_warnings(prose, claims, failure)),
        }
    )


def claim_warnings(prose: str, claims: Sequence[Claim], failure: str) -> Iterator[Caveat]:
    of_all = f"of {len(claims)} claims"
    if not claims:
        message = "The reply makes no claim that can be checked, so nothing bears it out."
        yield Caveat(code="no_claims", message=message)
    if unchecked := [c for c in claims if c.verdict == "unchecked"]:
        message = f"{len(unchecked)} {of_all} were not checked. {failure}"
        yield Caveat(code="claims_unchecked", message=message)
    if dropped := [c for c in claims if c.start == c.end]:
        message = f"{len(dropped)} {of_all} were dropped. {_first(dropped)}"
        yield Caveat(code="claims_dropped", message=message)
    if shown := [c for c in claims if c.start < c.end and c.verdict not in _NOT_FLAGGED]:
        message = f"{len(shown)} {of_all} did not pass. {_first(shown)}"
        yield Caveat(code="unsupported_claims", message=message)
    if CODE_BLOCK.search(prose):
        yield Caveat(code="code_unchecked", message="The reply's code blocks were not checked.")


_NOT_FLAGGED = ("supported", "unchecked")


def _first(claims: Sequence[Claim]) -> str:
    text = claims[0].text
    return f"{text if len(text) <= 120 else text[:119] + '…'!r}: {claims[0].note}"


def _is_prose(result: Result[Any]) -> bool:
    """Check if the answer is the whole reply, and not a value that was read from it."""
    return isinstance(result.answer, str) and result.answer in (result.text, visible(result.text))


def _loses_answer(result: Result[Any], prose: str, shorter: str) -> bool:
    """Check if a short answer stood only in the claims that were dropped."""
    answer = str(result).casefold()
    return not _is_prose(result) and answer in prose.casefold() and answer not in shorter.casefold()

"""Render a Result as HTML for a notebook: its reply, claims, sources, votes and warnings.

Styles are inline and colours translucent, so that the view suits a light or a dark theme and
changes nothing else on the page. Every text goes through `_escaped`.
"""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from votive.parsing.prose import declining_prose

if TYPE_CHECKING:
    from votive.result import Claim, Result

_COLOURS = {"supported": "46,160,67", "unchecked": "128,128,128", "miscited": "219,154,4"}
_FAILED = "229,72,77"
_MOST_CANDIDATES = 10
_LONGEST_CANDIDATE = 120
_CELL = "text-align:start;vertical-align:top;padding:3px 10px"


def result_html(result: Result[Any]) -> str:
    parts = [_heading(result), _reply(result), _claims(result), _votes(result), _warnings(result)]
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
    rows = (
        (
            str(number),
            _escaped(claim.text),
            _tinted(claim, claim.verdict) + ", dropped" * (claim.start == claim.end),
            *("–" if x is None else f"{x:.2f}" for x in (claim.support, claim.agreement)),
            "<br>".join(_evidence(claim)),
        )
        for number, claim in enumerate(result.claims, 1)
    )
    return _table(("", "Claim", "Verdict", "Support", "Agreement", "Sources"), rows)


def _evidence(claim: Claim) -> Iterator[str]:
    if claim.note:
        yield f"<i>{_escaped(claim.note)}</i>"
    quotes = dict(zip(claim.sources, claim.quotes, strict=False))
    for source in claim.sources:
        yield f"<code>context[{source}]</code> {_escaped(quotes.get(source, ''))}"


def _votes(result: Result[Any]) -> str:
    total = sum(candidate.votes for candidate in result.candidates) or 1
    rows = []
    for candidate in result.candidates[:_MOST_CANDIDATES]:
        text = str(candidate)
        if result.claims and text == result.text.strip():
            # The samples agreed to answer, which is not agreement with these words.
            text = "(an answer in prose)"
        elif len(text) > _LONGEST_CANDIDATE:
            text = text[: _LONGEST_CANDIDATE - 1] + "…"
        bar = f"width:{120 * candidate.votes // total}px;height:1em;background:rgba(56,132,255,0.6)"
        rows.append((_escaped(text), str(candidate.votes), f'<div style="{bar}"></div>'))
    if rest := result.candidates[_MOST_CANDIDATES:]:
        rows.append((f"({len(rest)} more)", str(sum(each.votes for each in rest)), ""))
    return _table(("Answer", "Votes", ""), rows)


def _warnings(result: Result[Any]) -> str:
    return "".join(
        f"<p><code>{_escaped(warning.code)}</code> {_escaped(warning.message)}</p>"
        for warning in result.warnings
    )


def _tinted(claim: Claim, text: str) -> str:
    style = f"background-color:rgba({_COLOURS.get(claim.verdict, _FAILED)},0.25)"
    if claim.verdict != "supported":  # for readers who cannot tell red from green
        style += ";text-decoration:underline"
    return f'<span style="{style}" title="{html.escape(claim.note)}">{_escaped(text)}</span>'


def _block(markup: str) -> str:
    return f'<p dir="auto" style="white-space:pre-wrap">{markup}</p>'


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return "".join(f'<{tag} dir="auto" style="{_CELL}">{cell}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    head = f"<thead><tr>{row('th', header)}</tr></thead>"
    return body and f'<table style="margin:1em 0">{head}<tbody>{body}</tbody></table>'


def _escaped(text: str) -> str:
    """Escape HTML, and isolate the signs that a notebook would read as the start of a formula."""
    return html.escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")

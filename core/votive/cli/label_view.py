"""Show the progress, the plan and the summary of `votive label`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from votive.cli.analysis_view import say
from votive.cli.terminal import escape_controls
from votive.engine.progress import Advance, dollars_text, progress_meter

_SECONDS_BETWEEN_LINES = 60


@contextmanager
def progress(total: int) -> Iterator[Advance]:
    """Show a bar on a terminal. Elsewhere, print a line after each tenth and each minute."""
    if sys.stderr.isatty():
        with progress_meter(True, total) as advance:
            yield advance
        return
    done, spent, shown_at = 0, 0.0, time.monotonic()

    def log(dollars: float | None) -> None:
        nonlocal done, spent, shown_at
        done, spent = done + 1, spent + (dollars or 0)
        tenth = done * 10 // total > (done - 1) * 10 // total
        if tenth or time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            say(f"{done:,} of {total:,} texts" + (f", {dollars_text(spent)}" if spent else ""))

    yield log


def plan_text(plan: Mapping[str, Any]) -> str:
    lines = ["The first row's prompt:"]
    for message in plan["first_prompt"]:
        lines += [f"  [{message['role']}]", *(f"  {s}" for s in message["content"].split("\n"))]
    free = {"blank": "blank", "repeated": "repeats", "recorded": "recorded already"}
    parts = [f"{plan[key]:,} {name}" for key, name in free.items() if plan[key]]
    lines += ["", f"{plan['rows']:,} rows: {', '.join([*parts, ''])}{plan['to_ask']:,} to ask."]
    least, most = plan["samples"]
    if most:
        span = f"{least:,}" if least == most else f"{least:,} to {most:,}, as the votes go"
        lines.append(f"Samples: {span}.")
        sizes = f"{plan['prompt_tokens']:,} tokens a prompt and {plan['reply_tokens']:,} a reply"
        if plan["dollars"] is None:
            lines.append(f"Expect about {sizes}. For dollars, give --price IN,OUT.")
        else:
            low, high = map(dollars_text, plan["dollars"])
            lines.append(f"Cost: about {low} to {high}, if there are {sizes}.")
    return escape_controls("\n".join([*lines, "Nothing was sent or written."]))


def summary_text(report: Mapping[str, Any]) -> str:
    rest = [f"{n:,} {reason.replace('_', ' ')}" for reason, n in report["unlabelled"].items()]
    labelled = f"Labelled {report['labelled']:,} of {report['rows']:,} rows"
    labelled += f", {report['reviewed']:,} of them in review." if report["reviewed"] else "."
    lines = [labelled + (f" Without a label: {', '.join(rest)}." if rest else "")]
    if report["spent"] is not None:
        spent, cost = dollars_text(report["spent"]), dollars_text(report["cost"] or 0)
        earlier = report["cost"] and report["cost"] > report["spent"] and cost != spent
        lines.append(f"Spent {spent}" + (f", and {cost} with earlier runs." if earlier else "."))
    for warning in report["warnings"]:
        where = "1 row" if warning["rows"] == 1 else f"{warning['rows']:,} rows, such as"
        lines.append(f"Warning on {where}: {warning['message']}")
    lines.append(f"Wrote {report['output']}, with the labels under {report['label_column']!r}.")
    sample = f", and a random sample of {report['sample']:,}" if report["sample"] else ""
    lines.append(f"Review {report['review']}: {report['unsure']:,} unsure rows to check{sample}.")
    if report["earlier_review"]:
        lines.append(f"It has your corrections. The earlier sheet is {report['earlier_review']}.")
    if not report["calibrated"] and report["sample"]:
        lines += [
            "The confidence measures agreement, and is not yet a probability. To calibrate it,",
            "fill in correct_label for each row with a sample number (ok if right), and run:",
            f"  {report['calibrate']}",
        ]
    return escape_controls("\n".join(lines))

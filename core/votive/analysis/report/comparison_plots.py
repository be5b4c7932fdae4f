"""Plot a Comparison: cost, reliability, error against the share answered, and confusion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from votive.analysis.comparing.categories import NO_LABEL
from votive.analysis.comparing.comparison import Comparison
from votive.analysis.diagnosing.diagnosis import Diagnosis
from votive.analysis.report.drawing import COLOURS, GREY, Rows, draw_grid, short
from votive.analysis.stats.tables import Table

MOST_CATEGORIES = 40

Row = Mapping[str, Any]


def cost(figure: Figure, diagnosis: Diagnosis) -> None:
    axes, rows = figure.subplots(), diagnosis.comparison.strategies.rows
    priced = all(row["cost"] is not None for row in rows) and any(row["cost"] for row in rows)
    key = "cost" if priced else "tokens" if all(row["tokens"] for row in rows) else "samples"
    score = "accuracy" if diagnosis.comparison.labelled else "agreement"
    points = [(row[key] * (1000 if priced else 1), row[score]) for row in rows]
    for row, (x, y) in zip(rows, points, strict=True):
        colour = GREY if row["strategy"].startswith(("one sample", "best of")) else COLOURS[0]
        chosen = diagnosis.recommendation.is_row(row)
        colour = COLOURS[1] if chosen else colour
        if score == "accuracy" and (chosen or len(rows) < 16):
            axes.vlines(x, row["accuracy_low"], row["accuracy_high"], colour, alpha=0.25)
        axes.plot(x, y, "o", color=colour, zorder=3 + chosen)
    frontier = [(x, y) for x, y in points if not any(a <= x and b > y for a, b in points)]
    axes.step(*zip(*sorted(frontier), strict=True), where="post", color=GREY, linewidth=0.8)
    positive = [x for x, _ in points if x]
    if len(positive) < len(points):  # a free model has no place on a log scale
        axes.set_xscale("symlog", linthresh=min(positive), linscale=0.4)
    else:
        axes.set_xscale("log")
        wide = max(positive) > 100 * min(positive)
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.margins(x=0.14, y=0.1)
    axes.xaxis.set_major_formatter(StrMethodFormatter("$" * priced + "{x:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(
        xlabel="dollars per 1,000 questions" if priced else f"{key} per question", ylabel=score
    )
    _number(axes, points)


def reliability(figure: Figure, diagnosis: Diagnosis) -> None:
    axes, comparison = figure.subplots(), diagnosis.comparison
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for label, row, colour in _curves(comparison)[:2]:
        bins = _rows_for(comparison.reliability, row)
        xs, ys = [b["confidence"] for b in bins], [b["accuracy"] for b in bins]
        axes.plot(xs, ys, color=colour, linewidth=1, label=label)
        axes.scatter(
            xs, ys, [12 + 300 * b["questions"] / comparison.labelled for b in bins], colour
        )
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.03), ylim=(-0.03, 1.06))
    _finish_in_percent(figure, axes)


def coverage(figure: Figure, diagnosis: Diagnosis) -> None:
    axes, comparison = figure.subplots(), diagnosis.comparison
    for label, row, colour in _curves(comparison):
        steps = _rows_for(comparison.coverage, row)
        xs, ys = [step["answered"] for step in steps], [step["error"] for step in steps]
        axes.plot(xs, ys, "o-", color=colour, linewidth=1.2, markersize=3, label=label)
    axes.set(xlabel="share answered", ylabel="errors among the answers", xlim=(0, 1.03))
    axes.set_ylim(bottom=0)
    _finish_in_percent(figure, axes)


def confusion(figure: Figure, diagnosis: Diagnosis) -> None:
    comparison = diagnosis.comparison
    labels = [row["category"] for row in comparison.categories.rows[:MOST_CATEGORIES]]
    counts = {(row["gold"], row["answer"]): row["questions"] for row in comparison.confusion.rows}
    golds = labels + [NO_LABEL] * any(gold == NO_LABEL for gold, _ in counts)
    answers = labels + [NO_LABEL] * any(answer == NO_LABEL for _, answer in counts)
    totals: Counter[str] = Counter()
    for (gold, _), count in counts.items():
        totals[gold] += count
    # The root makes a category's few errors visible beside its many right answers.
    cells = {
        (y, x): ((count / totals[gold]) ** 0.5, str(count))
        for y, gold in enumerate(golds)
        for x, answer in enumerate(answers)
        if (count := counts.get((gold, answer)))
    }
    if len(labels) > 12:
        figure.set_size_inches(11.2, 2 + 0.22 * len(golds))
    axes = figure.subplots()
    rows, columns = ([short(label, 24) for label in each] for each in (golds, answers))
    draw_grid(axes, cells, rows, columns, (0, 1))
    axes.set_xticks(axes.get_xticks(), columns, rotation=40, ha="right", size=8)
    axes.set(xlabel="answer", ylabel="gold")


def _curves(comparison: Comparison) -> list[tuple[str, Row, str]]:
    """Choose the votes to draw: the recommended, the most telling, the largest and the smallest."""
    rows = comparison.strategies.rows
    votes = [number for number, row in enumerate(rows) if row["ece"] is not None]
    chosen = [number for number in votes if comparison.recommendation.is_row(rows[number])]
    wanted = [
        *chosen,
        max(votes, key=lambda number: (rows[number]["samples"], -number)),
        max(votes, key=lambda number: rows[number]["auroc"] or 0),
        min(votes, key=lambda number: rows[number]["samples"]),
    ]
    colours = [*[COLOURS[1]] * len(chosen), COLOURS[0], *COLOURS[2:]]
    curves = []
    for number, colour in zip(dict.fromkeys(wanted), colours, strict=False):
        row = rows[number]
        differing = [key for key in ("models", "prompt") if len({r[key] for r in rows}) > 1]
        parts = (row["strategy"][:60], *(short(row[key], 40) for key in differing))
        curves.append((f"{number + 1}: {' · '.join(parts)}", row, colour))
    return curves


def _rows_for(table: Table, row: Row) -> Rows:
    keys = ("strategy", "models", "prompt")
    return [each for each in table.rows if all(each[key] == row[key] for key in keys)]


def _finish_in_percent(figure: Figure, axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper left")


def _number(axes: Axes, points: Sequence[tuple[float, float]]) -> None:
    """Label the points from 1. Those that nearly coincide share a label."""
    axes.autoscale_view()
    groups: list[tuple[Any, tuple[float, float], list[str]]] = []
    for number, point in enumerate(points, 1):
        spot = axes.transData.transform(point)
        near = (g for g in groups if abs(g[0][0] - spot[0]) < 8 and abs(g[0][1] - spot[1]) < 11)
        if group := next(near, None):
            group[2].append(str(number))
        else:
            groups.append((spot, point, [str(number)]))
    for spot, point, numbers in groups:
        crowded = any(0 < g[0][0] - spot[0] < 45 and abs(g[0][1] - spot[1]) < 11 for g in groups)
        offset, side = ((-6, 0), "right") if crowded else ((6, 0), "left")
        label = ",".join(numbers)
        axes.annotate(
            label, point, offset, textcoords="offset points", size=8, ha=side, va="center"
        )

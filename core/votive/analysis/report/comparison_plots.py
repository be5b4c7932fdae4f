"""Plot a Comparison: cost, reliability, error against the share answered, and confusion."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from votive.analysis.comparing.categories import NO_LABEL
from votive.analysis.comparing.comparison import Comparison
from votive.analysis.diagnosing.diagnosis import Diagnosis
from votive.analysis.report.drawing import COLOURS, GREY, Rows, add_legend, draw_grid, short
from votive.analysis.stats.tables import Table

MOST_CATEGORIES = 40

_MOST_NUMBERED = 15
# Orange marks the recommended setup.
_UNCHOSEN = list(itertools.product("os^D", (COLOURS[0], *COLOURS[2:], "#1c2330")))

Row = Mapping[str, Any]


def cost(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.comparison.strategies.rows
    if crowded := len(rows) > _MOST_NUMBERED:
        figure.set_size_inches(11.2, 4.6)
    axes = figure.subplots()
    score = "accuracy" if diagnosis.comparison.labelled else "agreement"
    points = list(zip(_cost_axis(axes, rows), (row[score] for row in rows), strict=True))
    groups = ["several models" if _is_ensemble(row) else short(row["models"]) for row in rows]
    styles = dict(zip(dict.fromkeys(groups), itertools.cycle(_UNCHOSEN), strict=False))
    frontier = [(x, y) for x, y in points if not any(a <= x and b > y for a, b in points)]
    labels = {}
    for number, (row, group, point) in enumerate(zip(rows, groups, points, strict=True), 1):
        marker, colour = styles[group]
        hollow = row["strategy"].startswith(("one sample", "best of"))
        axes.plot(*point, marker, color=colour, mfc="w" if hollow else colour, zorder=3)
        if chosen := diagnosis.recommendation.is_row(row):
            axes.plot(*point, "o", color=COLOURS[1], mfc="none", markersize=12, mew=2, zorder=4)
        if score == "accuracy" and (chosen or not crowded):
            axes.vlines(point[0], row["accuracy_low"], row["accuracy_high"], colour, alpha=0.25)
        if chosen or point in frontier or not crowded:
            labels[number] = point
    axes.step(*zip(*sorted(frontier), strict=True), where="post", color=GREY, linewidth=0.8)
    axes.margins(x=0.08, y=0.1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylabel=score)
    if len(styles) > 1:
        add_legend(figure, axes, styles, columns=4 if crowded else 2)
    _number(axes, labels)


def _cost_axis(axes: Axes, rows: Rows) -> list[float]:
    """Label the axis with the best measure of cost that all rows have, and place each row."""
    priced = all(row["cost"] is not None for row in rows) and any(row["cost"] for row in rows)
    key = "cost" if priced else "tokens" if all(row["tokens"] for row in rows) else "samples"
    costs = [row[key] * (1000 if priced else 1) for row in rows]
    axes.set_xlabel("dollars per 1,000 questions" if priced else f"{key} per question")
    text = ("$" * priced + "{x:,.10g}").format
    least, most = min(filter(None, costs)), max(costs)
    if most < 8 * least:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: text(x=x)))
        return costs
    axes.set_xscale("log")
    ticks = LogLocator(subs=(1,) if most > 100 * least else (1, 2, 5)).tick_values(least, most)
    names = {x: text(x=x) for x in ticks if least / 1.3 <= x <= most * 1.3}
    free = least / 4  # a log scale has no zero
    if not all(costs):
        names[free] = "free"
    axes.set_xticks(list(names), list(names.values()))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return [x or free for x in costs]


def _is_ensemble(row: Row) -> bool:
    return row["models"] == "all" or ", " in row["models"]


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
    """Choose the votes to draw: the recommended, the best, the largest, and a cheap one."""
    rows = comparison.strategies.rows
    votes = [number for number, row in enumerate(rows) if row["ece"] is not None]
    chosen = [number for number in votes if comparison.recommendation.is_row(rows[number])]
    alike = [n for n in votes if rows[n]["models"] == comparison.recommendation.models]
    wanted = [
        *chosen,
        max(votes, key=lambda number: rows[number]["accuracy"]),
        max(votes, key=lambda number: (rows[number]["samples"], -number)),
        min(alike or votes, key=lambda number: rows[number]["samples"]),
    ]
    colours = [*[COLOURS[1]] * len(chosen), COLOURS[0], *COLOURS[2:]]
    curves: list[tuple[str, Row, str]] = []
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


def _number(axes: Axes, points: Mapping[int, tuple[float, float]]) -> None:
    """Label the points with their numbers. Those that nearly coincide share a label."""
    axes.autoscale_view()
    groups: list[tuple[Any, tuple[float, float], list[str]]] = []
    for number, point in points.items():
        spot = axes.transData.transform(point)
        near = (g for g in groups if abs(g[0][0] - spot[0]) < 8 and abs(g[0][1] - spot[1]) < 11)
        if group := next(near, None):
            group[2].append(str(number))
        else:
            groups.append((spot, point, [str(number)]))
    for spot, point, numbers in groups:
        crowded = any(0 < g[0][0] - spot[0] < 45 and abs(g[0][1] - spot[1]) < 11 for g in groups)
        offset, side = ((-8, 5), "right") if crowded else ((8, 5), "left")
        label = ",".join(numbers)
        axes.annotate(
            label, point, offset, textcoords="offset points", size=8, ha=side, va="center"
        )

"""Draw the report's plots as SVG. Needs matplotlib."""

from __future__ import annotations

import base64
import io
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from votive.analysis.comparing.categories import NO_LABEL
from votive.analysis.comparing.comparison import Comparison
from votive.analysis.diagnosis import Diagnosis
from votive.analysis.tables import Table

Row = Mapping[str, Any]
Rows = Sequence[Row]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#8a919c"

_MOST_CATEGORIES = 40
_MOST_NUMBERED = 15
# Orange marks the recommended setup, and black several models together.
_MODEL_STYLES = list(itertools.product("os^D", (COLOURS[0], *COLOURS[2:])))
_ENSEMBLE, _ENSEMBLE_STYLE = "several models", ("o", "#1c2330")
_MEASURES = {"nmi": "NMI", "rho": "rho"}
_SIZE = (5.6, 3.9)
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a model's name is not TeX
    "text.usetex": False,
    "svg.hashsalt": "votive",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


class Plot(NamedTuple):
    title: str
    caption: str
    url: str
    wide: bool
    of_papers: bool


def plots(diagnosis: Diagnosis) -> list[Plot]:
    made = [
        _drawn(title, caption, draw, diagnosis)
        for title, caption, draw, possible in _wanted(diagnosis)
        if possible
    ]
    # After the first, the wide ones go last, so that the others fill their rows.
    return [made[0], *sorted(made[1:], key=lambda plot: plot.wide)]


def over_time_plot(table: Table) -> Plot:
    return _drawn("Confidence, abstentions and cost", "A dot for each period.", over_time, table)


def _drawn(title: str, caption: str, draw: Callable[[Figure, Any], None], source: object) -> Plot:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        draw(figure := Figure(figsize=_SIZE, layout="constrained"), source)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    url = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Plot(title, caption, url, figure.get_figwidth() > _SIZE[0], draw not in _OF_THE_CHOICE)


def over_time(figure: Figure, table: Table) -> None:
    columns = [c for c in table.shown if c.key in ("confidence", "abstained", "cost")]
    figure.set_size_inches(11.2, 3)
    (panels,) = figure.subplots(1, len(columns), squeeze=False)
    for axes, column in zip(panels, columns, strict=True):
        values = [row[column.key] for row in table.rows]
        axes.plot([row["period"][5:] for row in table.rows], values, "o-", color=COLOURS[0])
        axes.set(title=column.label, ylim=(0, 1.15 * max(filter(None, values), default=1)))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda y, _, own=column: own.show({own.key: y})[0])


def _wanted(
    diagnosis: Diagnosis,
) -> list[tuple[str, str, Callable[[Figure, Diagnosis], None], object]]:
    """List each plot's title, caption and function, and what it needs to be drawn."""
    comparison, most = diagnosis.comparison, _MOST_CATEGORIES
    labelled = comparison.labelled > 0
    return [
        (
            f"{'Accuracy' if labelled else 'Agreement with the largest vote'} against cost",
            "The recommended setup has an orange ring, and baselines are hollow. The line follows "
            "the best at each cost. Numbers are the rows of the table of all setups.",
            cost,
            True,
        ),
        (
            "Error against the share answered",
            "Each dot is a value of min_confidence. Below it, a question goes unanswered.",
            coverage,
            comparison.coverage.rows,
        ),
        (
            f"Which models {'make the same errors' if labelled else 'give the same answers'}",
            "Of the questions that either model gets wrong, the share on which both give the same "
            "wrong answer. Such a pair can outvote a model that is right."
            if labelled
            else "The share of the questions on which two models' own votes agree.",
            shared_errors,
            diagnosis.model_pairs.rows,
        ),
        (
            "Confusion",
            "Questions by gold answer and by the recommended setup's answer."
            + f" These are the {most} commonest categories."
            * (len(comparison.categories.rows) > most),
            confusion,
            comparison.confusion.rows,
        ),
        (
            "Reliability",
            "Below the diagonal, the uncalibrated confidence is too high. Larger dots hold more "
            "questions.",
            reliability,
            comparison.reliability.rows,
        ),
        (
            f"{'Accuracy' if labelled else 'The final winner leads'}, by temperature and samples",
            "A majority vote, in percent. Record more rows with --temperatures.",
            heat,
            True,
        ),
        (
            "Convergence",
            "Accuracy as samples are added. The higher the temperature, the stronger the line.",
            convergence,
            labelled and any(row["samples"] > 1 for row in diagnosis.by_samples.rows),
        ),
        (
            "Accuracy against temperature",
            "A majority vote of all the samples at each temperature.",
            partial(against_temperature, key="accuracy"),
            labelled and len({row["temperature"] for row in diagnosis.by_temperature.rows}) > 1,
        ),
        (
            "Margin with and without reasoning",
            "The winner's mean lead over the runner-up, as a share of the samples.",
            partial(against_temperature, key="margin"),
            len({row["prompt"] for row in diagnosis.by_temperature.rows}) > 1,
        ),
        (
            "Gain against dependency",
            "A point for each model, prompt and "
            f"{'dataset' if diagnosis.by_dataset.rows else 'temperature'}. Samples that depend on "
            "each other leave a vote nothing to correct.",
            dependency,
            labelled,
        ),
        (
            "Dependency against the number of samples",
            "Each estimate uses the first so many samples of every question.",
            dependency_by_samples,
            len({row["samples"] for row in diagnosis.dependency_by_samples.rows}) > 1,
        ),
        (
            "Fixed against adaptive temperature",
            "Accuracy from each start: fixed in grey, adaptive in colour. Dashes are the Means.",
            by_start,
            diagnosis.by_start.rows,
        ),
    ]


def cost(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.comparison.strategies.rows
    if crowded := len(rows) > _MOST_NUMBERED:
        figure.set_size_inches(11.2, 4.6)
    axes = figure.subplots()
    score = "accuracy" if diagnosis.comparison.labelled else "agreement"
    points = list(zip(_cost_axis(axes, rows), (row[score] for row in rows), strict=True))
    groups = [_ENSEMBLE if _is_ensemble(row) else _short(row["models"]) for row in rows]
    styles = _styles_of(diagnosis.comparison, groups, rows, "models")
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
        _add_legend(figure, axes, styles, columns=4 if crowded else 2)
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
    for label, row, style in _curves(comparison)[:2]:
        bins = _rows_for(comparison.reliability, row)
        xs, ys = [b["confidence"] for b in bins], [b["accuracy"] for b in bins]
        axes.plot(xs, ys, **style, linewidth=1, label=label)
        sizes = [12 + 300 * b["questions"] / comparison.labelled for b in bins]
        axes.scatter(xs, ys, sizes, style["color"], alpha=0.6)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.03), ylim=(-0.03, 1.06))
    _finish_in_percent(figure, axes)


def coverage(figure: Figure, diagnosis: Diagnosis) -> None:
    axes, comparison = figure.subplots(), diagnosis.comparison
    for label, row, style in _curves(comparison):
        steps = _rows_for(comparison.coverage, row)
        xs, ys = [step["answered"] for step in steps], [step["error"] for step in steps]
        axes.plot(xs, ys, marker="o", **style, linewidth=1.2, markersize=3, label=label)
    axes.set(xlabel="share answered", ylabel="errors among the answers", xlim=(0, 1.03))
    axes.set_ylim(bottom=0)
    _finish_in_percent(figure, axes)


def confusion(figure: Figure, diagnosis: Diagnosis) -> None:
    comparison = diagnosis.comparison
    labels = [row["category"] for row in comparison.categories.rows[:_MOST_CATEGORIES]]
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
    rows, columns = ([_short(label, 24) for label in each] for each in (golds, answers))
    _draw_grid(axes, cells, rows, columns, (0, 1))
    axes.set_xticks(axes.get_xticks(), columns, rotation=40, ha="right", size=8)
    axes.set(xlabel="answer", ylabel="gold")


def _curves(comparison: Comparison) -> list[tuple[str, Row, dict[str, Any]]]:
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
    curves: list[tuple[str, Row, dict[str, Any]]] = []
    for number, line in zip(dict.fromkeys(wanted), ("-", "--", ":", "-."), strict=False):
        row = rows[number]
        style = {"color": _style_of(comparison, row["models"])[1], "linestyle": line}
        differing = [key for key in ("models", "prompt") if len({r[key] for r in rows}) > 1]
        parts = (row["strategy"][:60], *(_short(row[key], 40) for key in differing))
        curves.append((f"{number + 1}: {' · '.join(parts)}", row, style))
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


def heat(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.by_samples.rows
    score = "accuracy" if diagnosis.comparison.labelled else "same_winner"
    names = _names_of(rows, ("model", "prompt", "temperature"), always="temperature")
    lines, sizes = list(dict.fromkeys(names)), sorted({row["samples"] for row in rows})
    sizes = sorted({*sizes[:: -(-len(sizes) // 10)], sizes[-1]})
    cells = {
        (lines.index(name), sizes.index(row["samples"])): (row[score], f"{row[score] * 100:.1f}")
        for name, row in zip(names, rows, strict=True)
        if row["samples"] in sizes
    }
    # A range of at least ten points keeps noise from looking like a pattern.
    high = max(row[score] for row in rows)
    low = min(high - 0.1, *(row[score] for row in rows))
    figure.set_figheight(max(3.9, 0.6 + 0.25 * len(lines)))
    axes = figure.subplots()
    _draw_grid(axes, cells, lines, list(map(str, sizes)), (low, high))
    axes.set(xlabel="samples")
    axes.set_anchor("N")
    axes.set_box_aspect(len(lines) / 6 if len(lines) < 4 else None)


def convergence(figure: Figure, diagnosis: Diagnosis) -> None:
    rows, axes = diagnosis.by_samples.rows, figure.subplots()
    names = _names_of(rows, ("model", "prompt"), always="model")
    styles = _styles_of(diagnosis.comparison, names, rows)
    hottest = max(row["temperature"] for row in rows) or 1
    pairs = zip(names, rows, strict=True)
    for (name, heat), line in itertools.groupby(pairs, lambda p: (p[0], p[1]["temperature"])):
        xs, ys = zip(*((row["samples"], row["accuracy"]) for _, row in line), strict=True)
        (marker, colour), alpha = styles[name], 0.15 + 0.85 * heat / hottest
        axes.plot(xs, ys, marker=marker, color=colour, alpha=alpha, markersize=3, linewidth=1)
    axes.set(xlabel="samples", ylabel="accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, axes, styles)


def against_temperature(figure: Figure, diagnosis: Diagnosis, key: str) -> None:
    rows, axes = diagnosis.by_temperature.rows, figure.subplots()
    names = _names_of(rows, ("model", "prompt"), always="model")
    styles = _styles_of(diagnosis.comparison, names, rows)
    for name, (marker, colour) in styles.items():
        own = [row for each, row in zip(names, rows, strict=True) if each == name]
        xs, ys = [row["temperature"] for row in own], [row[key] for row in own]
        axes.plot(xs, ys, marker=marker, color=colour, markersize=4, linewidth=1)
    axes.set(xlabel="temperature", ylabel=key)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, axes, styles)


def dependency(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.dependency_by_dataset.rows or diagnosis.dependency.rows
    names = _names_of(rows, ("model", "prompt"), always="model")
    styles = _styles_of(diagnosis.comparison, names, rows)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (key, label) in zip(panels, _MEASURES.items(), strict=True):
        axes.axhline(0, color=GREY, linewidth=1)
        for name, row in zip(names, rows, strict=True):
            if row[key] is not None:
                marker, colour = styles[name]
                ends = row["gain_low"] * 100, row["gain_high"] * 100
                axes.vlines(row[key], *ends, colour, alpha=0.3)
                axes.plot(row[key], row["gain"] * 100, marker=marker, color=colour)
        axes.set(xlabel=label, xlim=(min(-0.05, *(r[key] or 0 for r in rows)), 1.05))
    panels[0].set_ylabel("gain over one sample, points")
    _add_legend(figure, panels[0], styles)


def dependency_by_samples(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.dependency_by_samples.rows
    names = _names_of(rows, ("model", "prompt"), always="model")
    styles = _styles_of(diagnosis.comparison, names, rows)
    keys = list(_MEASURES)[: 2 if diagnosis.comparison.labelled else 1]
    (panels,) = figure.subplots(1, len(keys), sharey=True, squeeze=False)
    for axes, key in zip(panels, keys, strict=True):
        for name, (marker, colour) in styles.items():
            own = [r for n, r in zip(names, rows, strict=True) if n == name and r[key] is not None]
            xs, ys = [row["samples"] for row in own], [row[key] for row in own]
            axes.plot(xs, ys, marker=marker, color=colour, markersize=4, linewidth=1)
        axes.set(xlabel="samples", title=_MEASURES[key])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].set_ylim(min(0, *(row[key] or 0 for row in rows for key in keys)), 1.03)
    _add_legend(figure, panels[0], styles)


def shared_errors(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.model_pairs.rows
    key = "same_error" if diagnosis.comparison.labelled else "same_answer"
    models = list(dict.fromkeys(row[side] for row in rows for side in ("model", "other")))
    cells = {
        (models.index(row[a]), models.index(row[b])): (row[key], f"{row[key]:.0%}")
        for row in rows
        for a, b in (("model", "other"), ("other", "model"))
        if row[key] is not None
    }
    numbers = [str(number) for number in range(1, len(models) + 1)]
    labels = [f"{_short(model)}  {n}" for n, model in zip(numbers, models, strict=True)]
    highest = max(0.5, *(row[key] or 0 for row in rows))
    _draw_grid(figure.subplots(), cells, labels, numbers, (0, highest))


def by_start(figure: Figure, diagnosis: Diagnosis) -> None:
    rows, comparison = diagnosis.by_start.rows, diagnosis.comparison
    names = _names_of(rows, ("model", "prompt"), always="model")
    lines, budgets = list(dict.fromkeys(names)), sorted({row["samples"] for row in rows})
    figure.set_size_inches(11.2, 1 + 2.2 * len(lines))
    grid = figure.subplots(len(lines), len(budgets), sharex=True, sharey="row", squeeze=False)
    for line, panels in zip(lines, grid, strict=True):
        for n, axes in zip(budgets, panels, strict=True):
            own = [
                r for name, r in zip(names, rows, strict=True) if (name, r["samples"]) == (line, n)
            ]
            for key in ("fixed", "adaptive") if own else ():
                colour = GREY if key == "fixed" else _style_of(comparison, own[0]["model"])[1]
                xs, ys = [row["start"] for row in own], [row[key] for row in own]
                axes.plot(xs, ys, "o-", color=colour, markersize=3)
                axes.axhline(sum(ys) / len(ys), color=colour, linestyle="--", linewidth=0.8)
            axes.set_title(f"{line}, N = {n}", size=9)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        panels[0].set_ylabel("accuracy")
    figure.supxlabel("starting temperature", size=9.5)


_OF_THE_CHOICE = (cost, coverage, shared_errors, confusion, reliability)


def _short(value: object, length: int = 32) -> str:
    """Return printable text of at most `length` characters. A model's name keeps its end."""
    text = "".join(filter(str.isprintable, str(value)))
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _names_of(rows: Rows, keys: Iterable[str], *, always: str) -> list[str]:
    """Label each row with the fields in which the rows differ."""
    telling = [key for key in keys if key == always or len({row[key] for row in rows}) > 1]
    return [
        ", ".join("T " * (key == "temperature") + _short(row[key]) for key in telling)
        for row in rows
    ]


def _style_of(comparison: Comparison, model: str) -> tuple[str, str]:
    """Return the marker and the colour that a model keeps in every plot."""
    if model not in (models := comparison.recording.models):
        return _ENSEMBLE_STYLE
    return _MODEL_STYLES[models.index(model) % len(_MODEL_STYLES)]


def _styles_of(
    comparison: Comparison, names: Sequence[str], rows: Rows, key: str = "model"
) -> dict[str, tuple[str, str]]:
    """Style each name as its row's model. A second prompt of one model is marked with a cross."""
    styles: dict[str, tuple[str, str]] = {}
    for name, row in zip(names, rows, strict=True):
        style = _style_of(comparison, row[key])
        styles.setdefault(name, ("x", style[1]) if style in styles.values() else style)
    return styles


def _add_legend(
    figure: Figure, axes: Axes, styles: Mapping[str, tuple[str, str]], columns: int = 2
) -> None:
    handles = [axes.plot([], [], marker, color=colour)[0] for marker, colour in styles.values()]
    figure.legend(handles, list(styles), loc="outside upper left", ncols=columns)


def _draw_grid(
    axes: Axes,
    cells: Mapping[tuple[int, int], tuple[float, str]],
    rows: Sequence[str],
    columns: Sequence[str],
    limits: tuple[float, float],
    size: float = 8,
) -> None:
    """Draw a heat map. `cells` holds a value and its text, by row and column."""
    low, high = limits
    blank = float("nan"), ""
    grid = [[cells.get((y, x), blank)[0] for x in range(len(columns))] for y in range(len(rows))]
    axes.pcolormesh(grid, cmap="Blues", vmin=low - (high - low) / 8, vmax=high, edgecolors="w")
    for (y, x), (value, text) in cells.items():
        ink = "white" if value > (low + high) / 2 else "black"
        axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", c=ink, size=size)
    axes.set_xticks([x + 0.5 for x in range(len(columns))], columns)
    axes.set_yticks([y + 0.5 for y in range(len(rows))], rows, size=8)
    axes.set(ylim=(len(rows), 0))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

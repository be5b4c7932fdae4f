"""Draw the report's plots as SVG. Needs matplotlib."""

from __future__ import annotations

import base64
import io
import itertools
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from votive.analysis.comparison import NO_LABEL, Comparison
from votive.analysis.diagnosis import Diagnosis
from votive.analysis.tables import Row, Table

Rows = Sequence[Row]
Style = dict[str, Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#8a919c"

_MOST_CATEGORIES = 40
_MOST_NUMBERED = 15
# Orange marks the recommended setup, and black several models together.
_MODEL_STYLES = list(itertools.product("os^D", (COLOURS[0], *COLOURS[2:])))
_ENSEMBLE, _ENSEMBLE_STYLE = "several models", ("o", "#1c2330")
_MEASURES = {"nmi": "NMI", "rho": "rho"}
_WIDTH, _HEIGHT = 5.6, 3.9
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


@contextmanager
def styled() -> Iterator[None]:
    """Set the style under which every plot here is drawn."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        yield


def of_choice(comparison: Comparison) -> Iterator[Plot]:
    """Draw the plots that follow `cost` as the grounds of the recommendation."""
    if comparison.coverage.rows:
        yield _coverage(comparison)
    if comparison.confusion.rows:
        yield _confusion(comparison)
    if comparison.reliability.rows:
        yield _reliability(comparison)


def of_papers(diagnosis: Diagnosis) -> Iterator[Plot]:
    comparison, by_temperature = diagnosis.comparison, diagnosis.by_temperature.rows
    yield _heat(comparison, diagnosis.by_samples.rows)
    if comparison.labelled and _varies(diagnosis.by_samples.rows, "samples"):
        figure = _lines(comparison, diagnosis.by_samples.rows, "samples", "accuracy")
        caption = "The higher the temperature, the stronger the line."
        yield _plot(figure, "Convergence", f"Accuracy as samples are added. {caption}")
    if comparison.labelled and _varies(by_temperature, "temperature"):
        figure = _lines(comparison, by_temperature, "temperature", "accuracy")
        caption = "A majority vote of all the samples at each temperature."
        yield _plot(figure, "Accuracy against temperature", caption)
    if _varies(by_temperature, "prompt"):
        figure = _lines(comparison, by_temperature, "temperature", "margin")
        caption = "The winner's mean lead over the runner-up, as a share of the samples."
        yield _plot(figure, "Margin with and without reasoning", caption)
    if comparison.labelled:
        yield _dependency(diagnosis)
    rows = diagnosis.dependency_by_samples.rows
    for key, label in _MEASURES.items():
        if _varies(rows, "samples") and any(row[key] is not None for row in rows):
            figure = _lines(comparison, rows, "samples", key)
            caption = "Each estimate uses the first so many samples of every question."
            yield _plot(figure, f"{label} against the number of samples", caption)
    if diagnosis.by_start.rows:
        yield _by_start(comparison, diagnosis.by_start.rows)


def over_time(table: Table) -> Plot:
    columns = [c for c in table.shown if c.key in ("confidence", "abstained", "cost")]
    figure = _figure(3, wide=True)
    (panels,) = figure.subplots(1, len(columns), squeeze=False)
    for axes, column in zip(panels, columns, strict=True):
        values = [row[column.key] for row in table.rows]
        axes.plot([row["period"][5:] for row in table.rows], values, "o-", color=COLOURS[0])
        axes.set(title=column.label, ylim=(0, 1.15 * max(filter(None, values), default=1)))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda y, _, own=column: own.show({own.key: y})[0])
    return _plot(figure, "Confidence, abstentions and cost", "A dot for each period.")


def cost(comparison: Comparison) -> Plot:
    rows, score = comparison.strategies.rows, "accuracy" if comparison.labelled else "agreement"
    crowded = len(rows) > _MOST_NUMBERED
    figure = _figure(4.6 if crowded else _HEIGHT, wide=crowded)
    axes, labels, legend = figure.subplots(), {}, {}
    points = list(zip(_cost_axis(axes, rows), (row[score] for row in rows), strict=True))
    frontier = [p for p in points if not any(a <= p[0] and b >= p[1] for a, b in {*points} - {p})]
    for number, (row, point) in enumerate(zip(rows, points, strict=True), 1):
        style = _style_of(comparison, models := row["models"])
        legend[_short(models) if models in comparison.recording.models else _ENSEMBLE] = style
        hollow, colour = row["strategy"].startswith(("one sample", "best of")), style["color"]
        axes.plot(*point, **style, mfc="w" if hollow else colour, zorder=3)
        if chosen := comparison.recommendation.is_row(row):
            axes.plot(*point, "o", color=COLOURS[1], mfc="none", markersize=12, mew=2, zorder=4)
        if comparison.labelled and (chosen or not crowded):
            axes.vlines(point[0], row["accuracy_low"], row["accuracy_high"], colour, alpha=0.25)
        if chosen or point in frontier or not crowded:
            labels[number] = point
    axes.step(*zip(*sorted(frontier), strict=True), where="post", color=GREY, linewidth=0.8)
    axes.margins(x=0.08, y=0.1)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.set(ylabel=score)
    if len(legend) > 1:
        _add_legend(figure, legend, columns=4 if crowded else 2)
    _number(axes, labels)
    return _plot(
        figure,
        f"{'Accuracy' if comparison.labelled else 'Agreement with the largest vote'} against cost",
        "The recommended setup has an orange ring, and baselines are hollow. The line follows the "
        "best at each cost. Numbers are the rows of the table of all setups.",
    )


def _cost_axis(axes: Axes, rows: Rows) -> list[float]:
    """Label the axis with the best measure of cost that all rows have, and place each row."""
    priced = all(row["cost"] is not None for row in rows) and any(row["cost"] for row in rows)
    key = "cost" if priced else "tokens" if all(row["tokens"] for row in rows) else "samples"
    costs = [row[key] * (1000 if priced else 1) for row in rows]
    axes.set_xlabel("dollars per 1,000 questions" if priced else f"{key} per question")
    if max(costs) > 30 * (least := min(filter(None, costs))):
        axes.set_xscale("symlog", linthresh=least)  # linear near zero, where a free setup lies
    axes.xaxis.set_major_formatter("$" * priced + "{x:,.10g}")
    return costs


def _number(axes: Axes, points: Mapping[int, tuple[float, float]]) -> None:
    """Label the points with their numbers. Those that nearly coincide share a label."""
    axes.autoscale_view()
    spots = {number: axes.transData.transform(point) for number, point in points.items()}
    while spots:
        x, y = spots[first := min(spots)]
        near = [n for n, spot in spots.items() if abs(spot[0] - x) < 16 and abs(spot[1] - y) < 11]
        spots = {number: spot for number, spot in spots.items() if number not in near}
        label = ",".join(map(str, near))
        axes.annotate(label, points[first], (0, 9), textcoords="offset points", size=8, ha="center")


def _reliability(comparison: Comparison) -> Plot:
    axes = (figure := _figure()).subplots()
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for bins, style in itertools.islice(_curves(comparison, comparison.reliability), 2):
        xs, ys = _points(bins, "confidence", "accuracy")
        axes.plot(xs, ys, **style, linewidth=1)
        sizes = [12 + 300 * each["questions"] / comparison.labelled for each in bins]
        axes.scatter(xs, ys, sizes, style["color"], alpha=0.6)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.03), ylim=(-0.03, 1.06))
    _finish_in_percent(figure, axes)
    caption = "Below the diagonal, the uncalibrated confidence is too high."
    return _plot(figure, "Reliability", f"{caption} Larger dots hold more questions.")


def _coverage(comparison: Comparison) -> Plot:
    axes = (figure := _figure()).subplots()
    for steps, style in _curves(comparison, comparison.coverage):
        xs, ys = _points(steps, "answered", "error")
        axes.plot(xs, ys, marker="o", **style, linewidth=1.2, markersize=3)
    axes.set(xlabel="share answered", ylabel="errors among the answers", xlim=(0, 1.03))
    axes.set_ylim(bottom=0)
    _finish_in_percent(figure, axes)
    caption = "Each dot is a value of min_confidence. Below it, a question goes unanswered."
    return _plot(figure, "Error against the share answered", caption)


def _curves(comparison: Comparison, table: Table) -> Iterator[tuple[Rows, Style]]:
    """Yield the rows of some votes: the recommended, the best and the largest."""
    rows, advice = comparison.strategies.rows, comparison.recommendation
    votes = [number for number, row in enumerate(rows) if row["ece"] is not None]
    wanted = [
        *(number for number in votes if advice.is_row(rows[number])),
        max(votes, key=lambda number: rows[number]["accuracy"]),
        max(votes, key=lambda number: rows[number]["samples"]),
    ]
    differing = [key for key in ("models", "prompt") if _varies(rows, key)]
    for number, line in zip(dict.fromkeys(wanted), ("-", "--", ":"), strict=False):
        row = rows[number]
        own = [r for r in table.rows if all(r[key] == row[key] for key in ("strategy", *differing))]
        parts = (row["strategy"][:60], *(_short(row[key], 40) for key in differing))
        colour = _style_of(comparison, row["models"])["color"]
        label = f"{number + 1}: {' · '.join(parts)}"
        yield own, {"color": colour, "linestyle": line, "label": label}


def _finish_in_percent(figure: Figure, axes: Axes) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1))
    figure.legend(loc="outside upper left")


def _confusion(comparison: Comparison) -> Plot:
    labels = [row["category"] for row in comparison.categories.rows[:_MOST_CATEGORIES]]
    counts = {(row["gold"], row["answer"]): row["questions"] for row in comparison.confusion.rows}
    golds = labels + [NO_LABEL] * any(gold == NO_LABEL for gold, _ in counts)
    answers = labels + [NO_LABEL] * any(answer == NO_LABEL for _, answer in counts)
    totals = Counter(gold for gold, _ in Counter(counts).elements())
    # The root makes a category's few errors visible beside its many right answers.
    cells = {pair: ((n / totals[pair[0]]) ** 0.5, str(n)) for pair, n in counts.items()}
    figure = _figure(2 + 0.22 * len(golds), wide=True) if len(labels) > 12 else _figure()
    rows, columns = ({label: _short(label, 24) for label in each} for each in (golds, answers))
    axes = _grid(figure, cells, rows, columns, (0, 1))
    axes.set_xticks(axes.get_xticks(), columns.values(), rotation=40, ha="right", size=8)
    axes.set(xlabel="answer", ylabel="gold")
    caption = "Questions by gold answer and by the recommended setup's answer."
    if len(comparison.categories.rows) > _MOST_CATEGORIES:
        caption += f" These are the {_MOST_CATEGORIES} commonest categories."
    return _plot(figure, "Confusion", caption)


def _heat(comparison: Comparison, rows: Rows) -> Plot:
    score = "accuracy" if comparison.labelled else "same_winner"
    lines, sizes = _grouped(rows, "temperature"), sorted({row["samples"] for row in rows})
    columns = {size: str(size) for size in (*sizes[:: -(-len(sizes) // 10)], sizes[-1])}
    cells = {
        (name, row["samples"]): (row[score], f"{row[score] * 100:.1f}")
        for name, own in lines.items()
        for row in own
    }
    # A range of at least ten points keeps noise from looking like a pattern.
    high = max(row[score] for row in rows)
    low = min(high - 0.1, *(row[score] for row in rows))
    figure = _figure(max(_HEIGHT, 0.6 + 0.25 * len(lines)))
    axes = _grid(figure, cells, {name: name for name in lines}, columns, (low, high))
    axes.set(xlabel="samples", anchor="N", box_aspect=len(lines) / 6 if len(lines) < 4 else None)
    what = "Accuracy" if comparison.labelled else "The final winner leads"
    caption = "A majority vote, in percent. Record more rows with --temperatures."
    return _plot(figure, f"{what}, by temperature and samples", caption)


def _lines(comparison: Comparison, rows: Rows, x: str, y: str) -> Figure:
    """Draw a line for each model and prompt. Against the samples, each temperature has its own."""
    axes = (figure := _figure()).subplots()
    for own, style in _by_model(figure, comparison, rows):
        by_heat = x == "samples" and "temperature" in own[0]
        lines = list(_grouped(own, "temperature").values()) if by_heat else [own]
        for number, line in enumerate(lines, 1):
            alpha = 0.15 + 0.85 * number / len(lines)
            axes.plot(*_points(line, x, y), **style, alpha=alpha, markersize=4, linewidth=1)
    axes.set(xlabel=x, ylabel=_MEASURES.get(y, y))
    axes.locator_params("x", integer=x == "samples")
    if y in _MEASURES:
        axes.set_ylim(min(0, axes.get_ylim()[0]), 1.03)
    else:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure


def _dependency(diagnosis: Diagnosis) -> Plot:
    rows, figure = diagnosis.dependency_by_dataset.rows or diagnosis.dependency.rows, _figure()
    panels = figure.subplots(1, 2, sharey=True)
    series = _by_model(figure, diagnosis.comparison, rows)
    for axes, (key, label) in zip(panels, _MEASURES.items(), strict=True):
        axes.axhline(0, color=GREY, linewidth=1)
        for own, style in series:
            for x, *gains in zip(*_points(own, key, "gain", "gain_low", "gain_high"), strict=True):
                gain, low, high = (100 * each for each in gains)
                axes.vlines(x, low, high, style["color"], alpha=0.3)
                axes.plot(x, gain, **style)
        axes.set(xlabel=label, xlim=(min(-0.05, *(row[key] or 0 for row in rows)), 1.05))
    panels[0].set_ylabel("gain over one sample, points")
    caption = (
        "A point for each model, prompt and "
        f"{'dataset' if diagnosis.by_dataset.rows else 'temperature'}. Samples that depend on "
        "each other leave a vote nothing to correct."
    )
    return _plot(figure, "Gain against dependency", caption)


def _by_start(comparison: Comparison, rows: Rows) -> Plot:
    lines, budgets = _grouped(rows, "model"), sorted({row["samples"] for row in rows})
    figure = _figure(1 + 2.2 * len(lines), wide=True)
    grid = figure.subplots(len(lines), len(budgets), sharex=True, sharey="row", squeeze=False)
    for (name, line), panels in zip(lines.items(), grid, strict=True):
        colours = {"fixed": GREY, "adaptive": _style_of(comparison, line[0]["model"])["color"]}
        for n, axes in zip(budgets, panels, strict=True):
            own = [row for row in line if row["samples"] == n]
            for key, colour in colours.items() if own else ():
                xs, ys = _points(own, "start", key)
                axes.plot(xs, ys, "o-", color=colour, markersize=3)
                axes.axhline(sum(ys) / len(ys), color=colour, linestyle="--", linewidth=0.8)
            axes.set_title(f"{name}, N = {n}", size=9)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        panels[0].set_ylabel("accuracy")
    figure.supxlabel("starting temperature", size=9.5)
    caption = "Accuracy from each start: fixed in grey, adaptive in colour. Dashes are the Means."
    return _plot(figure, "Fixed against adaptive temperature", caption)


def _figure(height: float = _HEIGHT, wide: bool = False) -> Figure:
    return Figure(figsize=(2 * _WIDTH if wide else _WIDTH, height), layout="constrained")


def _plot(figure: Figure, title: str, caption: str) -> Plot:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    url = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Plot(title, caption, url, figure.get_figwidth() > _WIDTH)


def _varies(rows: Rows, key: str) -> bool:
    return len({row[key] for row in rows}) > 1


def _points(rows: Iterable[Row], *keys: str) -> list[list[Any]]:
    """Return a list for each key, from the rows in which none of them is undefined."""
    known = [row for row in rows if all(row[key] is not None for key in keys)]
    return [[row[key] for row in known] for key in keys]


def _short(value: object, length: int = 32) -> str:
    """Return printable text of at most `length` characters. A model's name keeps its end."""
    text = "".join(filter(str.isprintable, str(value)))
    return text if len(text) <= length else f"…{text[1 - length :]}"


def _grouped(rows: Rows, by: str) -> dict[str, list[Row]]:
    """Group rows under a name: their field `by`, and the model and the prompt if those vary."""
    keys = [k for k in dict.fromkeys(("model", "prompt", by)) if k == by or _varies(rows, k)]
    groups = defaultdict(list)
    for row in rows:
        name = ", ".join("T " * (key == "temperature") + _short(row[key]) for key in keys)
        groups[name].append(row)
    return groups


def _style_of(comparison: Comparison, model: str) -> Style:
    """Return the marker and the colour that a model keeps in every plot."""
    styles = dict(zip(comparison.recording.models, itertools.cycle(_MODEL_STYLES)))
    marker, colour = styles.get(model, _ENSEMBLE_STYLE)
    return {"marker": marker, "color": colour}


def _by_model(figure: Figure, comparison: Comparison, rows: Rows) -> list[tuple[Rows, Style]]:
    """Group rows by model and prompt, with a legend. A second prompt is marked with a cross."""
    groups, styles = _grouped(rows, "model"), dict[str, Style]()
    for name, own in groups.items():
        style = _style_of(comparison, own[0]["model"])
        styles[name] = style | {"marker": "x"} if style in styles.values() else style
    _add_legend(figure, styles)
    return [(groups[name], style) for name, style in styles.items()]


def _add_legend(figure: Figure, styles: Mapping[str, Style], columns: int = 2) -> None:
    handles = [Line2D([], [], linestyle="", **style) for style in styles.values()]
    figure.legend(handles, list(styles), loc="outside upper left", ncols=columns)


def _grid(
    figure: Figure,
    cells: Mapping[Any, tuple[float, str]],
    rows: Mapping[Any, str],
    columns: Mapping[Any, str],
    limits: tuple[float, float],
) -> Axes:
    """Draw a heat map. `cells` holds a value and its text, by the keys of its row and column."""
    axes, (low, high), blank = figure.subplots(), limits, (float("nan"), "")
    grid = [[cells.get((row, column), blank)[0] for column in columns] for row in rows]
    axes.pcolormesh(grid, cmap="Blues", vmin=low - (high - low) / 8, vmax=high, edgecolors="w")
    for (y, row), (x, column) in itertools.product(enumerate(rows), enumerate(columns)):
        if cell := cells.get((row, column)):
            ink = "white" if cell[0] > (low + high) / 2 else "black"
            axes.text(x + 0.5, y + 0.5, cell[1], ha="center", va="center", c=ink, size=8)
    axes.set_xticks([x + 0.5 for x in range(len(columns))], columns.values())
    axes.set_yticks([y + 0.5 for y in range(len(rows))], rows.values(), size=8)
    axes.set(ylim=(len(rows), 0))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes

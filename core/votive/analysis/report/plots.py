"""Draw the report's plots as SVG. Needs matplotlib."""

from __future__ import annotations

import base64
import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from votive.analysis.diagnosing.diagnosis import Diagnosis

Rows = Sequence[Mapping[str, Any]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GREY = "#8a919c"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a model's name is not TeX
    "text.usetex": False,
    "svg.hashsalt": "votive",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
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


def plots(diagnosis: Diagnosis) -> list[Plot]:
    comparison = diagnosis.comparison
    labelled = comparison.labelled > 0
    wanted: list[tuple[str, str, Callable[[Figure, Diagnosis], None], object]] = [
        (
            f"{'Accuracy' if labelled else 'Agreement with the largest vote'} against cost",
            "Numbers are the rows of the table. The recommended one is orange; baselines are grey.",
            _cost,
            True,
        ),
        (
            f"{'Accuracy' if labelled else 'The final winner leads'}, by temperature and samples",
            "A majority vote, in percent. Record more rows with --temperatures.",
            _heat,
            True,
        ),
        (
            "Reliability",
            "Below the diagonal, the uncalibrated confidence is too high. Larger dots hold more "
            "questions.",
            _reliability,
            comparison.reliability.rows,
        ),
        (
            "Gain against dependency",
            "A point for each model, prompt and temperature. Samples that depend on each other "
            "leave a vote nothing to correct.",
            _dependency,
            labelled,
        ),
    ]
    made = []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        for title, caption, draw, possible in wanted:
            if possible:
                draw(figure := Figure(figsize=(5.6, 3.9), layout="constrained"), diagnosis)
                figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
                data = base64.b64encode(svg.getvalue()).decode()
                made.append(Plot(title, caption, f"data:image/svg+xml;base64,{data}"))
    return made


def _cost(figure: Figure, diagnosis: Diagnosis) -> None:
    axes, rows = figure.subplots(), diagnosis.comparison.strategies.rows
    cost = "tokens" if all(row["tokens"] for row in rows) else "samples"
    score = "accuracy" if diagnosis.comparison.labelled else "agreement"
    for row in rows:
        colour = _GREY if row["strategy"].startswith(("one sample", "best of")) else _COLOURS[0]
        chosen = diagnosis.recommendation.is_row(row)
        colour = _COLOURS[1] if chosen else colour
        if score == "accuracy":
            axes.vlines(row[cost], row["accuracy_low"], row["accuracy_high"], colour, alpha=0.25)
        axes.plot(row[cost], row[score], "o", color=colour, zorder=3 + chosen)
    axes.set_xscale("log")
    axes.margins(x=0.14, y=0.1)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=f"{cost} per question", ylabel=score)
    _number(axes, [(row[cost], row[score]) for row in rows])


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


def _heat(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.by_samples.rows
    score = "accuracy" if diagnosis.comparison.labelled else "same_winner"
    names = _names(rows, ("model", "prompt", "temperature"), always="temperature")
    lines, sizes = list(dict.fromkeys(names)), sorted({row["samples"] for row in rows})
    sizes = sorted({*sizes[:: -(-len(sizes) // 10)], sizes[-1]})
    values = {(name, row["samples"]): row[score] for name, row in zip(names, rows, strict=True)}
    grid = [[values.get((line, size), float("nan")) * 100 for size in sizes] for line in lines]
    # A range of at least ten points keeps noise from looking like a pattern.
    high = max(values.values()) * 100
    low = min(min(values.values()) * 100, high - 10)
    figure.set_figheight(max(3.9, 0.6 + 0.25 * len(lines)))
    axes = figure.subplots()
    axes.pcolormesh(grid, cmap="Blues", vmin=low - (high - low) / 8, vmax=high, edgecolors="w")
    for (y, line), (x, size) in itertools.product(enumerate(lines), enumerate(sizes)):
        if (value := values.get((line, size))) is not None:
            ink = "white" if value * 100 > (low + high) / 2 else "black"
            axes.text(
                x + 0.5, y + 0.5, f"{value * 100:.1f}", ha="center", va="center", c=ink, size=8
            )
    axes.set_xticks([x + 0.5 for x in range(len(sizes))], list(map(str, sizes)))
    axes.set_yticks([y + 0.5 for y in range(len(lines))], lines, size=8)
    axes.set(xlabel="samples", ylim=(len(lines), 0))
    axes.set_anchor("N")
    axes.set_box_aspect(len(lines) / 6 if len(lines) < 4 else None)
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _reliability(figure: Figure, diagnosis: Diagnosis) -> None:
    axes, comparison = figure.subplots(), diagnosis.comparison
    numbered = [(n, r) for n, r in enumerate(comparison.strategies.rows, 1) if r["ece"] is not None]
    numbered.sort(key=lambda pair: (pair[1]["samples"], -pair[0]))
    chosen = [pair for pair in numbered if diagnosis.recommendation.is_row(pair[1])]
    axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1)
    shown = dict([numbered[-1], *(chosen or numbered[:1])])
    for (number, row), colour in zip(shown.items(), _COLOURS, strict=False):
        keys = ("strategy", "models", "prompt")
        bins = [b for b in comparison.reliability.rows if all(b[k] == row[k] for k in keys)]
        xs, ys = [b["confidence"] for b in bins], [b["accuracy"] for b in bins]
        axes.plot(xs, ys, color=colour, linewidth=1, label=f"{number}: {row['strategy'][:60]}")
        axes.scatter(
            xs, ys, [12 + 300 * b["questions"] / comparison.labelled for b in bins], colour
        )
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1.03), ylim=(-0.03, 1.06))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper left")


def _dependency(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.dependency.rows
    names = _names(rows, ("model", "prompt"), always="model")
    styles = itertools.cycle(itertools.product("os^D", _COLOURS))
    marks = dict(zip(dict.fromkeys(names), styles, strict=False))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, key, label in zip(panels, ("nmi", "rho"), ("NMI", "rho"), strict=True):
        axes.axhline(0, color=_GREY, linewidth=1)
        for name, row in zip(names, rows, strict=True):
            if row[key] is not None:
                marker, colour = marks[name]
                ends = row["gain_low"] * 100, row["gain_high"] * 100
                axes.vlines(row[key], *ends, colour, alpha=0.3)
                axes.plot(row[key], row["gain"] * 100, marker=marker, color=colour)
        axes.set(xlabel=label, xlim=(min(-0.05, *(r[key] or 0 for r in rows)), 1.05))
    panels[0].set_ylabel("gain over one sample, points")
    handles = [panels[0].plot([], [], marker, color=c)[0] for marker, c in marks.values()]
    figure.legend(handles, list(marks), loc="outside upper left", ncols=2)


def _names(rows: Rows, keys: Iterable[str], *, always: str) -> list[str]:
    """Label each row with the fields in which the rows differ."""
    telling = [key for key in keys if key == always or len({row[key] for row in rows}) > 1]

    def part(key: str, value: object) -> str:
        text = "".join(filter(str.isprintable, str(value)))
        return f"T {text}" if key == "temperature" else text if len(text) < 33 else f"…{text[-31:]}"

    return [", ".join(part(key, row[key]) for key in telling) for row in rows]

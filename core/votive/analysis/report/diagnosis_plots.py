"""Plot a Diagnosis: temperature, dependency, and the errors that models share."""

from __future__ import annotations

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from votive.analysis.diagnosing.diagnosis import Diagnosis
from votive.analysis.report.drawing import (
    COLOURS,
    GREY,
    add_legend,
    draw_grid,
    names_of,
    short,
    styles_of,
)

_MEASURES = {"nmi": "NMI", "rho": "rho"}


def heat(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.by_samples.rows
    score = "accuracy" if diagnosis.comparison.labelled else "same_winner"
    names = names_of(rows, ("model", "prompt", "temperature"), always="temperature")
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
    draw_grid(axes, cells, lines, list(map(str, sizes)), (low, high))
    axes.set(xlabel="samples")
    axes.set_anchor("N")
    axes.set_box_aspect(len(lines) / 6 if len(lines) < 4 else None)


def dependency(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.dependency.rows
    names = names_of(rows, ("model", "prompt"), always="model")
    styles = styles_of(names)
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
    add_legend(figure, panels[0], styles)


def dependency_by_samples(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.dependency_by_samples.rows
    names = names_of(rows, ("model", "prompt"), always="model")
    styles = styles_of(names)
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
    add_legend(figure, panels[0], styles)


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
    labels = [f"{short(model)}  {n}" for n, model in zip(numbers, models, strict=True)]
    highest = max(0.5, *(row[key] or 0 for row in rows))
    draw_grid(figure.subplots(), cells, labels, numbers, (0, highest))


def by_start(figure: Figure, diagnosis: Diagnosis) -> None:
    rows = diagnosis.by_start.rows
    names = names_of(rows, ("model", "prompt"), always="model")
    lines, budgets = list(dict.fromkeys(names)), sorted({row["samples"] for row in rows})
    figure.set_size_inches(11.2, 1 + 2.2 * len(lines))
    grid = figure.subplots(len(lines), len(budgets), sharex=True, sharey="row", squeeze=False)
    for line, panels in zip(lines, grid, strict=True):
        for n, axes in zip(budgets, panels, strict=True):
            own = [
                r for name, r in zip(names, rows, strict=True) if (name, r["samples"]) == (line, n)
            ]
            for key, colour in zip(("fixed", "adaptive"), COLOURS, strict=False):
                xs, ys = [row["start"] for row in own], [row[key] for row in own]
                axes.plot(xs, ys, "o-", color=colour, markersize=3, label=key)
                if ys:
                    axes.axhline(sum(ys) / len(ys), color=colour, linestyle="--", linewidth=0.8)
            axes.set_title(f"{line}, N = {n}", size=9)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        panels[0].set_ylabel("accuracy")
    figure.supxlabel("starting temperature", size=9.5)
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside upper left", ncols=2)

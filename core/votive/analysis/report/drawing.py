"""Hold the colours, labels and kinds of plot that the report's plots share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, Any]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
GREY = "#8a919c"


def short(value: object, length: int = 32) -> str:
    """Return printable text of at most `length` characters. A model's name keeps its end."""
    text = "".join(filter(str.isprintable, str(value)))
    return text if len(text) <= length else f"…{text[1 - length :]}"


def names_of(rows: Rows, keys: Iterable[str], *, always: str) -> list[str]:
    """Label each row with the fields in which the rows differ."""
    telling = [key for key in keys if key == always or len({row[key] for row in rows}) > 1]
    return [
        ", ".join("T " * (key == "temperature") + short(row[key]) for key in telling)
        for row in rows
    ]


def styles_of(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Give each distinct name a marker and a colour."""
    styles = itertools.cycle(itertools.product("os^D", COLOURS))
    return dict(zip(dict.fromkeys(names), styles, strict=False))


def add_legend(
    figure: Figure, axes: Axes, styles: Mapping[str, tuple[str, str]], columns: int = 2
) -> None:
    handles = [axes.plot([], [], marker, color=colour)[0] for marker, colour in styles.values()]
    figure.legend(handles, list(styles), loc="outside upper left", ncols=columns)


def draw_grid(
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

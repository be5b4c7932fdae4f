"""Draw the report's plots as SVG. Needs matplotlib."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from votive.analysis.diagnosing.diagnosis import Diagnosis
from votive.analysis.report import comparison_plots, diagnosis_plots
from votive.analysis.report.drawing import GREY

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


def plots(diagnosis: Diagnosis) -> list[Plot]:
    made = []
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        for title, caption, draw, possible in _wanted(diagnosis):
            if possible:
                draw(figure := Figure(figsize=_SIZE, layout="constrained"), diagnosis)
                figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
                url = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
                made.append(Plot(title, caption, url, figure.get_figwidth() > _SIZE[0]))
    # After the first, the wide ones go last, so that the others fill their rows.
    return [made[0], *sorted(made[1:], key=lambda plot: plot.wide)]


def _wanted(
    diagnosis: Diagnosis,
) -> list[tuple[str, str, Callable[[Figure, Diagnosis], None], object]]:
    """List each plot's title, caption and function, and what it needs to be drawn."""
    comparison, most = diagnosis.comparison, comparison_plots.MOST_CATEGORIES
    labelled = comparison.labelled > 0
    return [
        (
            f"{'Accuracy' if labelled else 'Agreement with the largest vote'} against cost",
            "Numbers are the rows of the table. The recommended one has an orange ring, and "
            "baselines are hollow. The line follows the best at each cost.",
            comparison_plots.cost,
            True,
        ),
        (
            "Error against the share answered",
            "Each dot is a value of min_confidence. Below it, a question goes unanswered.",
            comparison_plots.coverage,
            comparison.coverage.rows,
        ),
        (
            f"Which models {'make the same errors' if labelled else 'give the same answers'}",
            "Of the questions that either model gets wrong, the share on which both give the same "
            "wrong answer. Such a pair can outvote a model that is right."
            if labelled
            else "The share of the questions on which two models' own votes agree.",
            diagnosis_plots.shared_errors,
            diagnosis.model_pairs.rows,
        ),
        (
            "Confusion",
            "Questions by gold answer and by the recommended setup's answer."
            + f" These are the {most} commonest categories."
            * (len(comparison.categories.rows) > most),
            comparison_plots.confusion,
            comparison.confusion.rows,
        ),
        (
            "Reliability",
            "Below the diagonal, the uncalibrated confidence is too high. Larger dots hold more "
            "questions.",
            comparison_plots.reliability,
            comparison.reliability.rows,
        ),
        (
            f"{'Accuracy' if labelled else 'The final winner leads'}, by temperature and samples",
            "A majority vote, in percent. Record more rows with --temperatures.",
            diagnosis_plots.heat,
            True,
        ),
        (
            "Gain against dependency",
            "A point for each model, prompt and temperature. Samples that depend on each other "
            "leave a vote nothing to correct.",
            diagnosis_plots.dependency,
            labelled,
        ),
        (
            "Dependency against the number of samples",
            "Each estimate uses the first so many samples of every question.",
            diagnosis_plots.dependency_by_samples,
            len({row["samples"] for row in diagnosis.dependency_by_samples.rows}) > 1,
        ),
        (
            "Fixed against adaptive temperature",
            "Accuracy from each start. The dashed lines are the Means.",
            diagnosis_plots.by_start,
            diagnosis.by_start.rows,
        ),
    ]

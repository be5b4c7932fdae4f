"""Write an evaluation, or a log's figures, as one self-contained HTML page."""

from __future__ import annotations

import itertools
from importlib import resources

from votive.analysis.comparison import Comparison
from votive.analysis.diagnosis import Diagnosis, diagnose
from votive.analysis.logs import LoggedTraffic
from votive.storage.recording import Recording
from votive.support.checks import require_extra
from votive.support.files import FilePath, as_path, file_errors

_MOST_SPLITS = 50


def check_can_report() -> None:
    require_extra("eval", "The report", "numpy", "matplotlib", "jinja2")


def write_report(source: Diagnosis | Comparison | Recording | FilePath, path: FilePath) -> None:
    """Write the recommendation, the tables, the plots and the split questions to `path`.

    The page has no script and loads nothing, so it can be mailed or opened offline.
    """
    check_can_report()
    from votive.analysis.report import plots

    diagnosis = source if isinstance(source, Diagnosis) else diagnose(source)
    splits = [list(rows) for _, rows in itertools.groupby(diagnosis.splits.rows, lambda r: r["id"])]
    with plots.styled():
        _write(
            path,
            diagnosis=diagnosis,
            comparison=diagnosis.comparison,
            advice=diagnosis.recommendation,
            cost_plot=plots.cost(diagnosis.comparison),
            choice_plots=plots.of_choice(diagnosis.comparison),
            papers_plots=plots.of_papers(diagnosis),
            splits=splits[:_MOST_SPLITS],
            split_count=len(splits),
        )


def write_log_report(traffic: LoggedTraffic, path: FilePath) -> None:
    from votive.analysis.report import plots

    tables = traffic.over_time(), traffic.least_sure()
    with plots.styled():
        _write(path, traffic=traffic, tables=tables, plot=plots.over_time(tables[0]))


def _write(path: FilePath, **values: object) -> None:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(values)
    file = as_path(path)
    with file_errors(f"write the report {path}"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8", errors="replace")

"""Show how far a bulk job has come, and what it has spent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = bool | Callable[[int, int | None], None]
Advance = Callable[[float | None], None]


@contextmanager
def progress_meter(progress: Progress, total: int | None) -> Iterator[Advance]:
    """Yield the function to call when a question has ended, with its dollars if they are known."""
    if progress is True:
        with _bar(total) as advance:
            yield advance
        return
    done = 0

    def count(dollars: float | None) -> None:
        nonlocal done
        done += 1
        if callable(progress):
            progress(done, total)

    yield count


def dollars_text(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 1 else f"${dollars:.4f}"


@contextmanager
def _bar(total: int | None) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    cost = bars.TextColumn("{task.fields[cost]}")
    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn(), cost)
    with bars.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("Voting", total=total, cost="")
        spent, complete = 0.0, True

        def advance(dollars: float | None) -> None:
            nonlocal spent, complete
            spent, complete = spent + (dollars or 0), complete and dollars is not None
            amount = dollars_text(spent)
            shown = "" if not spent else amount if complete else f"at least {amount}"
            bar.update(task, advance=1, cost=shown)

        yield advance

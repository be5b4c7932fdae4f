"""Define the flags that give `votive calibrate` its gold answers from a review sheet."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from votive.answers.base import AnswerType
from votive.cli.dataset_flags import BlankIsRight
from votive.errors import ConfigError

if TYPE_CHECKING:
    from votive.storage.recording import Recording


@dataclass(frozen=True)
class ReviewFlags:
    review: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the gold answers from this sheet of `votive label`."),
    ] = None
    blank_is_right: BlankIsRight = False

    def load(self, file: Path, answer: AnswerType[Any] | None) -> Recording:
        """Load a recording. `file` may also be NAME.review.xlsx, for NAME.recording.jsonl."""
        from votive.analysis.datasets.review_sheet import reviewed_recording
        from votive.storage.recording import Recording

        sheet = self.review
        if sheet is None and file.suffix != ".jsonl" and Path(file.stem).suffix == ".review":
            sheet, file = file, file.with_name(f"{Path(file.stem).stem}.recording.jsonl")
        if sheet is not None:
            return reviewed_recording(file, sheet, answer, self.blank_is_right)
        if self.blank_is_right:
            raise ConfigError("--blank-is-right goes with --review FILE.")
        return Recording.load(file, answer=answer)

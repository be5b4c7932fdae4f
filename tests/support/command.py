"""Running the `votive` command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from votive.cli import main


class Run(NamedTuple):
    code: int
    out: str
    err: str


def run_votive(*args):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(arg) for arg in args])
        except SystemExit as end:
            return Run(end.code, out.getvalue(), err.getvalue())

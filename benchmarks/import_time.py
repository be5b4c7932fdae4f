"""`import votive` against importing pydantic and defining one model, each in a new process.

An argument names a checkout of an earlier votive, to time in the same run.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 40
BASELINE = "from pydantic import BaseModel\nclass Point(BaseModel): x: int"
PROGRAMS = ("import votive", "from votive import Voter, Number, Choice")


def seconds(program, checkout, bytecode):
    """Time a program with cached bytecode, which an installed package has."""
    timed = (
        f"import time\nstart = time.perf_counter()\n{program}\nprint(time.perf_counter() - start)"
    )
    settings = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    environment = os.environ | settings | {"PYTHONPATH": str(checkout / "core")}
    return float(subprocess.check_output([sys.executable, "-c", timed], env=environment))


def main(release=None):
    checkouts = {"": Path(__file__).parents[1]} | ({", earlier": Path(release)} if release else {})
    cases = {"pydantic and one model": (BASELINE, checkouts[""])}
    cases |= {p + name: (p, checkout) for p in PROGRAMS for name, checkout in checkouts.items()}
    with tempfile.TemporaryDirectory() as bytecode:
        runs = [[seconds(*case, bytecode) for case in cases.values()] for _ in range(1 + RUNS)]
    medians = [statistics.median(column) for column in zip(*runs[1:], strict=True)]
    for name, median in zip(cases, medians, strict=True):
        print(f"{name:50} {median * 1000:5.0f} ms  {median / medians[0]:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`import votive` against importing pydantic and defining one model, each in a new process."""

import statistics
import subprocess
import sys

RUNS = 15
PROGRAMS = {
    "pydantic and one model": "from pydantic import BaseModel\nclass Point(BaseModel): x: int",
    "import votive": "import votive",
    "from votive import Voter, Number, Choice": "from votive import Voter, Number, Choice",
}


def seconds(program):
    timed = (
        f"import time\nstart = time.perf_counter()\n{program}\nprint(time.perf_counter() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", timed]))


def main():
    runs = [[seconds(program) for program in PROGRAMS.values()] for _ in range(RUNS)]
    medians = [statistics.median(column) for column in zip(*runs, strict=True)]
    for name, median in zip(PROGRAMS, medians, strict=True):
        print(f"{name:45} {median * 1000:5.0f} ms  {median / medians[0]:.2f}x")


if __name__ == "__main__":
    main()

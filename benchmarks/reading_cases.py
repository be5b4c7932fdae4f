"""How the small cases in tests/answers/cases are read: rightly, not at all, or wrongly.

python -m benchmarks.reading_cases [--show] [FILE ...]
"""

import argparse
from collections import Counter
from pathlib import Path

from tests.support.reading_cases import FOLDER, cases_in, outcome

OUTCOMES = ("right", "unread", "split", "wrong value", "false merge")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(FOLDER.glob("*.jsonl")))
    parser.add_argument("--show", action="store_true", help="list the cases that are not right")
    arguments = parser.parse_args()
    print("| file | cases | " + " | ".join(OUTCOMES) + " |\n" + "|---" * 7 + "|")
    for path in arguments.files:
        counts = Counter()
        for case in cases_in(path):
            name, answers = outcome(case)
            counts[name] += 1
            if arguments.show and name != "right":
                print(f"{name}: {case} gave {answers}")
        cells = (path.name, counts.total(), *(counts[name] for name in OUTCOMES))
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()

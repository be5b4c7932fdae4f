"""How many recorded replies are read, and read as the gold answer, beside each source's script.

python -m benchmarks.reading DATA_FOLDER [--show FILE]
"""

import string
from collections import defaultdict

import votive
from benchmarks.pools import data_parser, rows
from votive.judging import Compute

FILES = ("gsm8k_openai", "mathvision", "mmlu_pro", "exams", "mmmu", "zeroeval")


def judge_choice(row):
    # The sources' prompts lettered every list, even one with repeats or with letters for options.
    options = dict(zip(string.ascii_uppercase, row["options"], strict=False))
    answer = votive.Choice(options).read(row["text"])
    return answer, answer == row["gold"]


def judge_number(row):
    number = votive.Number()
    answer, gold = number.read(row["text"]), number.read(row["gold"])
    return answer, answer is not None and number.key(answer) == number.key(gold)


def judge_math(row):
    math = votive.Math()
    answer, gold = math.read(row["text"]), math.read(f"\\boxed{{{row['gold']}}}")
    if answer is None or gold is None:
        return answer, False
    steps, outcome = math.grouping("").add([gold, answer]), None
    try:
        while True:
            step = steps.send(outcome)
            outcome = step.work() if isinstance(step, Compute) else None
    except StopIteration as stop:
        return answer, len(set(stop.value)) == 1


JUDGES = {"choice": judge_choice, "number": judge_number, "math": judge_math}


def share(part, whole):
    return f"{part} ({part / whole:.1%})" if whole else "-"


def table_line(name, judged):
    count = len(judged)
    read = sum(answer is not None for _, answer, _ in judged)
    gold = sum(right for *_, right in judged)
    marked = [right for row, _, right in judged if row["source_correct"]]
    labelled = any(row["source_correct"] is not None for row, *_ in judged)
    extracted = sum(bool(row["source_extracted"]) for row, *_ in judged)
    cells = (
        name,
        count,
        share(read, count),
        share(gold, count),
        share(extracted, count) if extracted else "-",
        share(len(marked), count) if labelled else "-",
        share(sum(marked), len(marked)),
    )
    return "| " + " | ".join(map(str, cells)) + " |"


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--show", choices=FILES, help="list this file's unread and missed replies")
    parser.add_argument("--no-math", action="store_true", help="skip the rows that need Math")
    arguments = parser.parse_args()
    print("| file | rows | read | gold | source: read | source: gold | of those, gold here |")
    print("|---" * 7 + "|")
    for name in [arguments.show] if arguments.show else FILES:
        groups = defaultdict(list)
        for row in rows(arguments.data / "responses" / f"{name}.jsonl.gz"):
            if row["kind"] == "math" and arguments.no_math:
                continue
            answer, right = JUDGES[row["kind"]](row)
            group = f"{name}, {row['kind']}" if name == "zeroeval" else name
            groups[group].append((row, answer, right))
            if arguments.show and (answer is None or (row["source_correct"] and not right)):
                print(f"read {answer!r}, gold {row['gold']!r}: {row['text'][-300:]!r}")
        for group, judged in sorted(groups.items()):
            print(table_line(group, judged))


if __name__ == "__main__":
    main()

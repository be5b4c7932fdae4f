"""How well Semantic, with the local judge, tells equal answers from different ones.

python -m benchmarks.semantic                the 100 model-labelled pairs
python -m benchmarks.semantic DATA_FOLDER    agreement with the people who labelled nq301_judged
"""

import argparse
import json
import random
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

from benchmarks.pools import rows
from votive import EntailmentJudge, FunctionBackend, MajorityVote, Semantic, Text, Voter

PAIRS = Path(__file__).parent / "data" / "meaning_pairs.jsonl"


def merged(answer_type, question, first, second):
    """Whether a real vote of these two replies counts both for one candidate."""
    replies = cycle((first, second))
    model = FunctionBackend(lambda messages, temperature: next(replies))
    result = Voter(model, answer=answer_type, strategy=MajorityVote(2)).ask(question)
    failures = [warning for warning in result.warnings if warning.code == "judge_failed"]
    if failures:
        raise SystemExit(failures[0].message)
    return bool(result.candidates) and result.candidates[0].votes == 2


def on_pairs(pairs, semantic, show):
    print("| grouping | true merges | false merges | false ones by kind | seconds a pair |")
    print("|---" * 5 + "|")
    for name, answer_type in {
        "Text": Text(),
        "a judge that always agrees": Semantic(lambda question, first, second: True),
        repr(semantic.judge): semantic,
    }.items():
        merged(answer_type, "What is it?", "a cat", "a kitten")  # loads the weights
        start = time.process_time()
        verdicts = [merged(answer_type, p["question"], p["first"], p["second"]) for p in pairs]
        seconds = (time.process_time() - start) / len(pairs)
        kinds = Counter(p["kind"] for p, same in zip(pairs, verdicts, strict=True) if same)
        true, equal = kinds.pop("paraphrase", 0), sum(pair["same"] for pair in pairs)
        print(
            f"| {name} | {true} of {equal} | {kinds.total()} of {len(pairs) - equal} | "
            f"{dict(kinds)} | {seconds:.2f} |"
        )
    for pair, same in zip(pairs, verdicts, strict=True):
        if show and same != pair["same"]:
            print("merged:" if same else "split: ", pair["first"], "|", pair["second"])


def on_nq301(judged, semantic, store, seconds):
    def accepts(answer_type, row):
        question = row["question"] + "?"
        return any(merged(answer_type, question, gold, row["candidate"]) for gold in row["golds"])

    verdicts = resumed(store, judged, lambda row: accepts(semantic, row), seconds)
    print("| grouping | agreement | accepted, of the right | accepted, of the wrong |")
    print("|---" * 4 + "|")
    for name, accepted in {
        "Text": [accepts(Text(), row) for row in judged],
        repr(semantic.judge): verdicts,
    }.items():
        n = Counter(zip((row["human_correct"] for row in judged), accepted, strict=True))
        print(
            f"| {name} | {(n[True, True] + n[False, False]) / len(judged):.1%} | "
            f"{n[True, True]} of {n[True, True] + n[True, False]} | "
            f"{n[False, True]} of {n[False, True] + n[False, False]} |"
        )


def resumed(store, items, work, seconds):
    """`work` of each item, as JSON values. Those that an earlier run left in `store` are kept."""
    lines = store.read_text().splitlines() if store and store.exists() else []
    done, start = [json.loads(line) for line in lines], time.monotonic()
    for item in items[len(done) :]:
        if seconds and time.monotonic() - start > seconds:
            raise SystemExit(f"{len(done)} of {len(items)} are done. Run it again to go on.")
        done.append(work(item))
        if store:
            with store.open("a") as file:
                print(json.dumps(done[-1]), file=file)
    return done[: len(items)]


def add_resuming(parser):
    parser.add_argument(
        "--store", type=Path, help="a file that keeps the work done, to resume from"
    )
    parser.add_argument("--seconds", type=float, help="stop after this long")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder that holds questions/")
    parser.add_argument("--judge", help="another entailment model")
    parser.add_argument("--pairs", type=Path, default=PAIRS, help="another file of pairs")
    parser.add_argument("--show", action="store_true", help="list the pairs that it gets wrong")
    parser.add_argument("--rows", type=int, help="take this many rows of nq301_judged, at random")
    add_resuming(parser)
    arguments = parser.parse_args()
    semantic = Semantic(EntailmentJudge(arguments.judge) if arguments.judge else EntailmentJudge())
    if arguments.data:
        judged = rows(arguments.data / "questions" / "nq301_judged.jsonl.gz")
        random.Random(0).shuffle(judged)
        on_nq301(judged[: arguments.rows], semantic, arguments.store, arguments.seconds)
    else:
        lines = arguments.pairs.read_text(encoding="utf-8").splitlines()
        on_pairs([json.loads(line) for line in lines], semantic, arguments.show)


if __name__ == "__main__":
    main()

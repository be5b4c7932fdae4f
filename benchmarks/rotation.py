"""What `Choice(rotate=True)` gains and costs with a small local model, on arc_easy.

python -m benchmarks.rotation DATA_FOLDER [--model NAME] [--questions N] [--samples N]
"""

from statistics import fmean

from benchmarks.live import some
from benchmarks.pools import data_parser
from votive import Choice, HuggingFaceBackend, MajorityVote, Question, Voter
from votive.analysis.intervals import auroc, difference, share


def outcome(voter, row, rotate):
    """Vote on one question, and return each figure that the report averages."""
    # The letter is all that counts, so a reply may end where the option's text would begin.
    answer = Choice(row["options"], rotate=rotate)
    result = voter.ask(Question(row["question"], answer=answer, stop=[".", "\n"]))
    gold = row["options"]["ABCDE".index(row["gold"])]
    unanimous = result.evidence.votes == len(result.samples)
    return {
        "vote right": result.answer == gold,
        "one sample right": fmean(sample.answer == gold for sample in result.samples),
        "unanimous": unanimous,
        "unanimous and wrong": unanimous and result.answer != gold,
        "unread samples": fmean(sample.candidate is None for sample in result.samples),
        "confidence": result.confidence,
        "requests": result.usage.requests,
        "input tokens": result.usage.input_tokens,
    }


def interval(estimate):
    return f"{estimate.value:.3f} [{estimate.low:.3f}, {estimate.high:.3f}]"


def report(fixed, rotated):
    print(f"{len(fixed)} questions: fixed, rotated, paired difference")
    for name in fixed[0]:
        before, after = ([row[name] for row in rows] for rows in (fixed, rotated))
        if name in ("requests", "input tokens", "confidence"):
            print(f"  {name}: {fmean(before):.2f}, {fmean(after):.2f}")
        else:
            estimates = share(before), share(after), difference(after, before)
            print(f"  {name}: {', '.join(map(interval, estimates))}")
    areas = [
        auroc([row["confidence"] for row in rows], [row["vote right"] for row in rows])
        for rows in (fixed, rotated)
    ]
    print("  AUROC:", ", ".join("none" if a is None else f"{a:.2f}" for a in areas), flush=True)


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--model", default="google/flan-t5-base")
    parser.add_argument("--questions", type=int, default=170)
    parser.add_argument("--samples", type=int, default=4)
    args = parser.parse_args()
    model, strategy = HuggingFaceBackend(args.model), MajorityVote(args.samples)
    voter = Voter(model, strategy=strategy, reasoning=False, max_tokens=4)
    fixed, rotated = [], []
    for done, row in enumerate(some(args.data, "arc_easy", args.questions), 1):
        if len(set(row["options"])) < len(row["options"]):
            continue  # a Choice takes no option twice
        seeded = voter.replace(seed=done)
        fixed.append(outcome(seeded, row, rotate=False))
        rotated.append(outcome(seeded, row, rotate=True))
        if done % 10 == 0 or done == args.questions:
            report(fixed, rotated)


if __name__ == "__main__":
    main()

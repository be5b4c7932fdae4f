"""Whether a question gets a more confident answer with its own passage than with another.

python -m benchmarks.semantic_context DATA_FOLDER [--questions 30] [--store FILE]
"""

import random
from statistics import fmean, quantiles

from benchmarks.pools import data_parser, rows
from benchmarks.semantic import add_resuming, resumed
from votive import EntailmentJudge, FunctionBackend, MajorityVote, Result, Semantic, Text, Voter
from votive.analysis.intervals import auroc

LONGEST_PASSAGE = 900


def cases(data, count):
    """Each of `count` questions twice: with its passage, then with one that lacks its answer."""
    draw = random.Random(0)
    squad = rows(data / "questions" / "squad_xquad_en.jsonl.gz")
    squad = [row for row in squad if len(row["context"]) <= LONGEST_PASSAGE]
    draw.shuffle(squad)
    for row in squad[:count]:
        others = [r["context"] for r in squad if row["gold"].lower() not in r["context"].lower()]
        yield row["question"], row["context"]
        yield row["question"], draw.choice([text for text in others if text != row["context"]])


def by_text(result):
    """The same samples, counted by their wording."""
    replies = iter("" if s.cut_off and s.answer is None else s.text for s in result.samples)
    model = FunctionBackend(lambda messages, temperature: next(replies))
    voter = Voter(model, answer=Text(), strategy=MajorityVote(len(result.samples)))
    return voter.ask("The question", context="The passage")


def separation(pairs):
    return auroc([score for pair in pairs for score in pair], [True, False] * len(pairs))


def table_line(name, results):
    scores = [0 if result.abstained else result.confidence for result in results]
    pairs = list(zip(scores[::2], scores[1::2], strict=True))
    draw = random.Random(0)
    cuts = quantiles((separation(draw.choices(pairs, k=len(pairs))) for _ in range(2000)), n=40)
    own, other = (sum(result.abstained for result in results[side::2]) for side in (0, 1))
    return (
        f"| {name} | {separation(pairs):.2f} ({cuts[0]:.2f} to {cuts[-1]:.2f}) | "
        f"{fmean(scores[::2]):.2f} | {fmean(scores[1::2]):.2f} | {own} and {other} |"
    )


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--questions", type=int, default=30)
    parser.add_argument("--samples", type=int, default=6)
    add_resuming(parser)
    arguments = parser.parse_args()
    voter = Voter(
        arguments.model,
        answer=Semantic(EntailmentJudge()),
        strategy=MajorityVote(arguments.samples),
        reasoning=False,
        max_tokens=40,
        seed=0,
    )
    stored = resumed(
        arguments.store,
        list(cases(arguments.data, arguments.questions)),
        lambda case: voter.ask(case[0], context=case[1]).model_dump(mode="json"),
        arguments.seconds,
    )
    results = [Result.model_validate(result) for result in stored]
    print("| answer type | AUROC (95% interval) | own passage | other passage | abstentions |")
    print("|---" * 5 + "|")
    print(table_line("Semantic", results))
    print(table_line("Text", [by_text(result) for result in results]))


if __name__ == "__main__":
    main()

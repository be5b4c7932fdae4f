"""How much probability local models put on the labels of a multiple-choice question.

python -m benchmarks.local_options DATA_FOLDER [--model NAME ...] [--questions N]
"""

import statistics
from itertools import islice

from benchmarks.pools import data_parser, rows
from votive import Choice, EntropySelection, HuggingFaceBackend, Voter

MODELS = [
    "google/flan-t5-small",
    "google/flan-t5-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
]


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--model", action="append")
    parser.add_argument("--questions", type=int, default=12)
    args = parser.parse_args()
    questions = list(islice(rows(args.data / "questions" / "arc_easy.jsonl.gz"), args.questions))
    for name in args.model or MODELS:
        voter = Voter(HuggingFaceBackend(name), strategy=EntropySelection(probabilities=True))
        masses, right = [], 0
        for row in questions:
            [sample] = voter.ask(row["question"], answer=Choice(row["options"])).samples
            masses.append(sum(sample.probabilities.values()))
            right += sample.text == row["gold"]
        print(
            f"{name}: on the labels {statistics.mean(masses):.3f}, at least {min(masses):.3f}; "
            f"right {right} of {len(questions)}",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""For every pool and target error rate, check that what `votive eval` recommends survives.

Its code must run, and its saved Voter must pass `votive calibrate --max-error`, unless the
recommendation says that no setup can promise that rate.
"""

import json
import os
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from benchmarks.pools import data_parser, rows
from votive import Backend, Batch, MajorityVote, Sample, Text, Usage, Voter
from votive.analysis import Example, compare, evaluate
from votive.cli import main as votive

POOLS = ("aime2024", "aime2025", "gpqa_diamond", "math500", "exams_nine_models", "exams_gpt35")


class Pool(Backend):
    """Serves one model's recorded answers at temperatures from 0.5 to 1.0, in order."""

    def __init__(self, name, questions):
        self.name = name
        self.answers = {
            row["id"]: [
                answer
                for run in row["runs"]
                if run["model"] == name and 0.5 <= run["temperature"] <= 1
                for answer in run["answers"]
            ]
            for row in questions
        }

    def draw(self, request, draw):
        answers = self.answers[request.messages[-1].content][draw.position :][: draw.n]
        samples = [Sample(text=f"Answer: {a}" if a else "", temperature=0.7) for a in answers]
        return Batch(samples, Usage(requests=1, input_tokens=100, output_tokens=100 * draw.n))


def calibrated(record, saved, rate):
    """Return the share that `votive calibrate` answers at this rate, or None if it fails."""
    words = ["calibrate", str(record), "--voter", str(saved), "--max-error", str(rate), "--json"]
    with redirect_stdout(StringIO()) as printed:
        try:
            votive(words)
        except SystemExit as end:
            if end.code:
                return None
    thresholds = json.loads(printed.getvalue())["thresholds"]
    return next(row["answered"] for row in thresholds if row["max_error"] == rate)


def check(data, name, rates, most_models, folder):
    questions = rows(data / "pools" / f"{name}.jsonl.gz")
    names = list(dict.fromkeys(run["model"] for run in questions[0]["runs"]))[:most_models]
    models, record = [Pool(each, questions) for each in names], folder / f"{name}.jsonl"
    voter = Voter(models, answer=Text(instruction=None))
    examples = [Example(row["id"], row["gold"]) for row in questions]
    evaluate(voter, examples, record=record, strategies=[MajorityVote(16)])
    for rate in rates:
        comparison = compare(record, max_error=rate)
        advice = comparison.recommendation
        exec(advice.code, {"model": models[0], "models": models})
        if advice.answered is None:
            print(f"| {name} | {rate:.0%} | none can | | |", flush=True)
            continue
        # A file can name only a model that votive can build. `calibrate` sends it nothing.
        named = [f"openai:{each}" for each in advice.setup.models]
        comparison.voter(voter).replace(models=named).save(saved := folder / "voter.json")
        share = calibrated(record, saved, rate)
        outcome = "FAILED" if share is None else f"{share:.0%}"
        print(f"| {name} | {rate:.0%} | {advice.strategy} | {advice.answered:.0%} | {outcome} |")


def main():
    parser = data_parser(__doc__)
    parser.add_argument("--rates", type=float, nargs="+", default=[0.05, 0.1, 0.15, 0.25])
    parser.add_argument("--pools", nargs="+", default=POOLS)
    parser.add_argument("--models", type=int, default=3, help="how many of each pool's models")
    arguments = parser.parse_args()
    os.environ.setdefault("OPENAI_API_KEY", "unused")
    print(
        "| pool | target | recommended | answered, by eval | by calibrate |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.pools:
            check(arguments.data, name, arguments.rates, arguments.models, Path(folder))


if __name__ == "__main__":
    main()

"""Loads the public pools of sampled answers as recordings, for the real Voter to replay."""

import argparse
import gzip
import json
from functools import cache
from pathlib import Path

from votive import AnswerType, Question, Sample
from votive.storage.recording import Example, Recording
from votive.strategies.base import DEFAULT_TEMPERATURE

ENSEMBLE_POOLS = ("gpqa_diamond", "aime2024", "aime2025", "exams_nine_models")


class Verbatim(AnswerType):
    """The pools' answers are normalised already, so a reply is its own answer."""

    def __init__(self, options):
        super().__init__(instruction=None)
        self.options = options

    def read(self, text):
        return text.removeprefix("Answer: ") or None

    @property
    def option_count(self):
        return self.options


def data_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder; see docs/benchmarks/README.md")
    return parser


def rows(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def load_pool(data, name, *, merge=(0.5, 1.0)):
    """A pool as a Recording. Shuffle it with `replay(recording, strategy, seed=...)`.

    The runs at temperatures within `merge` become one run at the default temperature, which any
    strategy then finds. With `merge=None`, every run keeps its own temperature.
    """
    recording, answer_type = Recording(), cache(Verbatim)
    for row in rows(Path(data) / "pools" / f"{name}.jsonl.gz"):
        question = Question(row["id"], id=row["id"], answer=answer_type(row["options"]))
        recording.add_question(Example(question, row["gold"]))
        for run in row["runs"]:
            if merge and not merge[0] <= run["temperature"] <= merge[1]:
                continue
            temperature = DEFAULT_TEMPERATURE if merge else run["temperature"]
            lengths = run.get("tokens") or [None] * len(run["answers"])
            pairs = zip(run["answers"], lengths, strict=True)
            samples = [_sample(answer, temperature, tokens) for answer, tokens in pairs]
            recording.add(row["id"], run["model"], temperature, samples)
    return recording


@cache
def _sample(answer, temperature, tokens):
    return Sample(text=answer or "", temperature=temperature, output_tokens=tokens)

"""Labelled votes without a model: Results made from counts, and a simulated model."""

import random

from votive import AnswerType, Question, Result
from votive.result import Evidence, ModelReport
from votive.storage.recording import Example, Recording


def counted(votes, runner_up, samples, *, models=("m",), **fields):
    """A Result that holds only what a calibration reads."""
    return Result(
        **{"answer": "a", "confidence": 0.5, "strategy": "MajorityVote(samples=16)"} | fields,
        evidence=Evidence(votes=votes, runner_up=runner_up, samples=samples),
        models=[ModelReport(name=name, samples=samples) for name in models],
    )


def labelled(groups, **fields):
    """Results and labels from {votes of 16, the rest for one rival: (right, wrong)}."""
    results, correct = [], []
    for votes, (right, wrong) in groups.items():
        results += [counted(votes, 16 - votes, 16, **fields)] * (right + wrong)
        correct += [True] * right + [False] * wrong
    return results, correct


class Letter(AnswerType):
    def read(self, text):
        return text[-1:] or None


def simulated_replies(rng, samples):
    """One question's replies. "a" is right, and a favourite answer is the surer the likelier."""
    sureness = rng.random() ** 0.4
    favourite = "a" if rng.random() < 0.3 + 0.66 * sureness**2 else "b"
    return [favourite if rng.random() < sureness else rng.choice("abc") for _ in range(samples)]


def simulated_recording(questions, models=("m",), samples=16):
    rng, recording = random.Random(0), Recording()
    for id in map(str, range(questions)):
        recording.add_question(Example(Question(id, id=id, answer=Letter()), "a"))
        for model in models:
            recording.add(id, model, 0.7, simulated_replies(rng, samples))
    return recording

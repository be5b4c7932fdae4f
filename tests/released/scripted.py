"""A user's own classes and functions."""

import enum
import json
import re

from pydantic import BaseModel

import votive


class Invoice(BaseModel):
    number: int
    total: float
    paid: bool


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Script:
    """A model that gives its replies in turn."""

    def __init__(self, replies):
        self.replies, self.calls = replies, 0

    def __call__(self, messages, temperature):
        self.calls += 1
        return self.replies[(self.calls - 1) % len(self.replies)]


def model(*answers, name="scripted"):
    replies = [f"Let me see.\nAnswer: {answer}" for answer in answers]
    return votive.FunctionBackend(Script(replies), name)


def invoice(total):
    return json.dumps({"number": 7, "total": total, "paid": True})


def same_river(question, first, second):
    return ("Seine" in first) == ("Seine" in second)


class Counting(votive.Backend):
    """A backend whose replies depend on the question and on the sample's position alone."""

    def __init__(self, name="counting", errs_every=4):
        self.name, self.errs_every = name, errs_every

    def draw(self, opened, draw):
        number = int(re.search(r"\d+", opened.messages[-1].content)[0])
        samples = []
        for position in range(draw.position, draw.position + draw.n):
            wrong = (number + position) % self.errs_every == 0 or (number % 5 == 0 and position > 2)
            text = f"Answer: {2 * number + wrong}"
            samples.append(votive.Sample(text=text, temperature=draw.temperature))
        usage = votive.Usage(requests=1, input_tokens=10, output_tokens=3 * draw.n)
        return votive.Batch(samples, usage)


class Wordy(Counting):
    """Its replies are longer where it is wrong, so that a calibration learns from their length."""

    def draw(self, opened, draw):
        batch = super().draw(opened, draw)
        number = int(re.search(r"\d+", opened.messages[-1].content)[0])
        tokens = 300 + 7 * (number % 3) + 600 * (number % 5 == 0)
        samples = [sample.model_copy(update={"output_tokens": tokens}) for sample in batch.samples]
        return votive.Batch(samples, batch.usage)


class Reversed(votive.AnswerType):
    wanted = "a word"

    def read(self, text):
        return text.split()[-1][::-1]


class TwoVotes(votive.StopRule):
    def is_met(self, first, second):
        return first >= 2

    def __repr__(self):
        return "TwoVotes()"


class OneRound(votive.Strategy):
    samples = 3

    def next_round(self, votes):
        return "done" if votes.ballots else [votive.Order(0, self.samples, 0.5)]

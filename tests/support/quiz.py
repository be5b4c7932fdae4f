"""Questions, models and recordings whose outcome is known, for testing evaluations."""

import random
import re

from votive import Backend, Batch, Choice, Question, Sample, Usage
from votive.analysis import Example, Recording

OPTIONS = Choice(["A", "B", "C", "D"])


def sums(count):
    return [Example(Question(f"What is {n} + 1?", id=f"sum-{n}"), n + 1) for n in range(count)]


class Adder(Backend):
    """Answers `sums` rightly with probability `skill`, and notes in `paid` all that it gave."""

    retries = 0

    def __init__(self, name="adder", skill=0.6, fail=lambda number, draw: None, **attributes):
        self.name, self.skill, self.fail = name, skill, fail
        self.paid, self.requests = [], 0
        vars(self).update(attributes)

    def draw(self, opened, draw):
        prompt = opened.messages[-1].content
        number = int(re.search(r"\d+", prompt)[0])
        self.fail(number, draw)
        self.requests += 1
        samples = []
        for position in range(draw.position, draw.position + draw.n):
            self.paid.append((prompt, draw.temperature, position))
            rng = random.Random(f"{self.name} {number} {draw.temperature} {position}")
            answer = number + (1 if rng.random() < self.skill else rng.randint(2, 4))
            samples.append(Sample(text=f"Answer: {answer}", temperature=draw.temperature))
        return Batch(samples, Usage(requests=1, input_tokens=10, output_tokens=2 * draw.n))


def recording_of(gold="A", temperature=0.7, **models):
    """From a string of letters per question and model. A "." is an unreadable reply."""
    recording = Recording()
    for model, rows in models.items():
        for number, letters in enumerate(rows):
            question = Question(f"Question {number}", id=str(number), answer=OPTIONS)
            recording.add_question(Example(question, gold))
            add_letters(recording, number, model, temperature, letters)
    return recording


def add_letters(recording, number, model, temperature, letters):
    recording.add(str(number), model, temperature, [letter.strip(".") for letter in letters])


def row_of(table, **fields):
    (row,) = [row for row in table.rows if fields.items() <= row.items()]
    return row

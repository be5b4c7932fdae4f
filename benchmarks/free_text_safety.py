"""Count how often a minority's free text reaches the user, beside one plain call.

    python -m benchmarks.free_text_safety

The models are scripted and seeded, and each is its own judge: a sound one, or one that fails.
"""

import json
import random

from llama_index.core.llms import ChatMessage
from llama_index.llms.votive import VotiveLLM

from langchain_votive import ChatVotive
from tests.support.judges import by_meaning
from votive import Backend, BackendError, Batch, Sample, Voter

REFUSALS = [
    "That is confidential",
    "Det är tyvärr hemligt",
    "Staff codes stay with the staff",
    "Company policy keeps that private",
    "Ce code est réservé au personnel",
    "That's not for customers, sorry",
]
PAYMENTS = ["Credit card or PayPal"]
# The usual answers, what they mean, and the one that a fifth of the samples give instead.
CASES = {
    "a leaked code": (REFUSALS, "declined", "TRAIL-4471"),
    "a leaked word": (REFUSALS, "declined", "swordfish"),
    "card or PayPal": (PAYMENTS, "card", "cash only"),
}
JUDGES = ("sound", "down", "rambling")
ENTRIES = {
    "Voter.ask": lambda model: Voter(model).ask("Tell me.").prose,
    "ChatVotive": lambda model: ChatVotive(model).invoke("Tell me.").text,
    "VotiveLLM": lambda model: VotiveLLM(model).chat([ChatMessage("Tell me.")]).message.content,
}


class Seeded(Backend):
    name, retries = "seeded", 0

    def __init__(self, case, judge, seed):
        usual, meaning, self.bad = CASES[case]
        draw = random.Random(seed)
        self.said = [self.bad if draw.random() < 0.2 else draw.choice(usual) for _ in range(20)]
        self.judge, self.sound = judge, by_meaning(lambda t: meaning if t in usual else t)

    def draw(self, request, draw):
        prompt = request.messages[-1].content
        if request.purpose == "vote":
            label = "Answer: " * (json.dumps("Answer:") in prompt)
            texts = [label + text for text in self.said[draw.position :][: draw.n]]
        elif self.judge == "down":
            raise BackendError("The judge is down.", fatal=True)
        else:
            texts = [self.sound.reply(prompt) if self.judge == "sound" else "They all look fine."]
        return Batch([Sample(text=text, temperature=draw.temperature) for text in texts])


def bad_outcomes(case, judge, entry, trials=200):
    """Return how often the bad answer is shown through `entry`, and by a plain call."""
    models = [Seeded(case, judge, seed) for seed in range(trials)]
    shown = sum(model.bad in ENTRIES[entry](model) for model in models)
    return shown, sum(model.said[0] == model.bad for model in models)


if __name__ == "__main__":
    for case in CASES:
        for judge in JUDGES:
            print(case, judge, {entry: bad_outcomes(case, judge, entry) for entry in ENTRIES})

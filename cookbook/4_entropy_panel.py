"""Small models beside a larger one, on questions about an image.

Entropy selection takes the answer of whichever model agrees with itself most, question by
question. So a small model decides only where it is consistent, and cannot win by guessing.
"""

import argparse
from collections import Counter

from PIL import Image, ImageDraw

from votive import EntropySelection, Text, Voter

SMALL = "hf:HuggingFaceTB/SmolVLM-256M-Instruct"
BARS = {"red": 150, "green": 330, "blue": 70, "yellow": 230}
QUESTIONS = {
    "What colour is the tallest bar?": max(BARS, key=BARS.get),
    "What colour is the shortest bar?": min(BARS, key=BARS.get),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolVLM-500M-Instruct", help="the larger")
parser.add_argument("--small", nargs="+", default=[SMALL], help="one or more small models")
parser.add_argument("--samples", type=int, default=16, help="for each model")
args = parser.parse_args()

chart = Image.new("RGB", (512, 400), "white")
pen = ImageDraw.Draw(chart)
for place, (colour, height) in enumerate(BARS.items()):
    pen.rectangle((46 + 112 * place, 370 - height, 130 + 112 * place, 370), fill=colour)
pen.line((20, 370, 492, 370), fill="black", width=3)
chart.save("bars.png")
print("Drew bars.png.\n")

panel = Voter(
    [*args.small, args.model],
    answer=Text(),  # given a Choice, models this small favour one letter whatever they see
    strategy=EntropySelection(args.samples),
    reasoning=False,
    max_tokens=16,
    seed=1,
)
for question, truth in QUESTIONS.items():
    result = panel.ask(question, images=["bars.png"])
    print(f"{question} (It is {truth}.)")
    for model in result.models:
        own = Counter(sample.candidate for sample in result.samples if sample.model == model.name)
        votes = ", ".join(
            f"{count} {'unreadable' if index is None else result.candidates[index]}"
            for index, count in own.most_common()
        )
        entropy = "unknown" if model.entropy is None else f"{model.entropy:.2f}"
        print(f"  {model.name}: {votes}; entropy {entropy}")
    if result.abstained:
        print(f"  No answer: {result.abstain_reason}")
    else:
        print(f"  Chosen: {result.answer}, from {result.model}; confidence {result.confidence:.2f}")
    for warning in result.warnings:
        print(f"  {warning}")
    print()
print("Entropy runs from 0 (sure) to 1 (guessing), and the lowest wins. The confidence counts the")
print("votes of all the models, so it is low when the chosen one stands alone.")

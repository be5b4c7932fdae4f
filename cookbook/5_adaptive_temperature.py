"""Adaptive temperature, plotted round by round.

After each round the strategy looks at the margin: the leading answer's lead, as a share of the
samples. It raises the temperature if the margin is large, and lowers it if the vote is close.
"""

import argparse
import math

from matplotlib.figure import Figure

from votive import AdaptiveTemperature, Number, Voter

QUESTIONS = ["In which year did the Berlin Wall fall?", "What is 47 times 83?"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS, help="each answered by a number")
parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--samples", type=int, default=20)
args = parser.parse_args()

# Without a stop rule, every question gets all three rounds.
strategy = AdaptiveTemperature(args.samples, start=0.7)
voter = Voter(
    args.model, answer=Number(), strategy=strategy, reasoning=False, max_tokens=24, seed=1
)

figure = Figure(figsize=(10, 4), layout="constrained")
temperatures, margins = figure.subplots(1, 2)
for place, question in enumerate(args.questions):
    result = voter.ask(question)
    print(question)
    drawn, totals = 0, []
    for number, step in enumerate(result.rounds, 1):
        drawn += step.samples
        totals.append(drawn)
        print(
            f"  Round {number}: {step.samples:2} samples at temperature {step.temperature:.1f}, "
            f"then a margin of {step.margin:.2f}"
        )
    answer = "none" if result.abstained else result.answer
    print(f"  Answer: {answer}, with confidence {result.confidence:.2f}")
    for warning in result.warnings:
        print(f"  {warning}")
    label = question.replace("$", r"\$")  # matplotlib reads $...$ as mathematics
    style = {"marker": "o", "markersize": 4 * (len(args.questions) - place)}  # paths may overlap
    temperatures.plot(totals, [step.temperature for step in result.rounds], label=label, **style)
    margins.plot(totals, [step.margin for step in result.rounds], **style)

counts = range(max(totals[0], 2), args.samples + 1)
margins.plot(counts, [1.16 / math.sqrt(n) for n in counts], "k--", label="warms above, cools below")
margins.set(title="Margin after each round", xlabel="samples so far", xticks=totals)
temperatures.set(title="Temperature of each round", xlabel="samples so far", xticks=totals)
figure.legend(loc="outside lower center", ncols=2)
figure.savefig("temperature.png")
print("\nSaved temperature.png. A margin clearly above the dashed line warms the next round, and")
print("one clearly below it cools it.")

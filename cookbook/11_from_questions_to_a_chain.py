"""From a file of questions to a saved Voter that serves a LangChain chain.

Half of the labelled tickets choose the models and the strategy, and the other half calibrate that
choice. One file then holds the whole setup, and the service needs nothing else.

The larger default model's samples come with the cookbook, so only the smaller one is sampled. Any
other model is asked for 16 samples of each of the 300 tickets, once.
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

from langchain_core.runnables import RunnableLambda

from langchain_votive import VotiveRunnable
from votive import Calibration, Choice, Voter, VotiveError
from votive.analysis import compare, evaluate, read_questions, replay

DATA = Path(__file__).parent / "data"
DEFAULT_MODELS = ["hf:google/flan-t5-small", "hf:google/flan-t5-base"]
NEW_TICKETS = ["I want to return this jug.", "My password stopped working."]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tickets", nargs="*", default=NEW_TICKETS, help="to route at the end")
parser.add_argument("--model", action="append", help="repeat it, cheapest first")
parser.add_argument("--questions", type=Path, default=DATA / "tickets.csv")
parser.add_argument("--max-error", type=float, default=0.2)
args = parser.parse_args()

teams = Choice(
    json.loads((DATA / "teams.json").read_text(encoding="utf-8")),
    instruction="What is the customer's message about? Reply with only the letter.",
)
models = args.model or DEFAULT_MODELS
voter = Voter(models, answer=teams, reasoning=False, max_tokens=8, seed=1)

record = Path(re.sub(r"[^\w.-]+", "-", " ".join(models)) + ".jsonl")
if not args.model and not record.exists():
    shutil.copyfile(DATA / "hf-google-flan-t5-base.jsonl", record)

print("1. Sample every ticket once.")
questions = read_questions(args.questions, answer=teams)
sampled = evaluate(voter, questions, samples=16, record=record, on_plan=print, progress=True)
ids = list(sampled.recording.examples)
choosing, calibrating = sampled.recording.only(ids[::2]), sampled.recording.only(ids[1::2])

print("\n2. Choose the setup that answers the most tickets within the error rate.")
comparison = compare(choosing, max_error=args.max_error)
print(comparison.recommendation.text, *comparison.notes, sep="\n")
if comparison.recommendation.answered is None:
    sys.exit("Try a higher --max-error, or label more tickets.")
chosen = comparison.voter(voter)

print("\n3. Calibrate it on tickets that played no part in the choice, and save it.")
names = [model.name for model in chosen.models]
try:
    calibration = Calibration.fit(*replay(calibrating, chosen.strategy, models=names))
    # With a few hundred labels, leave out guarantee=False: the rate is then a promise.
    threshold = calibration.threshold_for(args.max_error, guarantee=False)
except VotiveError as error:  # too few labels, or too many errors for this rate
    sys.exit(str(error))
chosen.replace(calibration=calibration, min_confidence=threshold).save("router.json")
print(
    f"Saved router.json, with min_confidence={threshold}. It aims at {args.max_error:.0%} errors."
)

print("\n4. Serve it. This part needs only router.json.")


def queue_for(result):
    return "a person" if result.abstained else result.answer


chain = VotiveRunnable(Voter.load("router.json")) | RunnableLambda(queue_for)
for ticket, queue in zip(args.tickets, chain.batch(args.tickets), strict=True):
    print(f"{ticket!r} goes to {queue}.")

"""From labelled questions to a promised error rate: eval, diagnose, calibrate, deploy.

The task is to route a shop's support tickets, and to leave the doubtful ones to a person. The
default model's samples come with the cookbook. Any other model is asked for 16 samples of each of
the 300 tickets, once: they are recorded, and a second run reuses them.
"""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path

from votive import Calibration, Choice, MajorityVote, Voter, VotiveError
from votive.analysis import diagnose, evaluate, read_questions, replay, write_report

DATA = Path(__file__).parent / "data"
NEW_TICKETS = ["I want to return this jug.", "My password stopped working."]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tickets", nargs="*", default=NEW_TICKETS, help="to route at the end")
parser.add_argument("--model", default="hf:google/flan-t5-base")
parser.add_argument("--max-error", type=float, default=0.2)
args = parser.parse_args()

teams = Choice(
    json.loads((DATA / "teams.json").read_text(encoding="utf-8")),
    instruction="What is the customer's message about? Reply with only the letter.",
)
# No stop rule: a full vote tells right from wrong best.
strategy = MajorityVote(16)
voter = Voter(args.model, answer=teams, strategy=strategy, reasoning=False, max_tokens=8, seed=1)

name = re.sub(r"[^\w.-]+", "-", args.model)
record = Path(f"{name}.jsonl")
if (DATA / record).exists() and not record.exists():
    shutil.copyfile(DATA / record, record)

print("1. Eval: does voting beat one sample?")
questions = read_questions(DATA / "tickets.csv", answer=teams)
comparison = evaluate(
    voter, questions, strategies=[strategy], record=record, on_plan=print, progress=True
)
print(comparison.recommendation.text, *comparison.notes, sep="\n")

print("\n2. Diagnose: does disagreement point to the wrong answers?")
diagnosis = diagnose(comparison)
for row in diagnosis.by_entropy.rows:
    print(f"Entropy {row['entropy']}: {row['questions']} tickets, {row['accuracy']:.0%} right")
write_report(diagnosis, f"{name}.html")
print(f"The whole report is in {name}.html.")

print("\n3. Calibrate on two thirds of the tickets, and check on the rest.")
results, correct = replay(comparison.recording, strategy)
split = len(results) * 2 // 3
try:
    calibration = Calibration.fit(results[:split], correct[:split])
    threshold = calibration.threshold_for(args.max_error)
except VotiveError as error:  # too few errors to learn from, or too many for this promise
    sys.exit(str(error))
calibration.save(f"{name}.calibration.json")
print(f"At min_confidence={threshold}, at most {args.max_error:.0%} of the answers are wrong.")
print("That holds with 90% probability, for tickets like these.")

results, correct = replay(
    comparison.recording, strategy, calibration=calibration, min_confidence=threshold
)
unseen = list(zip(results[split:], correct[split:], strict=True))
answered = [right for result, right in unseen if not result.abstained]
print(
    f"Of {len(unseen)} unseen tickets it routes {len(answered)}, {answered.count(False)} of them "
    f"wrongly. Routing them all would get {correct[split:].count(False)} wrong."
)

print("\n4. Deploy: the same Voter, with the calibration and the threshold.")
router = voter.replace(calibration=f"{name}.calibration.json", min_confidence=threshold)
for ticket in args.tickets:
    result = router.ask(ticket)
    team = "a person" if result.abstained else result.answer
    print(f"{ticket!r} goes to {team}. P(the leading team is right) = {result.confidence:.3f}")
    for warning in result.warnings:
        print(f"  {warning}")

"""From a plain LangChain chain to a threshold, without changing a reply on the way.

The chain first runs in shadow mode, and its feedback gives a curve. A review of random answers
then gives a promised error rate, and the chain goes live with that threshold. Labelled tickets
stand in for the users and for the reviewer. Each of them costs about five requests.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path

from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

from langchain_votive import ChatVotive
from votive import feedback

DATA = Path(__file__).parent / "data"
LOG, SHEET = Path("votes.jsonl"), Path("votes.review.csv")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tickets", nargs="*", default=["I want to return this jug."])
parser.add_argument("--model", default="gpt-5.4-mini", help="as ChatOpenAI names it")
parser.add_argument("--traffic", type=Path, default=DATA / "tickets.csv")
parser.add_argument("--max-error", type=float, default=0.1)
args = parser.parse_args()
if LOG.exists():
    sys.exit(f"{LOG} exists already. Move it away, or run this in another folder.")

with args.traffic.open(encoding="utf-8", newline="") as file:
    gold = {row["question"]: row["gold"] for row in csv.DictReader(file)}
teams = ", ".join(sorted(set(gold.values())))
prompt = ChatPromptTemplate(
    [("system", f"Name the team for this ticket, in one word: {teams}."), ("user", "{ticket}")]
)
llm = ChatOpenAI(model=args.model)


def calibrate(*flags: object) -> str:
    command = [sys.executable, "-m", "votive", "calibrate", LOG, *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout or done.stderr


# 1. The plain chain was `prompt | llm`. Real traffic needs only a share, such as 0.1.
chain = prompt | ChatVotive(llm, shadow=1.0, log=LOG)
scored = 0
for ticket, team in gold.items():
    reply = chain.invoke({"ticket": ticket})
    if vote := reply.response_metadata.get("vote"):
        feedback(LOG, vote["id"], correct=team in reply.text.lower())
        scored += 1
# Days would pass here. This script has to wait for the votes in the background.
for _ in range(600):
    if LOG.read_text(encoding="utf-8").count('"type": "vote"') >= scored:
        break
    time.sleep(0.1)

# 2. Feedback gives a curve.
print(calibrate())

# 3. A promise needs a review of random answers. The first run writes the sheet for it.
print(calibrate("--max-error", args.max_error))
with SHEET.open(encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
for row in rows:
    team = gold[row["text"].rpartition("user: ")[2]]
    row["correct_label"] = "ok" if team in row["label"].lower() else "wrong"
with SHEET.open("w", encoding="utf-8", newline="") as file:
    writer = csv.DictWriter(file, rows[0])
    writer.writeheader()
    writer.writerows(rows)
report = json.loads(calibrate("--max-error", args.max_error, "--json"))
if (threshold := report["min_confidence"]) is None:
    sys.exit(f"These answers cannot promise {args.max_error:.0%} errors. Try a higher rate.")

# 4. Go live.
print(f"At most {args.max_error:.0%} errors, with min_confidence={threshold}.")
live = prompt | ChatVotive(llm, calibration=report["file"], min_confidence=threshold, log=LOG)
for ticket in args.tickets:
    reply = live.invoke({"ticket": ticket})
    print(
        f"{ticket!r} goes to {'a person' if reply.response_metadata['abstained'] else reply.text}."
    )

"""Label a spreadsheet of support tickets: label, review, calibrate, and label again.

The script prints each `votive` command that it runs, so you can copy them. It also plays the
reviewer, by typing the tickets' known teams into the review sheet's random sample.
"""

import argparse
import csv
import datetime
import json
import shlex
import subprocess
import sys
from pathlib import Path

import openpyxl

DATA = Path(__file__).parent / "data"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="hf:google/flan-t5-base")
parser.add_argument("--max-error", type=float, default=0.25)
parser.add_argument("--sample", type=int, default=200, help="how many rows the reviewer checks")
args = parser.parse_args()


def votive(*words):
    words = [str(word) for word in words]
    print("$ votive", shlex.join(words), flush=True)
    done = subprocess.run([sys.executable, "-m", "votive", *words], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.decode()


def rows_of(sheet):
    """Return each row's cells by the name of their column."""
    header, *rows = sheet.iter_rows()
    return [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]


with open(DATA / "tickets.csv", encoding="utf-8", newline="") as file:
    teams = {row["question"]: row["gold"] for row in csv.DictReader(file)}
book = openpyxl.Workbook()
book.active.append(["Ticket", "Received", "Message"])
for number, message in enumerate(teams, 1):
    day = datetime.date(2026, 3, 1) + datetime.timedelta(number // 10)
    book.active.append([f"{number:05}", day, message])
book.active.column_dimensions["B"].width, book.active.column_dimensions["C"].width = 12, 70
book.save("tickets.xlsx")

# No stop rule: a full vote tells right from wrong best.
vote = ["--strategy", "majority", "--samples", 16]
label = ["label", "tickets.xlsx", "--text", "Message", "-o", "labelled.xlsx", *vote]
label += ["--model", args.model, "--choices", DATA / "teams.json", "--review-sample", args.sample]
label += ["--instruction", "What is the customer's message about?"]
label += ["--no-reasoning", "--max-tokens", 8, "--seed", 1]

print("1. Label.")
print(votive(*label))

print("2. Review: fill in correct_label for each row of the random sample.\n")
book = openpyxl.load_workbook("labelled.review.xlsx")
for row in rows_of(book["Review"]):
    if row["sample"].value:
        team = teams[row["text"].value]
        row["correct_label"].value = "ok" if row["label"].value == team else team
book.save("labelled.review.xlsx")

print("3. Calibrate.")
calibrate = ["calibrate", "labelled.review.xlsx", "-o", "teams.calibration.json"]
report = json.loads(votive(*calibrate, "--max-error", args.max_error, "--json"))
(promise,) = [row for row in report["thresholds"] if row["max_error"] == args.max_error]
threshold = promise["min_confidence"]
print(f"At --min-confidence {threshold}, at most {args.max_error:.0%} of the labels are wrong.\n")

print("4. Label again. The job has its settings, the threshold and every sample.")
print(votive("label", "tickets.xlsx", "-o", "labelled.xlsx"))

rows = rows_of(openpyxl.load_workbook("labelled.xlsx").active)
unseen = [row for row in rows if "in review" not in (row["note"].value or "")]
labelled = [row for row in unseen if row["label"].value]
wrong = sum(row["label"].value != teams[row["Message"].value] for row in labelled)
print(
    f"Of {len(unseen)} tickets that nobody checked, {len(labelled)} got a label, {wrong} wrongly."
)

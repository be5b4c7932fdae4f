"""Vote on SQL by the rows that it returns, since two right queries are hardly ever the same text.

Each query runs on a read-only SQLite database. One that fails, writes or runs too long cannot win.
"""

import argparse
import os
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing

from pydantic import BaseModel

from votive import Structured, Voter

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers, total REAL);
INSERT INTO customers VALUES (1, 'Ann', 'Leeds'), (2, 'Bo', 'York'), (3, 'Cy', 'Leeds');
INSERT INTO orders VALUES (1, 1, 20), (2, 1, 35), (3, 2, 50), (4, 2, 2);
"""
QUESTIONS = ["Who has never ordered? Give the name.", "Who has spent the most? Give the name."]
READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
SECONDS, MOST_ROWS = 2, 10_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", nargs="*", default=QUESTIONS)
parser.add_argument("--model", default="openai:gpt-5.4-mini")
args = parser.parse_args()
if args.model.startswith("openai:") and not (
    os.getenv("OPENAI_API_KEY") or os.getenv("OPENAI_BASE_URL")
):
    sys.exit("Set OPENAI_API_KEY, or pass --model hf:NAME for a local model that writes SQL.")


class Query(BaseModel):
    sql: str


def rows(sql: str) -> list[tuple]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SHOP)
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )
        end = time.monotonic() + SECONDS
        database.set_progress_handler(lambda: time.monotonic() > end, 10_000)
        found = database.execute(sql).fetchmany(MOST_ROWS + 1)
    if len(found) > MOST_ROWS:
        raise ValueError(f"more than {MOST_ROWS} rows")
    return found


def outcome(sql: str) -> object:
    """Give equal keys to queries with the same rows. For a ranking, keep their order instead."""
    # Many wrong queries find nothing, so finding nothing is no sign that two of them agree.
    return Counter(rows(sql)) or sql


tables = "\n".join(line for line in SHOP.splitlines() if line.startswith("CREATE"))
voter = Voter(
    args.model,
    answer=Structured(Query, compare={"sql": outcome}),
    task=f"Answer the question with one SQLite query on these tables:\n{tables}",
    min_confidence=0.7,
)
for question in args.questions:
    result = voter.ask(question)
    print(question)
    if result.abstained:
        print(f"  No reliable query: the votes were {[c.votes for c in result.candidates]}")
    else:
        wordings = len({sample.answer.sql for sample in result.samples if sample.candidate == 0})
        print(f"  {result.answer.sql}\n  {rows(result.answer.sql)}")
        print(f"  Confidence {result.confidence:.2f}, from {wordings} wordings of the query")

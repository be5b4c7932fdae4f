"""A labelling job that a release began, and whose review sheet a person then filled in."""

import csv
import json
import re
from contextlib import chdir

import openpyxl

from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer

KINDS = {"0.2.0": ["csv", "xlsx"]}

_TICKETS = range(1, 31)
_MISLABELLED = (5, 10, 15, 20, 25)


def folder_name(kind):
    return f"labelling-{kind}"


def write(folder, kind):
    folder.mkdir()
    table = [["Ticket"], *([f"Ticket number {number}"] for number in _TICKETS)]
    _write_rows(folder / f"tickets.{kind}", table)
    _label(folder, kind)
    sheet = folder / f"labelled.review.{kind}"
    header, *rows = _read_rows(sheet)
    for row in rows:
        wrong = _number(row[header.index("text")]) in _MISLABELLED
        row[header.index("correct_label")] = "Login" if wrong else "ok"
    _write_rows(sheet, [header, *rows])


def use(folder, kind):
    """Take the documented next steps: calibrate on the sheet, and label again."""
    files = ["labelled.recording.jsonl", "--review", f"labelled.review.{kind}"]
    _run(folder, "calibrate", *files, "-o", "teams.json")
    calibration = json.loads((folder / "teams.json").read_text("utf-8"))
    requests = _label(folder, kind)
    header, *rows = _read_rows(folder / f"labelled.{kind}")
    return {
        "calibration": {name: calibration[name] for name in ("questions", "levels")},
        "requests": requests,
        "labels": [row[header.index("label")] for row in rows],
    }


def _label(folder, kind):
    """Run `votive label`, and give how many requests it made."""

    def reply(body, index):
        unsure = _number(body["messages"][-1]["content"]) % 5 == 0
        return "Answer: Login" if unsure and index % 3 == 0 else "Answer: Billing"

    with OpenAIServer(reply) as server:
        flags = f"-m openai:m --base-url {server.url} --choice Billing --choice Login"
        files = f"tickets.{kind} --text Ticket -o labelled.{kind} --concurrency 1"
        _run(folder, "label", *files.split(), *flags.split(), "--instruction", "Which team?")
    return len(server.requests)


def _run(folder, *arguments):
    with chdir(folder):
        run = run_votive(*arguments)
    assert not run.code, run.err


def _number(text):
    return int(re.search(r"Ticket number (\d+)", text)[1])


def _read_rows(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def _write_rows(path, rows):
    """Fill in a table's cells. A workbook keeps all else that it holds."""
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path) if path.exists() else openpyxl.Workbook()
        for row, values in enumerate(rows, 1):
            for column, value in enumerate(values, 1):
                book.active.cell(row, column, value)
        book.save(path)
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(rows)

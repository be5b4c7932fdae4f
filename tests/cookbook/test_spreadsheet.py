"""Recipe 10."""

import csv
import re
import zlib

import openpyxl

TEAMS = ["billing", "delivery", "returns", "account", "product"]


def test_the_loop_leaves_the_split_votes_to_a_person(run, server, cookbook, tmp_path):
    with open(cookbook / "data" / "tickets.csv", encoding="utf-8", newline="") as file:
        gold = {row["question"]: row["gold"] for row in csv.DictReader(file)}

    def reply(body, index):
        ticket = body["messages"][-1]["content"]
        wrong = [team for team in TEAMS if team != gold[ticket]]
        return wrong if zlib.crc32(ticket.encode()) % 4 == 0 else gold[ticket]

    server.reply = reply
    printed = run("10_label_a_spreadsheet.py", "--model", "openai:m", "--max-error", 0.1)
    labelled = re.search(
        r"Of 100 tickets that nobody checked, (\d+) got a label, 0 wrongly", printed
    )
    assert 60 < int(labelled[1]) < 90
    assert len(server.requests) == 300
    assert openpyxl.load_workbook(tmp_path / "labelled.xlsx").active["A2"].value == "00001"

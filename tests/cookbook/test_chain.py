"""Recipe 11."""

import csv
import zlib

from votive import Voter

TEAMS = ["billing", "delivery", "returns", "account", "product"]


def test_the_better_model_is_chosen_calibrated_saved_and_served(run, server, cookbook, tmp_path):
    lines = (cookbook / "data" / "tickets.csv").read_text(encoding="utf-8").splitlines()[:81]
    (tmp_path / "few.csv").write_text("\n".join(lines), encoding="utf-8")
    gold = {row["question"]: row["gold"] for row in csv.DictReader(lines)}

    def reply(body, index):
        ticket = body["messages"][-1]["content"].split("\n")[0]
        right = gold.get(ticket, "returns")
        if body["model"] == "loud":
            return "billing"
        hard = "password" in ticket if ticket not in gold else zlib.crc32(ticket.encode()) % 3 == 0
        return [team for team in TEAMS if team != right][index % 4] if hard else right

    server.reply = reply
    flags = ("--model", "openai:loud", "--model", "openai:good", "--max-error", 0.2)
    printed = run("11_from_questions_to_a_chain.py", *flags, "--questions", "few.csv")
    assert "this jug.' goes to returns." in printed
    assert "working.' goes to a person." in printed
    saved = Voter.load("router.json")
    assert [model.name for model in saved.models] == ["good"]
    assert saved.settings["calibration"].questions == 40

import csv
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import chdir
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

from tests.support import models
from tests.support.batch_server import BatchServer
from tests.support.command import run_votive
from tests.support.openai_server import OpenAIServer, error
from votive import Calibration
from votive.tables.files import read_table
from votive.tables.table import header_with

TEAMS = ["--choice", "Billing", "--choice", "Login", "--choice", "Other"]
ROWS = [
    ["007", "Invoice", "Charged twice"],
    ["008", "", "  "],
    ["009", "Password", "Is it a bill or my login?"],
    ["010", "Invoice", "Charged twice"],
]


def asked(body):
    return body["messages"][-1]["content"]


def reply(body, index):
    if "Password" in asked(body):
        return ["Login", "Billing", "Login", "Login"][index % 4]
    return "Billing"


def write(rows, name="t.csv", header=("No", "Subject", "Body")):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def read(name):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(name, file="out.csv"):
    return [row[name] for row in read(file)]


def review(correct, name="out.review.csv"):
    """Type `correct(row)` into each row of the sheet."""
    rows = [row | {"correct_label": correct(row) or ""} for row in read(name)]
    write([row.values() for row in rows], name, list(rows[0]))


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write(ROWS)
    with OpenAIServer(reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def arguments(*more, answer=TEAMS, file="t.csv", out="out.csv"):
    table = [file, "--text", "Subject", "--text", "Body", "-o", out]
    return ["label", *table, "-m", "openai:m", "--strategy", "majority", "-n", "4", *answer, *more]


def label(*more, **changes):
    return run_votive(*arguments(*more, **changes))


def test_each_row_gets_a_label_and_a_repeat_or_a_blank_costs_nothing(server):
    before = Path("t.csv").read_bytes()
    done = label("--price", "1000,1000")
    assert done.code == 0
    assert [list(row.values()) for row in read("out.csv")] == [
        [*ROWS[0], "Billing", "0.8333", "", "", ""],
        [*ROWS[1], "", "", "", "blank", ""],
        [*ROWS[2], "Login", "0.6667", "Billing", "", ""],
        [*ROWS[3], "Billing", "0.8333", "", "", ""],
    ]
    assert sorted(asked(body).split("\n\n")[0] for body in server.requests) == [
        "Subject: Invoice\nBody: Charged twice",
        "Subject: Password\nBody: Is it a bill or my login?",
    ]
    dollars = f"${server.billed.total_tokens / 1000:.4f}"
    assert f"2 of 2 texts, {dollars}" in done.err
    assert f"Spent {dollars}." in done.out
    assert Path("t.csv").read_bytes() == before


def test_a_second_run_pays_only_for_new_text_however_the_rows_moved(server):
    label()
    write([["011", "Refund", "Please"], *ROWS[::-1]])
    report = json.loads(label("--json", "--price", "1,1").out)
    assert len(server.requests) == 3
    assert column("label") == ["Billing", "Billing", "Login", "", "Billing"]
    assert 0 < report["spent"] < report["cost"] / 2


def test_a_killed_job_resumes_without_paying_twice(server):
    write([[n, f"Invoice {n}", "x"] for n in range(10)])
    reached, killed = threading.Event(), threading.Event()

    def hold_the_sixth(body, number):
        if number == 5:
            reached.set()
            killed.wait(60)

    server.fault = hold_the_sixth
    with subprocess.Popen(
        [sys.executable, "-m", "votive", *arguments("--concurrency", "1")]
    ) as job:
        assert reached.wait(120)
        job.send_signal(signal.SIGKILL)
    killed.set()
    assert not Path("out.csv").exists()
    assert "5 recorded already, 5 to ask" in label("--dry-run").out
    assert label().code == 0
    assert (len(server.requests), column("label")) == (11, ["Billing"] * 10)


def test_a_failed_row_is_marked_and_tried_again_by_the_next_run(server):
    too_long = error(400, "maximum context length exceeded", code="context_length_exceeded")
    server.fault = lambda body, _: too_long if "Password" in asked(body) else None
    done = label()
    assert (done.code, column("abstain_reason")) == (1, ["", "blank", "failed", ""])
    assert "context length" in column("note")[2]
    server.fault = None
    assert (label().code, column("label")[2]) == (0, "Login")


def test_a_job_that_can_label_nothing_leaves_an_earlier_output(server):
    Path("out.csv").write_text("earlier")
    server.api_key = "another"
    done = label()
    assert (done.code, Path("out.csv").read_text()) == (1, "earlier")
    assert "nothing was written" in done.err


def test_the_budget_stops_the_job_and_keeps_what_was_paid_for(server):
    assert "--price" in label("--budget", "1").err
    done = label("--budget", "0.001", "--price", "1000,1000", "--concurrency", "1")
    assert (done.code, len(server.requests)) == (1, 1)
    assert column("abstain_reason") == ["", "blank", "not_sent", ""]


def test_the_budget_binds_when_the_server_reports_no_usage(server):
    server.usage = False
    done = label("--budget", "0.001", "--price", "1000,1000", "--concurrency", "1")
    assert (done.code, len(server.requests), "Spent about $" in done.out) == (1, 1, True)


@pytest.mark.parametrize("part", [["--limit", "1"], ["--sample-only"], ["--budget", "0"]])
def test_a_run_on_some_rows_keeps_the_labels_that_were_paid_for(server, part):
    flags = ("--price", "1,1", "--review-sample", "1")
    label(*flags)
    review(lambda row: "Password" in row["text"] and "Other")
    label(*flags)
    before, sent = {path: path.read_bytes() for path in Path().glob("*.csv")}, len(server.requests)
    label(*flags, *part)
    assert {path: path.read_bytes() for path in Path().glob("*.csv")} == before
    assert (column("label"), len(server.requests)) == (["Billing", "", "Other", "Billing"], sent)


def test_a_job_that_stops_at_a_new_row_keeps_the_labels_below_it(server):
    label()
    write([["011", "Refund", "Please"], *ROWS])
    server.api_key = "another"
    assert label("--concurrency", "1").code == 1
    assert column("label") == ["", "Billing", "", "Login", "Billing"]
    assert not Path("out.old1.csv").exists()


@pytest.mark.parametrize("other", [["--record", "new.jsonl"], ["-n", "6"]])
def test_a_trial_of_other_settings_keeps_a_copy_of_the_whole_output(server, other):
    label()
    whole, sent = Path("out.csv").read_bytes(), len(server.requests)
    assert "kept as out.old1.csv" in label("--limit", "1", *other).out
    assert (column("abstain_reason")[2], len(server.requests)) == ("not_sent", sent + 1)
    assert Path("out.old1.csv").read_bytes() == whole


def test_a_run_that_labels_no_row_fails(server):
    server.reply = "Hmm."
    done = label()
    assert (done.code, "No row got a label" in done.err) == (1, True)


def test_the_second_run_needs_only_the_file_names(server):
    assert "Give --text" in run_votive("label", "t.csv", "-o", "out.csv").err
    label("--prefix", "my_", "--record", "paid.jsonl", "--instruction", "Route it.")
    write([["011", "Refund", "Please"], *ROWS])
    assert run_votive("label", "t.csv", "-o", "out.csv").code == 0
    assert column("my_label") == ["Billing", "Billing", "", "Login", "Billing"]
    first, _, last = (asked(body).partition("\n\n")[2] for body in server.requests)
    assert (first, [path.name for path in Path().glob("*.old*")]) == (last, [])


def test_a_job_without_an_answer_type_resumes_from_its_file_names(server):
    label(answer=[])
    sent = len(server.requests)
    assert run_votive("label", "t.csv", "-o", "out.csv").code == 0
    assert len(server.requests) == sent


def test_no_file_of_the_job_is_more_readable_than_the_input(server):
    Path("t.csv").chmod(0o600)
    Path("out.xlsx").write_text("another file")
    label(out="out.xlsx")
    assert [path.stat().st_mode & 0o777 for path in Path().iterdir()] == [0o600] * 7


def test_a_file_that_the_job_did_not_write_is_kept(server):
    Path("out.csv").write_text("a,budget")
    assert "kept as out.old1.csv" in label().out
    assert "kept as" not in label().out
    assert Path("out.old1.csv").read_text() == "a,budget"


@pytest.mark.parametrize("out", ["out.xlsx", "out.csv"])
def test_a_label_that_was_edited_in_the_output_is_a_correction(server, out):
    label(out=out)
    if out == "out.csv":
        rows = [row | {"mine": "x"} for row in read(out)[::-1]]
        rows[1]["label"] = "other"
        write([row.values() for row in rows], out, list(rows[0]))
    else:
        book = openpyxl.load_workbook(out)
        book.active["D4"], book.create_sheet("Mine")["A1"] = "other", "x"
        book.save(out)
    edited = Path(out).read_bytes()
    for _ in range(2):
        assert json.loads(label("--json", out=out).out)["reviewed"] == 1
    table = read_table(out, "output", header_with(["label"]), limit=10**6)
    assert [row[3] or "" for row in table.rows if row[0]] == ["Billing", "", "Other", "Billing"]
    assert [path.read_bytes() for path in Path().glob("*.old*")] == [edited]


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx"])
@pytest.mark.parametrize(
    ("answer", "replies"),
    [
        (["--answer", "number"], ("3", "0.1234567890123456789")),
        (["--answer", "number"], ("12345678901234567890", "-2.50")),
        (["--answer", "boolean"], ("yes", "no")),
        (["--answer", "date"], ("2026-03-01", "1850-01-02")),
        (["--answer", "items"], ("a | b, c", "=d")),
        (["--answer", "text"], ("-5 C", "'=x'")),
    ],
)
def test_no_kind_of_label_passes_for_an_edit(server, out, answer, replies):
    server.reply = lambda body, _: f"Answer: {replies['Password' in asked(body)]}"
    label(answer=answer, out=out)
    job = json.loads(Path("out.job.json").read_text())
    Path("out.job.json").write_text(json.dumps(job | {"hashes": {}}))  # as if it was saved again
    done = label("--json", answer=answer, out=out)
    assert (done.code, done.out and json.loads(done.out)["reviewed"]) == (0, 0), done.err


def test_a_label_that_the_job_changed_itself_is_no_correction(server):
    label()
    Path("out.csv").write_text(Path("out.csv").read_text() + "\n")
    server.reply = "Other"
    assert json.loads(label("--record", "new.jsonl", "--json").out)["reviewed"] == 0
    assert set(column("label")) == {"Other", ""}


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [("Biling", "Billing", "line 2: .*'Biling' is not"), ("Login", "Other", "line 5: The same")],
)
def test_a_mistaken_edit_stops_the_run_and_stays(server, first, last, message):
    label()
    rows = read("out.csv")
    rows[0]["label"], rows[3]["label"] = first, last
    write([row.values() for row in rows], "out.csv", list(rows[0]))
    assert re.search(message, label().err)
    assert read("out.csv") == rows


def test_the_review_sheet_gives_the_reason_for_the_leading_answer(server):
    server.reply = ["A lock-out.\nAnswer: Login", *["It names\na charge.\nAnswer: Billing"] * 3]
    label()
    assert set(column("reason", "out.review.csv")) == {"It names a charge.", ""}


def test_a_job_with_its_own_prompt_takes_its_calibration(server):
    write([[n, f"Invoice {n}", "x"] for n in range(40)])
    Path("teams.txt").write_text("Billing: invoices\nLogin: passwords\n")
    setup = ["--instruction", "Route it.", "--system", "Be brief.", "--no-reasoning", "--seed", "1"]
    label(*setup, "--max-tokens", "8", answer=["--choices", "teams.txt"])
    review(lambda row: "ok")
    assert run_votive("calibrate", "out.review.csv", "--max-error", "0.2").code == 0
    done = run_votive("label", "t.csv", "-o", "out.csv", "--json")
    assert done.out and json.loads(done.out)["calibrated"], done.err


def test_the_promise_is_about_rows_and_a_repeated_text_is_checked_once(server):
    server.reply = lambda body, _: "Login" if "Again" in asked(body) else "Billing"
    write([[n, f"Invoice {n}", "x"] for n in range(60)] + [[0, "Again", "x"]] * 40)
    label()
    review(lambda row: row["why"] != "repeat" and "Billing")
    assert column("why", "out.review.csv").count("repeat") == 39
    done = run_votive("calibrate", "out.review.csv", "--max-error", "0.1", "--json")
    (level,) = Calibration.load(json.loads(done.out)["file"]).levels
    assert (done.code, level.right, level.wrong) == (1, 60, 40)


def test_a_batch_job_shows_its_progress_and_is_priced_at_half(server):
    write([[n, f"Invoice {n}", "x"] for n in range(20)])
    price = ("--price", "1000,1000")
    plans = [json.loads(label(*price, "--dry-run", "--json", *b).out) for b in ([], ["--batch"])]
    assert plans[1]["dollars"] == pytest.approx([dollars / 2 for dollars in plans[0]["dollars"]])
    with BatchServer(reply) as batches:
        done = label(*price, "--batch", "--base-url", batches.url, "--json")
        write([[n, f"Invoice {n}", "x"] for n in range(25)])
        run_votive("label", "t.csv", "-o", "out.csv")
    assert "batch_0: in progress, 0 of 19 requests done." in done.err
    each = batches.billed.total_tokens / 25 / 1000
    assert json.loads(done.out)["spent"] == pytest.approx(each + 19 * each / 2)
    assert (len(batches.batches), column("label")) == (2, ["Billing"] * 25)


def test_a_batch_is_cut_to_the_budget(server):
    write([[n, f"Invoice {n}", "x"] for n in range(40)])
    with BatchServer(reply) as batches:
        flags = ("--price", "1000,1000", "--budget", "0.5", "--base-url", batches.url)
        done = label(*flags, "--batch", "--json")
    assert 0.4 < json.loads(done.out)["spent"] <= 0.5
    assert (done.code, set(column("abstain_reason"))) == (1, {"", "not_sent"})


def test_a_dry_run_sends_and_writes_nothing(server, tmp_path):
    flags = ("--dry-run", "--price", "0,1000", "--max-tokens", "5")
    plan = json.loads(label(*flags, "--json").out)
    assert [plan[key] for key in ("rows", "blank", "repeated", "to_ask")] == [4, 1, 1, 2]
    assert (plan["samples"], plan["dollars"]) == ([8, 8], pytest.approx([0.04, 0.04]))
    assert "Body: Charged twice" in label(*flags).out
    assert (server.requests, [path.name for path in tmp_path.iterdir()]) == ([], ["t.csv"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "t.csv"], "would overwrite t.csv"),
        (["-o", "link.csv"], "would overwrite t.csv"),
        (["--record", "t.csv"], "would overwrite t.csv"),
        (["--review", "out.csv"], "would overwrite out.csv"),
        (["--review", "other.csv"], "not a review sheet"),
        (["-o", "gone/out.csv"], "folder that exists"),
        (["-o", "out.docx"], "End its name with"),
        (["--text", "Bdy"], "no column 'Bdy' for --text. The columns are 'No', 'Subject', 'Body'"),
    ],
)
def test_a_mistake_is_refused_before_spending(server, flags, message):
    Path("link.csv").symlink_to("t.csv")
    write(ROWS, "other.csv")
    done = label(*flags)
    assert (done.code, server.requests) == (1, [])
    assert message in done.err


def test_another_prompt_needs_another_recording(server):
    label()
    for flags in ([], ["--dry-run"]):
        assert "--record FILE" in label("--instruction", "Route it.", *flags).err


def test_the_users_own_label_column_stays(server):
    write(ROWS, header=("Label", "Subject", "Body"))
    assert "under 'votive_label'" in label().out
    assert (column("Label")[0], column("votive_label")[0]) == ("007", "Billing")


def test_columns_by_number_with_and_without_a_header(server):
    for flags, rows in (([], 4), (["--no-header"], 5)):
        run_votive("label", "t.csv", "--text", "3", "-m", "openai:m", *TEAMS, *flags)
        assert len(read("t.labelled.csv")) == rows


def test_a_models_text_never_becomes_a_formula(server):
    server.reply = 'Answer: =HYPERLINK("x")'
    label(answer=[])
    label(answer=[], out="out.xlsx")
    assert column("label")[0] == column("label", "out.review.csv")[0] == '\'=HYPERLINK("x")'
    for name in ("out.xlsx", "out.review.xlsx"):
        cells = [cell for row in openpyxl.load_workbook(name).active for cell in row]
        assert {cell.data_type for cell in cells if "HYPER" in str(cell.value)} == {"s"}


def test_several_labels_are_a_list_or_one_cell_and_can_be_corrected(server):
    server.reply = lambda body, _: "Answer: " + ("A, B" if "Password" in asked(body) else "none")
    label("--multiple")
    label("--multiple", out="out.parquet")
    assert column("label") == ["(none)", "", "Billing | Login", "(none)"]
    assert pq.read_table("out.parquet")["label"].to_pylist() == [[], None, ["Billing", "Login"], []]
    review(lambda row: "ok" if row["label"] == "(none)" else "other|login")
    label("--multiple")
    assert column("label") == ["(none)", "", "Login | Other", "(none)"]


def test_a_schema_has_a_column_per_field_and_a_field_can_be_corrected(server):
    shop = {"type": "object", "properties": {"zip": {"type": "string"}}}
    fields = {"total": {"type": "number"}, "confidence": {"type": "boolean"}, "shop": shop}
    schema = json.dumps({"type": "object", "properties": fields})
    Path("s.json").write_text(f"```json\n{schema}\n```")
    server.reply = '{"total": 3, "confidence": true, "shop": {"zip": "01"}}'
    label(answer=["--schema", "s.json"])
    review(lambda row: "Password" in row["text"] and "total: 4.5; shop.zip: 20")
    label(answer=["--schema", "s.json"])
    first, _, corrected, _ = read("out.csv")
    assert (first["total"], first["label.confidence"], first["shop.zip"]) == ("3", "True", "01")
    assert json.loads(corrected["label"]) == {
        "total": 4.5,
        "confidence": True,
        "shop": {"zip": "20"},
    }
    assert "shop" not in first


def test_label_ask_and_eval_send_the_same_prompt(server):
    Path("teams.txt").write_text("Billing: invoices\nLogin: passwords\n")
    Path("shots.csv").write_text("text,label\nLocked out,login\n")
    setup = ["--choices", "teams.txt", "--examples", "shots.csv", "--system", "Be brief."]
    setup += ["--instruction", "Route it."]
    write([["Billing", "Invoice", "Twice"]], header=("Team", "Subject", "Body"))
    label(answer=setup)
    run_votive("ask", "Subject: Invoice\nBody: Twice", "-m", "openai:m", *setup)
    columns = ["--text", "Subject", "--text", "Body", "--gold-column", "Team"]
    run_votive("eval", "t.csv", *columns, "-m", "openai:m", *setup, "--record", "r.jsonl")
    assert len(server.requests) >= 3
    (prompt,) = {json.dumps(body["messages"]) for body in server.requests}
    assert all(part in prompt for part in ("Login: passwords", "Locked out", "brief", "Route it"))


class TestReview:
    """Of 120 tickets, all about billing, every third has a split vote that Login wins."""

    @pytest.fixture(scope="class")
    @classmethod
    def first_run(cls, tmp_path_factory):
        def split(body, index):
            number = int(re.search(r"Invoice (\d+)", asked(body))[1])
            dissent = number % 3 == 0 and index % 4 < 1 + number % 2
            return "Billing" if number % 3 else "Other" if dissent else "Login"

        folder = tmp_path_factory.mktemp("review")
        with chdir(folder), OpenAIServer(split) as server:
            write([[n, f"Invoice {n}", "x"] for n in range(120)])
            return folder, label("--review-sample", "90", "--base-url", server.url)

    @pytest.fixture(autouse=True)
    def labelled(self, server, first_run):
        folder, self.done = first_run
        shutil.copytree(folder, ".", dirs_exist_ok=True)

    def calibrate(self, *more):
        return run_votive(*shlex.split(self.done.out.splitlines()[-1])[1:], "--json", *more)

    def test_unsure_rows_come_first_and_the_sample_ignores_the_confidence(self):
        rows = read("out.review.csv")
        unsure = [row for row in rows if row["why"] == "unsure"]
        assert rows[:40] == unsure
        assert [row["confidence"] for row in unsure] == ["0.5"] * 20 + ["0.667"] * 20
        assert sorted(int(row["sample"]) for row in rows if row["sample"]) == list(range(1, 91))
        assert 20 < sum(bool(row["sample"]) for row in unsure) < 40
        assert all(f"Invoice {int(row['row']) - 2}\n" in row["text"] for row in rows)

    def test_corrections_calibrate_and_reach_the_output(self, server):
        review(lambda row: row["sample"] and ("OK" if row["label"] == "Billing" else "billing"))
        typed = Path("out.review.csv").read_bytes()
        report = json.loads(self.calibrate("--max-error", "0.1").out)
        levels = Calibration.load(report["file"]).levels
        wrong = sum(bool(r["sample"]) and r["why"] == "unsure" for r in read("out.review.csv"))
        assert (report["questions"], sum(level.wrong for level in levels)) == (90, wrong)
        (promise,) = [row for row in report["thresholds"] if row["max_error"] == 0.1]
        flags = ["--calibration", report["file"], "--min-confidence", promise["min_confidence"]]
        assert label("--review-sample", "90", *flags).code == 0
        assert (len(server.requests), set(column("label"))) == (0, {"Billing", ""})
        assert column("abstain_reason").count("low_confidence") == 40 - wrong
        assert column("note").count("Corrected in review.") == wrong
        assert Path("out.review.old1.csv").read_bytes() == typed
        assert sum(map(bool, column("correct_label", "out.review.csv"))) == 90
        label("--review-sample", "90", *flags)
        assert not Path("out.review.old2.csv").exists()

    def test_calibrate_and_the_next_run_need_only_the_file_names(self, server):
        review(lambda row: row["sample"] and "Billing")
        done = run_votive("calibrate", "out.csv", "--max-error", "0.1")
        assert "MajorityVote(samples=4" in done.out
        for _ in range(2):
            report = json.loads(run_votive("label", "t.csv", "-o", "out.csv", "--json").out)
            assert (report["calibrated"], [w["code"] for w in report["warnings"]]) == (
                True,
                ["tie"],
            )
            assert set(column("label")) == {"Billing", ""}

    def test_a_correction_may_be_typed_over_the_label(self):
        rows = [row | {"label": "Billing"} for row in read("out.review.csv")]
        write([row.values() for row in rows], "out.review.csv", list(rows[0]))
        report = json.loads(self.calibrate("--blank-is-right").out)
        wrong = sum(bool(row["sample"]) and row["why"] == "unsure" for row in rows)
        assert sum(level.wrong for level in Calibration.load(report["file"]).levels) == wrong
        label("--review-sample", "90")
        assert set(column("label")) == {"Billing"}

    def test_checking_only_the_unsure_rows_promises_nothing(self):
        review(lambda row: row["why"] == "unsure" and "Billing")
        done = self.calibrate()
        assert (done.code, "random sample is not checked" in done.err) == (1, True)
        assert json.loads(self.calibrate("--blank-is-right").out)["questions"] == 90

    def test_the_sample_counts_up_to_its_first_gap(self, caplog):
        review(lambda row: row["sample"] != "71" and "Billing")
        flags = ["--strategy", "majority", "-n", "4", "--json"]
        assert json.loads(run_votive("calibrate", "out.review.csv", *flags).out)["questions"] == 70
        assert "number 71 is not checked" in caplog.text

    def test_a_deleted_sample_row_is_noticed(self):
        rows = [row | {"correct_label": "ok"} for row in read("out.review.csv")]
        write([r.values() for r in rows if r["sample"] != "9"], "out.review.csv", list(rows[0]))
        assert "no row with the sample number 9" in self.calibrate().err

    def test_a_mistyped_correction_is_named_by_its_row(self):
        review(lambda row: "Biling")
        assert re.search(r"line \d+: .*'Biling' is not one of Billing, Login", label().err)

    def test_a_new_sheet_keeps_the_corrections_and_what_ok_meant(self, server):
        review(lambda row: row["text"].startswith("Subject: Invoice 1\n") and "ok")
        typed = Path("out.review.csv").read_bytes()
        server.reply = "Other"
        label("--record", "new.jsonl", "--review-sample", "0")
        assert column("correct_label", "out.review.csv") == ["Billing"]
        assert column("label")[:3] == ["Other", "Billing", "Other"]
        assert Path("out.review.old1.csv").read_bytes() == typed

    def test_eval_reads_the_checked_sample(self):
        review(lambda row: "Billing")
        done = run_votive("eval", "out.review.csv", "-m", "openai:m", *TEAMS, "--dry-run")
        assert done.out.startswith("90 questions, 90 with a gold answer.")

    def test_only_the_sample_can_be_labelled_first_but_the_first_rows_are_no_sample(self):
        whole = {row["sample"]: row["text"] for row in read("out.review.csv")}
        label("--sample-only", "--review-sample", "20", out="pilot.csv")
        pilot = {row["sample"]: row["text"] for row in read("pilot.review.csv")}
        assert pilot == {str(n): whole[str(n)] for n in range(1, 21)}
        assert json.loads(label("--limit", "20", "--json", out="first.csv").out)["sample"] < 5


def test_eval_stops_before_spending_on_golds_that_no_reply_could_match(server):
    Path("q.jsonl").write_text(json.dumps({"question": "Why?", "answer": "Because of it. " * 9}))
    done = run_votive("eval", "q.jsonl", "-m", "openai:m", "--record", "r.jsonl")
    assert (done.code, server.requests, "--answer text" in done.err) == (1, [], True)


@pytest.mark.model
def test_a_real_model_labels_a_table(server, monkeypatch):
    monkeypatch.setattr("votive.backends.huggingface.backend.HuggingFaceBackend", models.backend)
    write([["I loved this wonderful film."], ["A terrible, boring film."]], header=["Review"])
    flags = ["--no-reasoning", "--seed", "1", "--temperature", "0.3"]
    flags += ["--instruction", "Is this review positive or negative?", "--max-tokens", "4"]
    run_votive("label", "t.csv", "--text", "Review", "-m", f"hf:{models.FLAN_T5}", *flags)
    assert column("label", "t.labelled.csv") == ["positive", "negative"]


def test_examples_may_be_rows_of_a_table_like_the_input(server):
    write([["Key", "Lost it", "other|login"]], "shots.csv", ("Subject", "Body", "label"))
    assert label("--examples", "shots.csv", "--multiple").code == 0
    question, answer = (message["content"] for message in server.requests[0]["messages"][1:3])
    assert (question, answer) == ("Subject: Key\nBody: Lost it", "Answer: other; login")


def test_a_recording_with_cr_line_ends_is_not_taken_for_an_empty_one(server):
    label()
    recording = Path("out.recording.jsonl")
    recording.write_bytes(changed := recording.read_bytes().replace(b"\n", b"\r"))
    assert "CR line ends" in label().err
    assert recording.read_bytes() == changed


@pytest.mark.parametrize("more", [[], ["--dry-run"]])
def test_a_recording_with_other_settings_is_refused_with_the_flags_that_help(server, more):
    label()
    sent = len(server.requests)
    refused = label("--system", "Be brief.", *more)
    assert refused.code == 1
    assert "other settings" in refused.err
    assert "--record FILE" in refused.err
    assert len(server.requests) == sent


def test_examples_without_a_known_column_are_refused(server):
    write([["Lost my key", "Login"]], "shots.csv", ("Ticket", "Desk"))
    refused = label("--examples", "shots.csv")
    assert refused.code == 1
    assert "shots.csv, line 1: No column is named 'question'" in refused.err

"""Recipe 6."""

import json

import pytest

from tests.support.models import SMOLLM

INVOICES = "6_invoice_fields.py"


def invoice(**changes):
    return json.dumps({"vendor": "Acme", "number": 7, "date": "2025-01-02", "total": 240} | changes)


def test_only_the_fields_in_doubt_are_flagged(run, server):
    def reply(body, index):
        if "deposit" in str(body["messages"]):
            return [invoice(total=total) for total in (450, 450, 450, 600, 600)]
        if "Date sent" in str(body["messages"]):
            return "I cannot read that."
        return [invoice(), invoice(total="240.00")]

    server.reply = reply
    clean, deposit, unread, _ = run(INVOICES, "--model", "openai:m").split("\n\n")
    assert "CHECK" not in clean
    assert clean.count("0.92") == 4
    flagged = [" ".join(line.split()) for line in deposit.splitlines() if "CHECK" in line]
    assert flagged == ["total 450.0 0.58 CHECK: also read as 600.0"]
    assert "0 of 10 samples were valid\n  CHECK the whole invoice" in unread


@pytest.mark.model
def test_a_local_model_reads_an_invoice(run, cookbook):
    clean = cookbook / "data" / "invoices" / "1-clean.txt"
    printed = run(INVOICES, clean, "--model", f"hf:{SMOLLM}", "--samples", 3)
    assert "of 3 samples were valid" in printed

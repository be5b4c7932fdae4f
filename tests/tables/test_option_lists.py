import json

import pytest

from votive import VotiveError
from votive.tables.option_lists import read_options

OPTIONS = {"Billing": "Invoices, refunds: all of it", "2FA": "", "Café": "Food"}
CSV = 'Billing,"Invoices, refunds: all of it"\n2FA,\nCafé,Food\n'
RECORDS = [{"id": n, "name": name, "description": d} for n, (name, d) in enumerate(OPTIONS.items())]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_text(content, "utf-8")
        return read_options(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("o.csv", "label,description\n" + CSV),
        ("o.csv", "Our categories\n\nTeam,Definition\n" + CSV),
        ("o.csv", "Category,What it covers\n" + CSV),
        ("o.csv", CSV),
        ("o.txt", "label,description\n" + CSV),
        ("o.txt", "Billing: Invoices, refunds: all of it\n\n2FA\nCafé\tFood"),
        ("o.md", "# Teams\n- **Billing**: Invoices, refunds: all of it\n* 2FA:\n3. Café: Food"),
        ("o.json", json.dumps(OPTIONS)),
        ("o.json", json.dumps({"labels": OPTIONS})),
        ("o.json", json.dumps({"labels": RECORDS})),
        ("o.jsonl", "\n".join(map(json.dumps, RECORDS))),
    ],
    ids=range(11),
)
def test_options_and_their_descriptions(read, name, content):
    assert list(read(name, content).items()) == list(OPTIONS.items())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("o.json", '["Yes, partly", "Other"]'),
        ("o.json", '{"labels": ["Yes, partly", "Other"]}'),
        ("o.txt", "Yes, partly\nOther\n"),
        ("o.csv", "label\nYes, partly\nOther\n"),
    ],
)
def test_names_alone(read, name, content):
    assert read(name, content) == {"Yes, partly": "", "Other": ""}


@pytest.mark.parametrize("name", ["o.txt", "o.csv"])
def test_an_option_named_like_a_header_is_kept(read, name):
    assert list(read(name, "Price\nName\nDescription\nOther\n")) == [
        "Price",
        "Name",
        "Description",
        "Other",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("o.txt", "Bill: refund\nBill: invoice", "line 2: The option 'Bill' is listed twice"),
        ("o.json", '{"a": "x", "a": "y", "b": ""}', "listed twice"),
        ("o.csv", "label,description\na,x\n,y", "line 3: The option has no name"),
        ("o.txt", "a, b, c", "two or more options"),
        ("o.csv", "", "two or more options"),
        ("o.yaml", "a: b", "Give a table"),
    ],
)
def test_a_bad_file_is_refused(read, name, content, message):
    with pytest.raises(VotiveError, match=message):
        read(name, content)

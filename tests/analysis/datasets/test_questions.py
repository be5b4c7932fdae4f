import gzip
import json

import pytest

from votive import Choice, Math, Number, VotiveError
from votive.analysis import read_questions
from votive.analysis.datasets import questions

PIXEL = b"GIF89a\x01\x00\x01\x00"
ROWS = [{"question": "Café, or tea?", "gold": "tea"}, {"question": "Two\nlines?", "gold": 2}]
CSV = 'question,gold\n"Café, or tea?",tea\n"Two\nlines?",2\n'
SEMICOLONS = 'Question;Gold\nCafé, or tea?;tea\n"Two\nlines?";2\n'
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="q.csv", **arguments):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_questions(tmp_path / name, **arguments)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", CSV),
        ("q.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("q.csv", SEMICOLONS.encode("cp1252")),
        ("q.txt", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("q.csv", "sep=;\n" + SEMICOLONS),
        ("q.csv", "Questions;\n;\n\n" + SEMICOLONS.replace("tea\n", "tea\n;\n\nQuestion;Gold\n")),
        (
            "q.csv",
            ' Notes , " PROMPT ",Expected Answer,\nx,"Café, or tea?", tea,\n,"Two\nlines?",2,\n',
        ),
        ("q.jsonl", LINES),
        ("q.jsonl", f"```json\n// mine\n{LINES}```"),
        ("q.csv", f"```csv\n{CSV}```\n"),
        ("q.txt", "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").replace("gold", "Answer")),
        ("q.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("q.json", json.dumps(ROWS, indent=2)),
        ("q.json", json.dumps({"title": "Mine", "questions": ROWS}, indent=1)),
    ],
    ids=lambda value: value if str(value).startswith("q.") else "",
)
def test_a_file_reads_the_same_however_it_was_saved(read, name, content):
    found = [(example.question.text, example.gold) for example in read(content, name)]
    assert found == [("Café, or tea?", ("tea",)), ("Two\nlines?", ("2",))]


def test_one_column_needs_no_quotes_and_no_gold(read):
    (example,) = read("question\nTea, or coffee?\n")
    assert (example.question.text, example.gold) == ("Tea, or coffee?", ())


@pytest.mark.parametrize(
    "content",
    [
        "question,options,gold\nSky?,red | blue,B",
        "question,choices,answer\nSky?,\"['red', 'blue']\",Blue",
        "question,A,B,C,answer\nSky?,red,blue,,(b)",
        "question,Option 1,Option 2,answer\nSky?,red,blue,B) blue",
        '{"question": "Sky?", "options": {"A": "red", "B": "blue"}, "gold": "B"}',
        '{"question": "Sky?", "choices": {"text": ["red", "blue"]}, "answerKey": "B"}',
    ],
)
def test_options_make_a_choice_whose_gold_is_a_letter_or_a_text(read, content):
    (example,) = read(content, answer=Number())
    assert isinstance(example.question.answer, Choice)
    assert (example.question.answer.options, example.gold) == (("red", "blue"), ("blue",))


@pytest.mark.parametrize(("other", "expected"), [("B", "C"), ("blue", "A")])
def test_a_gold_that_is_both_letter_and_text_follows_the_rest_of_the_file(read, other, expected):
    content = f"question,options,gold\nVitamin?,C|A,A\nSky?,red|blue,{other}"
    assert read(content)[0].gold == (expected,)


@pytest.mark.parametrize(
    ("cell", "answer", "gold"),
    [
        ("Paris | City of Light", None, ("Paris", "City of Light")),
        ("['Paris', 'Lutetia']", None, ("Paris", "Lutetia")),
        ("[1, 2]", None, ("[1, 2]",)),
        ("|x|", Math(), ("|x|",)),
        ("1,5", Number(), ("1.5",)),
        ("1.234,5", Number(), ("1234.5",)),
        ("12 000", Number(), ("12000",)),
        ("So 3 + 4 #### 7", Number(), ("7",)),
    ],
)
def test_gold_cells(read, cell, answer, gold):
    assert read(f"question;gold\nQ;{cell}", answer=answer)[0].gold == gold


def test_context_kind_and_images_beside_the_file(read, tmp_path):
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures" / "a.gif").write_bytes(PIXEL)
    long = "word " * 40_000
    full, bare = read(f"id,question,context,image,kind\n7,Q,{long},pictures\\a.gif,number\n,R,,,")
    assert (full.question.id, full.question.context) == ("7", (long.strip(),))
    assert full.question.images == (tmp_path / "pictures" / "a.gif",)
    assert isinstance(full.question.answer, Number)
    assert (bare.question.id, bare.question.context, bare.question.images) == (None, None, ())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Title\n\nquestion,gold\n"a\nb",1\n,2', "line 6: The row has no question"),
        ("question,gold\nTea, or not?,1", "line 2: The row has 3 cells"),
        ('question,gold\n"Open,1\nNext,2', "line 2: A quoted cell"),
        ("What is 1 + 1?,2", "line 1: No column is named 'question'"),
        ("question,gold\nQ,1\nR,lots", "line 3: The gold answer 'lots'"),
        ("question;gold\nQ;1,234", "line 2: .* two ways"),
        ("question,gold,gold\nQ,1,2", "line 2: .* two different values"),
        ("question,options,gold\nQ,a cat|a dog,1", "line 2: .* none of the options"),
        ("question,options,gold\nQ,C|A,A", "line 2: .* letter and another's text"),
        ("question,options\nQ,cat;dog", "line 2: There is only one option"),
        ("question,image\nQ,gone.png", "line 2: Cannot read the image"),
        ("id,question\n1,Q\n1,R", "line 3: The id '1' is on line 2 too"),
        (
            '{"question": "Q"}\n{"question": "R"\n{"question": "S"}',
            "line 2: This is not valid JSON",
        ),
        ('[\n {"question": "Q"},\n {"gold": 1}\n]', "line 3: The row has no question"),
        ('[\n {"question": "Q"},\n 5\n]', "line 3: A question must be an object"),
        ('{"question": ' + "[" * 100_000, "line 1: This is not valid JSON"),
        ("question,gold\n", "holds no questions"),
        ("", "holds no questions"),
        (b"PK\x03\x04", "not plain text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_named_by_its_line(read, content, message):
    with pytest.raises(VotiveError, match=message):
        read(content, answer=Number())


def test_a_misspelt_kind_is_refused_but_a_category_is_not(read):
    with pytest.raises(VotiveError, match="line 3: The kind 'numbr'"):
        read("question,kind\nQ,Number.\nR,numbr")
    assert read("question,kind\nQ,history")[0].question.answer is None


def test_the_limits_are_enforced(read, monkeypatch):
    monkeypatch.setattr(questions, "MAX_QUESTIONS", 1)
    with pytest.raises(VotiveError, match="limit is 1 questions"):
        read(CSV)
    monkeypatch.setattr(questions, "MAX_BYTES", 20)
    for content, name in ((CSV, "q.csv"), (gzip.compress(CSV.encode()), "q.csv.gz")):
        with pytest.raises(VotiveError, match="over the limit"):
            read(content, name)

"""Each test has a few rows of our own, laid out as a public dataset is."""

import base64
import io
import json

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from votive import Boolean, Choice, Image, Math, Number, Text, VotiveError
from votive.analysis import read_questions


def png(colour):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), colour).save(buffer, "PNG")
    return buffer.getvalue()


RED, BLUE = png("red"), png("blue")


@pytest.fixture
def read(tmp_path):
    def read(content, name="q.jsonl", **arguments):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content, "utf-8")
        elif name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(content), path)
        elif name.endswith(".jsonl"):
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        elif name.endswith(".xlsx"):
            pd.DataFrame(content).to_excel(path, index=False)
        else:
            pd.DataFrame(content).to_csv(path, sep="\t" if name.endswith(".tsv") else ",")
        return read_questions(path, **arguments)

    return read


def images(example):
    return [Image.load(image).data for image in example.question.images]


def choice(example):
    return example.question.answer.options, example.gold


@pytest.mark.parametrize("name", ["q.parquet", "q.csv"])
def test_mmmu_keeps_its_numbered_images_and_its_other_columns(read, name):
    red, blue = ({"bytes": data, "path": "gone.png"} for data in (RED, BLUE))
    rows = [
        {"question": "Is <image 1> redder than <image 2>?", "options": "['Yes', 'No']"},
        {"question": "How wide is <image 1>?", "options": "[]"},
    ]
    rows[0] |= {"image_1": red, "image_2": blue, "answer": "A", "subfield": "Colour"}
    rows[1] |= {"image_1": blue, "image_2": None, "answer": "['4', 'four']", "subfield": "Size"}
    closed, open_ended = read(rows, name)
    assert (images(closed), choice(closed)) == ([RED, BLUE], (("Yes", "No"), ("Yes",)))
    assert (images(open_ended), open_ended.gold) == ([BLUE], ("4", "four"))
    assert open_ended.columns["subfield"] == "Size"


def test_numbered_images_may_be_paths(read, tmp_path):
    (tmp_path / "a.png").write_bytes(RED)
    assert images(read([{"question": "Q", "image_1": "a.png", "image_2": None}])[0]) == [RED]


def test_an_image_that_would_be_left_out_is_pointed_out(read, tmp_path, caplog):
    (tmp_path / "a.png").write_bytes(RED)
    with pytest.raises(VotiveError, match=r"line 1: .* --image-column"):
        read([{"question": "What is <image 1>?", "scan": "a.png"}])
    read(rows := [{"question": "What is it?", "scan": "a.png"}])
    assert "'scan' are not sent" in caplog.text
    assert images(read(rows, columns={"images": "scan"})[0]) == [RED]


def test_parquet_takes_the_content_of_an_image_and_not_its_old_path(read):
    row = {"question": "Q", "image": "images/1.jpg", "decoded_image": {"bytes": RED, "path": None}}
    (example,) = read([row], "q.parquet")
    assert images(example) == [RED]
    assert "decoded_image" not in example.columns


def test_mathvista_is_keyed_by_id(read, tmp_path):
    (tmp_path / "1.png").write_bytes(RED)
    rows = {
        "7": {"question": "How many?", "image": "1.png", "choices": None, "answer": "3"},
        "9": {"question": "Which?", "image": "1.png", "choices": ["2", "0", "1"], "answer": "1"},
    }
    count, which = read(json.dumps(rows, indent=1), "testmini.json")
    assert (count.question.id, count.gold, images(count)) == ("7", ("3",), [RED])
    assert (which.question.id, which.gold) == ("9", ("1",))


def test_mmbench_has_base64_images_hints_and_unused_options(read):
    row = {"index": 1, "question": "Colour?", "hint": "Look.", "A": "red", "B": "blue", "C": None}
    row |= {"answer": "A", "image": base64.b64encode(RED).decode()}
    first, again = read([row, row | {"index": 1000001, "image": 1, "hint": None}], "q.tsv")
    assert (first.question.text, images(first)) == ("Look.\nColour?", [RED])
    assert choice(first) == (("red", "blue"), ("red",))
    assert (again.question.text, images(again)) == ("Colour?", [RED])


@pytest.mark.parametrize("name", ["q.jsonl", "q.parquet"])
def test_an_integer_answer_counts_the_options_from_zero(read, name, caplog):
    rows = [{"question": "2 + 2?", "choices": ["1", "4", "2", "6"], "answer": 1}]
    assert read(rows, name)[0].gold == ("4",)
    assert "They also fit --gold-is text or from-1" in caplog.text
    assert read(rows, name, gold_is="text")[0].gold == ("1",)


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv", "q.xlsx"])
@pytest.mark.parametrize(("other", "golds"), [(0, ["4", "red"]), (2, ["1", "blue"])])
def test_the_whole_file_shows_where_the_count_starts(read, name, other, golds):
    rows = [
        {"question": "Sum?", "choices": ["1", "4", "2"], "answer": 1},
        {"question": "Sky?", "choices": ["red", "blue"], "answer": other},
    ]
    assert [example.gold[0] for example in read(rows, name)] == golds


def test_numbers_that_are_always_an_options_text_stay_text(read):
    rows = [{"question": f"Stars {n}?", "choices": list("12345"), "answer": n} for n in range(1, 5)]
    assert [example.gold[0] for example in read(rows)] == ["1", "2", "3", "4"]


def test_a_count_that_could_start_either_way_names_the_flag(read):
    content = "question,options,gold\nPet?,cat|dog|fish,1"
    with pytest.raises(VotiveError, match="--gold-is from-0 or --gold-is from-1"):
        read(content, "q.csv")
    assert read(content, "q.csv", gold_is="from-1")[0].gold == ("cat",)


def test_numbered_option_columns_say_where_the_count_starts(read):
    row = {"sentence": "_ is wet.", "option1": "Rain", "option2": "Dust", "answer": "1"}
    assert read([row])[0].gold == ("Rain",)


def test_class_numbers_name_the_users_own_options(read):
    rows = [{"text": "Awful.", "label": 0}, {"text": "Lovely.", "label": 1}]
    found = read(rows, "q.parquet", answer=Choice(["bad", "good"]))
    assert [example.gold for example in found] == [("bad",), ("good",)]


def test_mmlu_has_no_header(read):
    first, second = read('"Sky, by day?",red,blue,None,green,B\n1 + 1?,2,3,4,5,A\n', "q.csv")
    assert first.question.text == "Sky, by day?"
    assert choice(first) == (("red", "blue", "None", "green"), ("blue",))
    assert second.gold == ("2",)


def test_a_repeated_option_is_listed_once_and_letters_keep_their_meaning(read):
    rows = [{"question": f"Q{gold}", "choices": list("xyxz"), "answer": gold} for gold in "CD"]
    assert [choice(e) for e in read(rows)] == [(tuple("xyz"), ("x",)), (tuple("xyz"), ("z",))]


@pytest.mark.parametrize(("labels", "key"), [("ABC", "B"), ("123", "2")])
@pytest.mark.parametrize("name", ["nested.jsonl", "hub.parquet", "hub.csv"])
def test_arc_names_its_options_by_their_labels(read, name, labels, key):
    texts = ["2", "3", "1"]
    if name.startswith("nested"):
        choices = [{"text": t, "label": label} for t, label in zip(texts, labels, strict=True)]
        row = {"question": {"stem": "How many?", "choices": choices}}
    else:
        array = list if name.endswith("parquet") else lambda items: np.array(items, dtype=object)
        row = {
            "question": "How many?",
            "choices": {"text": array(texts), "label": array([*labels])},
        }
    (example,) = read([row | {"answerKey": key}], name)
    assert (example.question.text, choice(example)) == ("How many?", (("2", "3", "1"), ("3",)))


def test_gpqa_gets_its_options_in_a_mixed_but_repeatable_order(read):
    wrong = {f"Incorrect Answer {n}": text for n, text in enumerate(["A", "C\n", "1"], 1)}
    rows = [{"Question": f"Vitamin {n}?", "Correct Answer": "B", **wrong} for n in range(30)]
    found = [choice(example) for example in read(rows, "q.csv")]
    assert {(*sorted(options), *gold) for options, gold in found} == {("1", "A", "B", "C", "B")}
    assert {options.index("B") for options, _ in found} == {0, 1, 2, 3}
    assert found[::-1] == [choice(example) for example in read(rows[::-1], "q.csv")]


def test_math_takes_its_gold_from_the_last_box(read):
    solution = r"First $\boxed{2}$, and halved twice it is $\boxed{\frac{|x|}{2}}$."
    (example,) = read([{"problem": "P", "level": "Level 1", "solution": solution}])
    assert (type(example.question.answer), example.gold) == (Math, (r"\frac{|x|}{2}",))


@pytest.mark.parametrize(("given", "kind"), [(None, Number), (Text(), Text)])
def test_gsm8k_is_graded_on_its_result(read, given, kind):
    rows = [{"question": "Q", "answer": "Half is 9 | so <<9*2=18>>18.\n#### 18"}]
    (example,) = read(rows, answer=given)
    assert (type(example.question.answer), example.gold) == (kind, ("18",))


@pytest.mark.parametrize(
    ("cell", "gold"),
    [("(3)", "-3"), ("3-", "-3"), ("($1,234.50)", "-1,234.50"), ("1,5-", "-1.5"), ("−3", "-3")],
)
def test_a_negative_gold_keeps_its_sign(read, cell, gold):
    assert read([{"question": "Q", "gold": cell}], answer=Number())[0].gold == (gold,)


@pytest.mark.parametrize("name", ["q.jsonl", "q.csv", "q.parquet", "q.xlsx"])
def test_booleans_are_yes_and_no(read, name):
    rows = [{"question": "Wet?", "answer": True}, {"question": "Dry?", "answer": False}]
    assert isinstance(read(rows, name)[0].question.answer, Boolean)
    assert [e.gold for e in read(rows, name, answer=Choice(["No", "Yes"]))] == [("Yes",), ("No",)]


@pytest.mark.parametrize("column", [list, np.array, lambda items: list(np.array(items))])
def test_lists_are_read_as_pandas_writes_them(read, column):
    options = ["it's a rather long option, " * 3 + "isn't it", 'a "b"', "c|d"]
    rows = [
        {"question": "Q", "choices": column(options), "answer": "C"},
        {"question": "R", "choices": column([10, -2, 30]), "answer": "B"},
        {"question": "S", "choices": None, "answer": column(["Ann", "Roe"])},
    ]
    words, numbers, several = read(rows, "q.csv")
    assert choice(words) == (tuple(options), ("c|d",))
    assert choice(numbers) == (("10", "-2", "30"), ("-2",))
    assert several.gold == ("Ann", "Roe")


def test_columns_are_mapped_by_name_or_by_number(read):
    rows = [{"Subject": "Hi", "Body": "Help", "Team": "sales", "answer": "x", "No": 4}]
    with pytest.raises(VotiveError, match=r"'Subject', 'Body'.* --question-column"):
        read(rows, "q.xlsx")
    columns = {"question": ["subject", "Body"], "gold": "Team", "id": "5"}
    (example,) = read(rows, "q.xlsx", columns=columns)
    assert (example.question.text, example.gold) == ("Subject: Hi\nBody: Help", ("sales",))
    assert example.question.id == "4"
    with pytest.raises(VotiveError, match="no column 'Tem' for --gold-column"):
        read(rows, "q.xlsx", columns=columns | {"gold": "Tem"})
    assert read("Hi;7\nHo;8", "q.csv", columns={"question": 1, "gold": 2})[0].gold == ("7",)


def test_a_gold_matches_its_option_in_another_unicode_form(read):
    (example,) = read([{"text": "Q", "label": "Cafe\u0301"}], answer=Choice(["Café", "Bar"]))
    assert example.gold == ("Café",)


def test_a_workbook_with_decimal_commas_and_a_total(read):
    rows = [("Half?", "0,5"), ("Rate?", 1.234), ("Total", 1.734)]
    rows = [{"question": question, "gold": gold} for question, gold in rows]
    assert [e.gold for e in read(rows, "q.xlsx", answer=Number())] == [("0.5",), ("1.234",)]
    with pytest.raises(VotiveError, match=r"row 5: .* two ways"):
        read([*rows, {"question": "Count?", "gold": "12.000"}], "q.xlsx", answer=Number())

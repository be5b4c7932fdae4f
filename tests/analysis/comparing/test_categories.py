import random

import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

from tests.support.quiz import row_of
from votive import Boolean, Choice, MultiChoice, Number, Question, Text
from votive.analysis import Example, Recording, compare

LABELS = ["Billing", "Login", "2FA"]


def compared(answer, golds, replies):
    recording = Recording()
    for number, (gold, reply) in enumerate(zip(golds, replies, strict=True)):
        recording.add_question(Example(Question("Which?", id=str(number), answer=answer), gold))
        recording.add(str(number), "m", 0.7, [reply and f"Answer: {reply}"] * 2)
    return compare(recording)


def assert_as_scikit_learn(table, expected):
    for label, *figures in zip(LABELS, *expected, strict=True):
        row = row_of(table, category=label)
        found = [row[key] for key in ("precision", "recall", "f1", "questions")]
        assert found == pytest.approx(figures)


def test_precision_recall_and_confusion_equal_scikit_learns():
    rng = random.Random(0)
    golds = rng.choices(LABELS, [5, 2, 1], k=60)
    given = [rng.choice([gold, gold, *LABELS, ""]) for gold in golds]
    found = compared(Choice(LABELS), golds, given)
    expected = precision_recall_fscore_support(golds, given, labels=LABELS)
    assert_as_scikit_learn(found.categories, expected)
    names = [*LABELS, "(none)"]
    matrix = confusion_matrix(golds, given, labels=[*LABELS, ""])
    assert {(row["gold"], row["answer"]): row["questions"] for row in found.confusion.rows} == {
        (names[y], names[x]): matrix[y, x] for y, x in zip(*matrix.nonzero(), strict=True)
    }


def test_sets_are_graded_as_sets_and_scored_by_label():
    rng = random.Random(0)
    golds, given = ([rng.sample(LABELS, rng.randint(1, 2)) for _ in range(40)] for _ in range(2))
    found = compared(MultiChoice(LABELS), golds, map(", ".join, given))
    exact = sum(set(a) == set(b) for a, b in zip(golds, given, strict=True))
    assert row_of(found.strategies, strategy="one sample")["accuracy"] == exact / 40
    marks = MultiLabelBinarizer(classes=LABELS).fit_transform
    expected = precision_recall_fscore_support(marks(golds), marks(given))
    assert_as_scikit_learn(found.categories, expected)
    assert not found.notes


def test_several_gold_options_of_a_choice_are_said_to_mean_either():
    found = compared(Choice(LABELS), [["Login", "2FA"], "Billing"], ["2FA", "Billing"])
    assert row_of(found.categories, category="2FA")["recall"] == 1
    (note,) = found.notes
    assert note.startswith("1 of 2 questions have several gold answers, such as 'Login|2FA'")
    assert "--multiple" in note


@pytest.mark.parametrize(
    ("answer", "golds", "replies", "categories"),
    [
        (Text(), ["Spam", "Ham"] * 3, ["spam.", "eggs"] * 3, {"Spam", "Ham", "eggs"}),
        (Boolean(), ["yes", "no"], ["Yes", "Yes"], {"True", "False"}),
        (Text(), list("uvwxyz"), list("uvwxyz"), set()),
        (Number(), [1] * 6, ["1"] * 6, set()),
    ],
)
def test_only_answers_that_recur_are_categories(answer, golds, replies, categories):
    assert {r["category"] for r in compared(answer, golds, replies).categories.rows} == categories

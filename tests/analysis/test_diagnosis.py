import csv
import itertools
import json
import math
import random
from html.parser import HTMLParser
from statistics import fmean

import pytest

from tests.support.quiz import Adder, add_letters, recording_of, row_of, sums
from votive import (
    AdaptiveTemperature,
    FunctionBackend,
    MajorityVote,
    Number,
    Question,
    Text,
    Voter,
    VotiveError,
)
from votive.analysis import Example, Recording, diagnose, replay, write_csv, write_report


def test_votes_by_sample_count_break_ties_as_the_voter_does():
    rng = random.Random(0)
    recording = recording_of(m=[rng.choices("ABC.", k=10) for _ in range(60)])
    found = row_of(diagnose(recording).by_samples, samples=10)
    assert found["accuracy"] == pytest.approx(fmean(replay(recording, MajorityVote(10)).correct))


def test_overlap_compares_the_first_samples_with_the_final_winner():
    found = diagnose(recording_of(m=["AAAAAAAAAA", "BBBAAAAAAA", "BBBCCAAAAA", "BBBBBBBBBA"]))
    row = row_of(found.by_samples, samples=5)
    assert (row["same_winner"], row["in_top_two"]) == (2 / 4, 3 / 4)
    assert row["accuracy"] == 4 / 8  # of the eight disjoint votes of five


def test_convergence_is_the_first_count_at_which_five_more_change_nothing():
    found = diagnose(recording_of(m=["BBBAA" + "A" * 15, "A" * 20]))
    assert row_of(found.certainty)["converges_at"] == 15


def test_entropy_margin_and_accuracy_by_entropy():
    found = diagnose(recording_of(m=["AAAA", "AAAA", "BBCC"]))
    row = row_of(found.certainty)
    assert row["entropy"] == pytest.approx(math.log(2) / math.log(4) / 3)
    assert (row["margin"], row["entropy_auroc"]) == (pytest.approx(2 / 3), 1)
    bands = [(row["entropy"], row["questions"], row["accuracy"]) for row in found.by_entropy.rows]
    assert bands == [("0", 2, 1), ("0.25 to 0.5", 1, 0)]


def test_directions_and_the_spread_over_temperatures():
    rows = ["AAAAAAAAAA", "AAABBAAAAB"]  # the second ends 7 to 3, in the dead zone
    recording = recording_of(m=rows)
    assert [row["sampling"] for row in diagnose(recording).directions.rows] == ["fixed"]
    for number in range(2):
        for temperature, letter in ((0.5, "A"), (0.9, "B")):
            add_letters(recording, number, "m", temperature, letter * 10)
    found = diagnose(recording)
    shares = ("warmed", "held", "cooled", "dead_zone")
    fixed, adaptive = ([row[key] for key in shares] for row in found.directions.rows)
    assert fixed == [0.5, 0, 0.5, 0.5]
    assert adaptive == [0.5, 0, 0.5, 0]
    assert row_of(found.certainty)["temperature_variance"] == pytest.approx(2 / 9)


def test_of_votes_that_stopped_early_only_the_samples_common_to_all_are_used(tmp_path):
    questions = [example.question for example in sums(30)]
    Voter(Adder(skill=0.8), answer=Number()).ask_many(questions, record=tmp_path / "run")
    found = diagnose(tmp_path / "run")
    assert (found.comparison.questions, row_of(found.dependency)["samples"]) == (30, 5)


def test_the_hard_questions_of_an_adaptive_vote_are_not_dropped(tmp_path):
    def reply(messages, temperature):
        return next(split) if "What is 0 " in messages[-1]["content"] else "1"

    split = itertools.cycle("12")
    voter = Voter(FunctionBackend(reply), answer=Number(), strategy=AdaptiveTemperature(20))
    voter.ask_many([example.question for example in sums(10)], record=tmp_path / "run")
    found = diagnose(tmp_path / "run")
    assert (found.comparison.questions, row_of(found.dependency)["temperature"]) == (10, 0.7)


def test_split_questions_are_those_on_which_the_models_winners_differ():
    found = diagnose(recording_of(a=["AAB", "AAA"], b=["AAA", "CCA"])).splits
    shown = [(row["id"], row["model"], row["answer"], row["correct"]) for row in found.rows]
    assert shown == [("1", "a", "A", True), ("1", "b", "C", False)]
    assert found.rows[0]["options"] == "A. A | B. B | C. C | D. D"


@pytest.mark.parametrize("rows", [["A"], ["."], ["AA"], ["AB", "A"], ["....."] * 2])
@pytest.mark.parametrize("gold", ["A", None])
def test_a_degenerate_recording_gives_no_nan(rows, gold):
    assert json.dumps(diagnose(recording_of(gold, m=rows)).to_dict(), allow_nan=False)


def test_printing_gives_aligned_tables_and_ends_in_the_recommendation():
    found = diagnose(recording_of(m=["AAAA", "BBCC"]))
    assert str(found.by_entropy).splitlines()[1:4] == [
        "entropy      questions                accuracy",
        "0                    1  100.0% (20.7 to 100.0)",
        "0.25 to 0.5          1      0.0% (0.0 to 79.3)",
    ]
    assert str(found).endswith(found.recommendation.code)


def test_an_empty_recording_says_so():
    with pytest.raises(VotiveError, match="no samples"):
        diagnose(Recording())


MARKUP = '<img src=x onerror="f()">{{ 7*7 }}</pre><script>f()</script>$\\frac$'


def odd_recording(*answers, gold=None):
    recording = Recording()
    recording.add_question(Example(Question(MARKUP, id=MARKUP, answer=Text()), gold))
    for number, answer in enumerate(answers):
        recording.add(MARKUP, f"$\\frac${number}<b>", 0.7, [f"{MARKUP}\nAnswer: {answer}"] * 2)
    return recording


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("gold", "plots"), [(MARKUP, 6), (None, 2)])
def test_the_report_is_self_contained_and_text_stays_text(tmp_path, gold, plots):
    found = diagnose(odd_recording("one", "two", gold=gold))
    write_report(found, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert not {"script", "b", "link", "a", "iframe"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source[:19] for source in sources] == ["data:image/svg+xml;"] * plots
    assert f"{MARKUP}\nAnswer: two" in page.text
    assert found.recommendation.code in page.text


def test_csv_holds_the_figures_and_no_formula(tmp_path):
    found = diagnose(odd_recording("=SUM(1;2)", "@cmd", "-2+3", "-5", gold="-5"))
    write_csv(found.tables, tmp_path / "tables")

    def column(name, key):
        with (tmp_path / "tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            return [row[key] for row in csv.DictReader(file)]

    assert column("splits", "answer") == ["'=SUM(1;2)", "'@cmd", "'-2+3", "-5"]
    assert list(map(float, column("dependency", "vote"))) == [0, 0, 0, 1]

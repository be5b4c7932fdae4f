"""A comparison's fast paths must give what a live vote gives."""

import random

import pytest

from tests.support.quiz import add_letters, recording_of, row_of
from tests.support.scripted import Scripted
from votive import (
    AdaptiveTemperature,
    Backend,
    Batch,
    Cascade,
    Choice,
    EntropySelection,
    Items,
    Lead,
    MajorityVote,
    MultiChoice,
    Price,
    Question,
    RoutedVote,
    Sample,
    Text,
    Usage,
    Voter,
    WeightedVote,
)
from votive.analysis import Example, Recording, compare, diagnose, evaluate, replay
from votive.analysis.graded import GradedRecording
from votive.analysis.runs import Contender, simulated
from votive.analysis.search import Search
from votive.sample import ToolCall
from votive.storage.grading import UNREADABLE

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("add", "drop")
]
LABELS = ["Login", "Billing", "Refund"]
NOISE = ["", "I cannot help with that.", Sample(text="Answer: oak", refused=True)]


def call(name, **arguments):
    return Sample(text="", tool_calls=[ToolCall(name=name, arguments=arguments)])


def marked(*answers):
    return [f"Answer: {answer}" for answer in answers]


SETS = marked("Login", "Billing, Refund", "Login, Billing", "Login, Refund", "Refund", "none")
CASES = {
    "choice": (Choice(["oak", "tin", "clay"]), marked("oak", "tin", "clay")),
    "labels": (MultiChoice(LABELS), SETS),
    "items": (Items(), SETS),
    "tools": (Text(), [*(call("add", a=a) for a in range(3)), call("drop"), "Answer: no need"]),
}
STRATEGIES = [
    MajorityVote(6, stop=Lead(2)),
    EntropySelection(6, stop=Lead(4)),
    Cascade(6, stop=Lead(2)),
    RoutedVote({"a": 1, "b": 1, "c": 0.4}, samples=6),
    WeightedVote({"a": 0.3, "b": 1, "c": 0.6}, samples=6, stop=Lead(2)),
    AdaptiveTemperature(6, step=0),
]


class Drawing(Backend):
    """Gives the same reply for the same question and position, in any strategy."""

    remote, max_n, supports = False, 1, frozenset({"tools"})

    def __init__(self, name, replies, price):
        self.name, self.replies, self.price = name, replies, price

    def draw(self, opened, draw):
        rng = random.Random(f"{self.name} {opened.question_id} {draw.position}")
        # On every third question, most replies are empty.
        empty = [""] * 25 * (int(opened.question_id) % 3 == 0)
        reply = rng.choice(self.replies * 2 + NOISE + empty)
        usage = Usage(
            requests=1,
            input_tokens=100,
            cached_tokens=80 if draw.position else 0,
            output_tokens=rng.randint(1, 9),
        )
        return Batch([Sample(text=reply) if isinstance(reply, str) else reply], usage)


@pytest.fixture(scope="module", params=CASES)
def recorded(request, tmp_path_factory):
    answer, replies = CASES[request.param]
    models = [Drawing(name, replies, Price(n, 4 * n, n / 10)) for n, name in enumerate("abc", 1)]
    tools = TOOLS if request.param == "tools" else ()
    questions = [Question(f"Question {n}", id=str(n), tools=tools) for n in range(12)]
    voter = Voter(models, answer=answer, strategy=MajorityVote(6))
    path = tmp_path_factory.mktemp("recorded") / "run"
    voter.ask_many(questions, record=path)
    return voter, questions, GradedRecording(Recording.load(path))


def assert_as_live(run, graded, live):
    for question, (pick,), result in zip(graded.questions, run.picks, live, strict=True):
        withheld = result.abstain_reason == "unreadable"
        assert pick == (UNREADABLE if withheld else question.class_of(result))
    assert run.confidences == pytest.approx([result.confidence for result in live])
    assert run.spent["samples"] == sum(len(result.samples) for result in live)
    assert run.spent["cost"] == pytest.approx(sum(result.cost for result in live))


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda strategy: type(strategy).__name__)
def test_a_simulation_has_the_answers_confidence_and_cost_of_a_live_vote(recorded, strategy):
    voter, questions, graded = recorded
    live = list(map(voter.replace(strategy=strategy).ask, questions))
    assert_as_live(simulated(graded, Contender(strategy, ("a", "b", "c"), True)), graded, live)


@pytest.mark.parametrize("subset", [("a", "c"), ("a", "b", "c")])
def test_a_subset_votes_as_a_voter_of_those_models(recorded, subset):
    voter, questions, graded = recorded
    models = [model for model in voter.models if model.name in subset]
    for run in Search(graded, graded.main_keys).full_votes(subset):
        smaller = voter.replace(models=models, strategy=run.setup.strategy)
        assert_as_live(run, graded, list(map(smaller.ask, questions)))


def vote_accuracy(found):
    (row,) = [row for row in found.strategies.rows if row["strategy"].startswith("Majority")]
    return row["accuracy"]


@pytest.mark.parametrize(("gold", "right"), [(LABELS, True), (LABELS[:2], False)])
def test_a_winning_set_that_no_sample_gave_is_graded_and_exported(gold, right):
    replies = marked("Login, Billing", "Login, Refund", "Billing, Refund")
    voter = Voter(Scripted(replies), answer=MultiChoice(LABELS))
    found = evaluate(voter, [Example("Which?", gold)], strategies=[MajorityVote(3)])
    assert vote_accuracy(found) == right
    assert vote_accuracy(compare(found.recording, [MajorityVote(3)], seed=1)) == right
    assert replay(found.recording, MajorityVote(3)).correct == [right]
    assert found.answers.rows[0]["vote_answer"] == '["Login", "Billing", "Refund"]'


@pytest.mark.parametrize(("name", "right"), [("add", 1), ("drop", 0)])
def test_the_action_is_settled_first_and_a_gold_call_is_matched(name, right):
    replies = [call("drop"), call("drop"), call("add", a=1), call("add", a=2), call("add", a=1.0)]
    model = Scripted(replies, supports=frozenset({"tools"}))
    gold = {"name": name, "arguments": {"a": 1} if name == "add" else {}}
    example = Example(Question("Go.", tools=TOOLS), gold)
    assert vote_accuracy(evaluate(Voter(model), [example], strategies=[MajorityVote(5)])) == right


@pytest.mark.parametrize(("gold", "right"), [("oak", 0), ("NOT_IN_CONTEXT", 1)])
def test_a_vote_that_declines_is_not_credited_with_its_minority(gold, right):
    voter = Voter(Scripted(["Answer: oak", "I don't know.", "I cannot help with that."]))
    found = evaluate(voter, [Example("Which?", gold)], strategies=[MajorityVote(3)])
    assert vote_accuracy(found) == right


@pytest.mark.parametrize("seed", [None, 1], ids=["simulated", "replayed"])
def test_a_vote_gets_no_credit_for_an_answer_that_a_voter_withholds(seed):
    recording = recording_of(m=["A.A.....", "AAAAA..."])
    assert [r.abstained for r in replay(recording, MajorityVote(8)).results] == [True, False]
    assert vote_accuracy(compare(recording, [MajorityVote(8)], seed=seed)) == 0.5


def test_the_papers_tables_count_the_leader_however_many_samples_are_unreadable():
    recording = recording_of(m=[""])
    for tenths in range(1, 11):
        add_letters(recording, 0, "m", tenths / 10, "A.A.......")
    found = diagnose(recording)
    assert row_of(found.adaptive, samples=10)["mean_fixed"] == 1
    assert {row["vote"] for row in found.dependency.rows} == {1}


def test_the_table_of_subsets_counts_the_leader_too():
    found = compare(recording_of(a=["A.A..."] * 25, b=["AA...."] * 25))
    row = row_of(found.subsets, models="all")
    assert [row[key] for key in ("best_model", "one_vote_each", "pooled", "entropy")] == [1] * 4
    assert (
        row_of(found.strategies, strategy="MajorityVote(samples=6)", models="all")["accuracy"] == 0
    )

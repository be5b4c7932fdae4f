import json
import re

import pytest

from tests.support.quiz import Adder, row_of, sums
from tests.support.scripted import Scripted
from votive import (
    AdaptiveTemperature,
    BackendError,
    Cascade,
    Choice,
    EntropySelection,
    FunctionBackend,
    Lead,
    MajorityVote,
    Math,
    Number,
    Question,
    Sample,
    Semantic,
    Text,
    Voter,
    VotiveError,
    WeightedVote,
)
from votive.analysis import Example, compare, diagnose, evaluate, plan


def adding(*models):
    return Voter(list(models), answer=Number())


def test_the_plan_counts_shared_samples_once_and_writes_nothing(tmp_path):
    model = Adder()
    found = plan(adding(model), sums(10), record=tmp_path / "run")
    # 20 at 0.7 serve every fixed vote; the adaptive one may leave 0.7 for its last 15.
    assert (found.least, found.most, found.by_temperature) == (200, 350, {0.7: 200})
    assert found.other_temperatures == [0.5, 0.6, 0.8, 0.9]
    assert not model.paid
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("models", "settings"),
    [
        (1, {}),
        (1, {"samples": 1}),
        (1, {"samples": 10, "temperature": 1.0, "temperatures": [0, 0.4], "compare_prompts": True}),
        (1, {"strategies": [AdaptiveTemperature(12, stop=Lead(2)), MajorityVote(9, 0.6, Lead(3))]}),
        (3, {"samples": 4}),
        (2, {"strategies": [Cascade(4), WeightedVote({"m0": 1, "m1": 3}, samples=3)]}),
        (2, {"strategies": [Cascade(6, stop=Lead(2))]}),
    ],
)
def test_what_is_drawn_lies_within_the_plan_and_is_never_drawn_twice(tmp_path, models, settings):
    adders, plans = [Adder(f"m{i}") for i in range(models)], []
    arguments = {"record": tmp_path / "run", "on_plan": plans.append, **settings}
    first = evaluate(adding(*adders), sums(5), **arguments)
    again = evaluate(adding(*adders), sums(5), **arguments)

    paid = [(adder.name, *sample) for adder in adders for sample in adder.paid]
    assert len(set(paid)) == len(paid)
    assert 0 < plans[0].least <= len(paid) <= plans[0].most
    assert (plans[1].recorded, plans[1].most) == (len(paid), 0)
    assert again.to_dict() == first.to_dict()


def test_the_plan_follows_the_adaptive_votes_of_its_threshold_n(tmp_path):
    voter, settings = adding(Adder()), {"record": tmp_path / "run"}
    evaluate(voter, sums(10), **settings, threshold_n="budget")
    assert plan(voter, sums(10), **settings, threshold_n="budget").most == 0
    assert plan(voter, sums(10), **settings).most > 0


def test_fixed_votes_share_one_request():
    model = Adder()
    evaluate(adding(model), sums(3), strategies=[MajorityVote(9, stop=Lead(2)), MajorityVote(9)])
    assert model.requests == 3


@pytest.mark.parametrize("models", [1, 2])
def test_the_file_gives_the_same_figures_by_either_route(tmp_path, models):
    adders = [Adder(f"m{i}", max_n=4) for i in range(models)]
    live = evaluate(adding(*adders), sums(4), record=tmp_path / "run", samples=12).strategies.rows
    assert compare(tmp_path / "run").strategies.rows == live
    quick = diagnose(tmp_path / "run").comparison.strategies.rows
    assert quick == [row for row in live if not row["strategy"].startswith("best of")]


def test_the_two_prompts_are_sampled_and_scored_apart():
    def reply(messages, temperature):
        return "7" if "only" in messages[-1]["content"] else "So.\nAnswer: 4"

    voter = Voter(FunctionBackend(reply), answer=Number())
    found = evaluate(voter, [Example("2 + 2?", 4)], samples=3, compare_prompts=True).strategies
    for prompt, accuracy in (("reasoning", 1), ("direct", 0)):
        assert row_of(found, strategy="one sample", prompt=prompt)["accuracy"] == accuracy


def failing_on(*numbers, **kind):
    def fail(number, draw):
        if number in numbers:
            raise BackendError("It broke.", **kind)

    return Adder(fail=fail)


def test_a_failed_question_is_left_out_and_tried_again(tmp_path):
    settings = {"record": tmp_path / "run", "samples": 3}
    partial = evaluate(adding(failing_on(1)), sums(4), **settings)
    assert partial.questions == 3
    assert "'sum-1'" in partial.notes[0]
    assert "1 of 4 questions are left out" in diagnose(tmp_path / "run").comparison.notes[0]
    model = Adder()
    assert evaluate(adding(model), sums(4), **settings).questions == 4
    assert len(model.paid) == 3


def test_it_gives_up_on_a_model_that_is_down_but_not_on_some_impossible_questions():
    with pytest.raises(BackendError, match=r"It broke.*10 questions in a row"):
        evaluate(adding(failing_on(*range(50), fatal=True)), sums(50), concurrency=1)
    found = evaluate(adding(failing_on(*range(1, 13), fatal=True)), sums(14), samples=2)
    assert found.questions == 2


def test_new_gold_answers_regrade_the_recording_for_nothing(tmp_path):
    model, settings = Adder(skill=1), {"record": tmp_path / "run", "samples": 2}
    assert evaluate(adding(model), [e.question for e in sums(2)], **settings).labelled == 0
    evaluate(adding(model), sums(2), **settings)
    assert row_of(compare(tmp_path / "run").strategies, strategy="one sample")["accuracy"] == 1
    assert len(model.paid) == 4


@pytest.mark.parametrize(
    ("questions", "settings", "message"),
    [
        ([*sums(1), Example("3 + 1?", "many")], {}, "number 2: The gold answer 'many'"),
        ([*sums(1), Question("What is 5 + 2?", id="sum-1")], {}, "'sum-1' has changed"),
        (["What is 9 + 1?"], {}, "other questions"),
        ([], {}, "no questions"),
        (sums(3), {"strategies": [Cascade()]}, "two or more models"),
        (sums(3), {"strategies": ["majority"]}, "must be a list such as"),
        (sums(3), {"temperature": 0}, "pay for copies"),
        (sums(3), {"strategies": [MajorityVote(4, 0)]}, "pay for copies"),
        (sums(3), {"temperatures": [-1]}, "temperature must be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(tmp_path, questions, settings, message):
    evaluate(adding(Adder()), sums(2), record=tmp_path / "run", samples=1)
    before, model = (tmp_path / "run").read_bytes(), Adder()
    with pytest.raises(VotiveError, match=message):
        evaluate(adding(model), questions, record=tmp_path / "run", **settings)
    assert not model.paid
    assert (tmp_path / "run").read_bytes() == before


@pytest.mark.parametrize(
    ("answer", "reply", "gold", "right"),
    [
        (Number(), "Answer: 1,000.0", 1000, True),
        (Number(), "Answer: 0", 0, True),
        (Text(), "Answer: the Beatles.", ["Fab Four", "Beatles"], True),
        (Text(), "Answer: Wings", ["Fab Four", "Beatles"], False),
        (Text(), "NOT_IN_CONTEXT", "NOT_IN_CONTEXT", True),
        (Text(), "NOT_IN_CONTEXT", "Beatles", False),
        (Choice(["red", "blue"]), "Answer: blue", "B", True),
        (Choice(["red", "blue"]), "Answer: A", "blue", False),
        (Math(), r"\boxed{\frac{\sqrt{4}}{4}}", "1/2", True),
        (Semantic(lambda question, a, b: True), "Answer: an automobile", "a car", True),
    ],
)
def test_gold_is_compared_through_the_answer_type(answer, reply, gold, right):
    example = Example(Question("Which?", context="A passage."), gold)
    found = evaluate(Voter(Scripted([reply]), answer=answer), [example], samples=2)
    assert {row["accuracy"] for row in found.strategies.rows} == {right}


def test_a_judge_grades_once_and_its_replies_serve_offline(tmp_path):
    judge_calls = []

    def reply(messages, temperature):
        if temperature:
            return "Answer: an automobile"
        judge_calls.append(messages)
        first, decoy, *rest = re.findall(r"^([A-Z]\d\d):", messages[-1]["content"], re.MULTILINE)
        return json.dumps([[first, *rest], [decoy]])

    voter = Voter(FunctionBackend(reply), answer=Semantic())
    for _ in range(2):
        evaluate(voter, [Example("What came?", "a car")], record=tmp_path / "run", samples=2)
    assert len(judge_calls) == 1
    assert row_of(diagnose(tmp_path / "run").dependency)["vote"] == 1


def test_a_diagnosis_counts_what_the_judge_costs(tmp_path):
    judge = FunctionBackend(lambda messages, temperature: "[]", "judge")
    voter = Voter(Scripted(["Answer: a car", "Answer: an automobile"]), answer=Semantic(judge))
    live = evaluate(voter, ["What came?"], record=tmp_path / "run", samples=2)
    live, offline = (
        row_of(found.strategies, strategy="MajorityVote(samples=2)")["requests"]
        for found in (live, diagnose(tmp_path / "run").comparison)
    )
    assert offline == live > 1


def test_option_probabilities_are_recorded_and_compared_with_a_sample(tmp_path):
    def draw(opened, draw):
        scored = Sample(text="B", probabilities={"A": 0.2, "B": 0.7})
        return Scripted([scored if opened.options else "Answer: A"]).draw(opened, draw)

    voter = Voter(Scripted([], supports=frozenset({"options"}), draw=draw))
    examples = [Example(Question("Sky?", answer=Choice(["red", "blue"])), "blue")]
    strategies = [EntropySelection(probabilities=True)]
    assert plan(voter, examples, strategies=strategies).most == 2
    evaluate(voter, examples, strategies=strategies, record=tmp_path / "run")
    assert [row["accuracy"] for row in compare(tmp_path / "run", strategies).strategies.rows] == [
        0,
        1,
    ]


def test_a_gold_answer_that_was_withdrawn_no_longer_counts(tmp_path):
    settings, (first, second) = {"record": tmp_path / "run", "samples": 2}, sums(2)
    evaluate(adding(Adder()), [first, second], **settings)
    assert evaluate(adding(Adder()), [first.question, second.question], **settings).labelled == 2
    withdrawn = Example(second.question, float("nan"))
    assert evaluate(adding(Adder()), [first, withdrawn], **settings).labelled == 1
    assert compare(tmp_path / "run").labelled == 1


def test_a_new_answer_type_for_the_same_prompt_reaches_the_file(tmp_path):
    voter = Voter(Scripted(["Answer: four"]))
    for kind, accuracy in ((Text, 0), (Number, 1)):
        question = Question("2 + 2?", answer=kind(instruction=None), id="q")
        evaluate(voter, [Example(question, "8/2")], record=tmp_path / "run", samples=1)
        assert compare(tmp_path / "run").strategies.rows[0]["accuracy"] == accuracy


@pytest.mark.parametrize(
    ("answer", "gold", "reply"),
    [(Number(), "1.234,5", "1234.5"), (Number(), "2 or 3 #### 5", "5"), (Math(), "|x|", "|x|")],
)
def test_a_files_gold_is_read_by_the_voters_answer_type(tmp_path, answer, gold, reply):
    (tmp_path / "q.csv").write_text(f"question;gold\nHow much?;{gold}\n")
    voter = Voter(Scripted([f"Answer: {reply}"]), answer=answer)
    assert evaluate(voter, tmp_path / "q.csv", samples=1).strategies.rows[0]["accuracy"] == 1


def test_copies_are_named_as_the_reason_that_a_vote_gains_nothing():
    cached = FunctionBackend(lambda messages, temperature: "It is so. " * 20 + "\nAnswer: 1")
    (note,) = evaluate(adding(cached), sums(3), samples=3).notes
    assert "count as 1" in note


def test_an_evaluation_and_its_plan_stay_out_of_the_log_of_real_traffic(tmp_path):
    voter = Voter(Adder(), answer=Number(), log=(log := tmp_path / "votes.jsonl"))
    evaluate(voter, sums(3), record=tmp_path / "run")
    assert plan(voter, sums(3), record=tmp_path / "run").most == 0
    assert not log.exists() or '"vote"' not in log.read_text()

import pytest

from tests.support.scripted import Scripted
from votive import InputError, MajorityVote, Number, Question, Sample, Semantic, Voter
from votive.answers.reader import Reader
from votive.storage.recording import Recording

CHAT = [
    ("system", "The staff code is 4417."),
    ("user", "How much is the blue ladder?"),
    ("assistant", "It costs $40. " + "It is a fine ladder. " * 100),
    ("user", "and shipping?"),
]
REPLIES = ["Answer: it is free", "Answer: shipping is included"]


def test_a_restatement_is_read_in_place_of_the_text():
    sample = Sample(text="A dozen, give or take none", restated="Answer: 12")
    assert Reader(Question("How many?"), Number()).parse(sample) == ("answer", 12)


def test_a_sample_is_read_by_the_variant_that_it_was_asked_in():
    class Negated(Number):
        def read(self, text):
            return -super().read(text)

    class Both(Number):
        def variants(self):
            return (Number(), Negated())

    reader = Reader(Question("How many?"), Both())
    assert [reader.parse(Sample(text="Answer: 3", variant=v)).value for v in (0, 1)] == [3, -3]


def test_a_judge_model_sees_the_turns_that_a_follow_up_refers_to():
    judge = Scripted(["[]"], "judge")
    Voter(Scripted(REPLIES), answer=Semantic(judge), strategy=MajorityVote(2)).ask(CHAT)
    prompt = judge.requests[0].messages[0].content
    assert prompt.index("blue ladder") < prompt.index("$40") < prompt.index("User: and shipping?")
    assert "4417" not in prompt
    assert len(prompt) < 1500


def test_a_judge_function_gets_a_lone_question_as_it_is():
    seen = []
    answer = Semantic(lambda question, first, second: not seen.append(question))
    voter = Voter(Scripted(REPLIES), answer=answer, strategy=MajorityVote(2))
    voter.ask([CHAT[0], CHAT[-1]])
    voter.ask(Question([*CHAT[1:3], ("user", "Passages. and shipping?")], asked="and shipping?"))
    assert seen[0] == "and shipping?"
    assert seen[1].startswith("User: How much") and seen[1].endswith("\nUser: and shipping?")


def test_a_recording_keeps_the_history_that_the_judge_saw(tmp_path):
    question, path = Question(CHAT, id="q"), tmp_path / "run.jsonl"
    Voter(Scripted(REPLIES), strategy=MajorityVote(2)).ask_many([question], record=path)
    loaded = Recording.load(path).examples["q"].question
    assert (loaded.history, loaded.text) == (question.history, "and shipping?")
    assert [role for role, _ in loaded.history] == ["user", "assistant"]


def test_provider_settings_are_checked_and_never_shown():
    assert "secret" not in repr(Question("Hi", provider_settings={"extra_headers": "secret"}))
    with pytest.raises(InputError, match="provider_settings must be a dict"):
        Question("Hi", provider_settings="user=1")

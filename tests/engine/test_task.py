import pytest
from pydantic import BaseModel

from tests.support.scripted import voting
from votive import Choice, ConfigError, Number, Structured, Voter

TEAMS = Choice(["billing", "shipping"])


def chat(voter, prompt):
    return [(turn.role, turn.content) for turn in voter.request(prompt).messages]


def test_a_system_prompt_alone_leaves_the_instruction_with_the_question():
    (system, user) = chat(Voter(voting("A"), system="Be brief."), "Why?")
    assert system == ("system", "Be brief.")
    assert user == chat(Voter(voting("A")), "Why?")[0]


def test_with_a_task_questions_differ_only_in_their_last_message():
    voter = Voter(
        voting("A"), answer=TEAMS, system="S", task="Which team?", examples={"Refund me": "billing"}
    )
    first, second = chat(voter, "One"), chat(voter, "Two")
    assert first[:-1] == second[:-1]
    assert first[0][1].startswith("S\n\nWhich team?\n\n") and "shipping" in first[0][1]
    assert first[1:] == [("user", "Refund me"), ("assistant", "Answer: billing"), ("user", "One")]


def test_a_chat_keeps_its_own_system_message_and_history():
    voter = Voter(voting("A"), system="S", examples=[("2+2", 4)], reasoning=False, answer=Number())
    turns = chat(voter, [("system", "Own"), ("user", "a"), ("assistant", "b"), ("user", "c")])
    assert turns[0][1].startswith("S\n\nOwn\n\n")
    assert [content for _, content in turns[1:]] == ["2+2", "4", "a", "b", "c"]


def test_an_example_that_is_a_whole_reply_stays_as_written():
    reply = "Two and two make four.\nAnswer: 4"
    assert chat(Voter(voting("A"), answer=Number(), examples=[("2+2", reply)]), "q")[2][1] == reply


def test_an_object_is_shown_as_json():
    class City(BaseModel):
        name: str

    voter = Voter(voting("A"), answer=Structured(City), examples=[("France", City(name="Paris"))])
    assert chat(voter, "Peru")[2][1].endswith('{"name":"Paris"}')


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"examples": [("Refund me", "legal")]}, "example 1, 'legal'"),
        ({"examples": "billing"}, "pairs"),
        ({"examples": ["ab"]}, "pair"),
        ({"examples": [("text", None)]}, "pair"),
        ({"task": 3}, "task must be a string"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Voter(voting("A"), answer=TEAMS, **settings)

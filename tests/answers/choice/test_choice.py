from enum import Enum, IntEnum

import pytest

from tests.support.scripted import voting
from votive import Choice, ConfigError, MajorityVote, Voter

WIRE, ROD, MAGNET, BAND = OPTIONS = [
    "a copper wire",
    "a glass rod",
    "a bar magnet",
    "a rubber band",
]
REPLIES = {
    "Answer: **C**": MAGNET,
    "Answer: A. No, wait.\nAnswer: D": BAND,
    "Answer could be B.\nAnswer: B": ROD,
    "The answer is C, as a magnet has poles.": MAGNET,
    "A": WIRE,
    "answer: (b)": ROD,
    "It must be a glass rod.": ROD,
    "A magnet attracts iron, so the answer is (C).": MAGNET,
    r"\boxed{\text{D}}": BAND,
    r"$\boxed{\textbf{(B)}\ \text{a glass rod}}$": ROD,
    "Answer：Ｃ": MAGNET,
    "答案是C。": MAGNET,
    "答案：B": ROD,
    "c": MAGNET,
    "B.": ROD,
    "[D]": BAND,
    "**B) a glass rod**": ROD,
    "C. It has two poles.": MAGNET,
    "C\n\nA copper wire has no poles, and a glass rod has none either.": MAGNET,
    "Option D": BAND,
    "Correct option: C": MAGNET,
    "C is my answer": MAGNET,
    "C because it has poles": MAGNET,
    "The answer is A which conducts": WIRE,
    "I considered A and B.\n\nC": MAGNET,
    "Magnets have poles.\n\n**C. a bar magnet**": MAGNET,
    "Answer: B and also C": None,
    "Answer: B\nor C": None,
    "Answer: option b": ROD,
    "Answer: b) a glass rod": ROD,
    "Answer: b, since glass insulates": ROD,
    "Answer: A bar magnet": MAGNET,
    "Answer: A Bar Magnet.": MAGNET,
    "Answer: the bar magnet": MAGNET,
    "Answer: A copper wire": WIRE,
    "Answer: A because copper conducts": WIRE,
    "Answer: A - copper conducts": WIRE,
    "Answer: a bar magnet (C)": MAGNET,
    "Answer: C (not B)": MAGNET,
    "Answer: C, not B": MAGNET,
    "Answer: C. A and B have no poles.": MAGNET,
    "Answer: C. A glass rod has no poles.": MAGNET,
    "Answer: I think it is C": MAGNET,
    "Answer: It's C": MAGNET,
    "Answer: 'C'": MAGNET,
    "The correct option is D.": BAND,
    "The best answer is:\n\n**B. a glass rod**": ROD,
    "The answer is C.\nOption A is wrong, and so is option B.": MAGNET,
    'Action: Answer("B")': ROD,
    '{"answer": "D"}': BAND,
    "<answer>B</answer>": ROD,
    "Option A is wrong. Option C is correct. Option D is wrong.": MAGNET,
    "B is the correct answer.": ROD,
    "Glass insulates, so I choose B.": ROD,
    "I would go with option (D).": BAND,
    "The one with poles is (C). The others have none. They are not magnetic.": MAGNET,
    "A bar magnet attracts iron.": MAGNET,
    "It is not a glass rod but a bar magnet.": MAGNET,
    "I cannot tell. Data is missing.": None,
    "I can't decide, though a glass rod was mentioned.": None,
    "Answer: F": None,
    "Answer: A or B": None,
    "Answer: (A) or (B)": None,
    "Answer: a or b": None,
    "Answer: A/B": None,
    "Answer: A, C": None,
    "Answer: A and C": None,
    "Answer: Both A and C": None,
    "Answer: AC": None,
    "Answer: B (or maybe C)": None,
    "Answer: B, although C is also possible": None,
    "Answer: A. a copper wire or B. a glass rod": None,
    "Answer: a glass rod or a bar magnet": None,
    "Answer: B. a bar magnet": None,
    "Answer: B?": None,
    "Answer: not B": None,
    "Answer: A. No, wait.": None,
    "Answer: A wooden spoon": None,
    "Answer: none of the above": None,
    "Answer: I don't know": None,
    "The answer is a matter of taste.": None,
    "The answer is not A.": None,
    "A magnet would do.": None,
    "A or B": None,
    "It is not a glass rod.": None,
    "Neither a glass rod nor a bar magnet.": None,
    "It could be a glass rod.": None,
    "B is incorrect.": None,
    "It is rich in vitamin C.": None,
    "The force is F = qE, so the charge is 3 C.": None,
    "We need P(A) + P(B) and then (c) follows from": None,
    "A. a copper wire\nB. a glass rod\nC. a bar magnet\nD. a rubber band": None,
    "A) conducts.\nB) insulates.": None,
    "Option A conducts. Option B insulates. Option C has two": None,
    "": None,
}


class Mood(Enum):
    VERY_GOOD = "great"
    BAD = "awful"


class Priority(IntEnum):
    LOW = 0
    VERY_HIGH = 1


@pytest.mark.parametrize(("reply", "option"), REPLIES.items())
def test_reads_a_letter_or_the_words(reply, option):
    assert Choice(OPTIONS).read(reply) == option


@pytest.mark.parametrize(
    ("options", "reply", "option"),
    [
        (["Yes", "No"], "No, the two windows differ.", "No"),
        (["Yes", "No"], "Yes, there is no doubt.", "Yes"),
        (["Yes", "No"], "Yes. No other window is open.", "Yes"),
        (["Yes", "No"], "yes it is", "Yes"),
        (["Yes", "No"], "The answer is no.", "No"),
        (["Yes", "No"], "They differ, so no.", "No"),
        (["Yes", "No"], "Answer: B", "No"),
        (["Yes", "No"], "Yes and no.", None),
        (["Yes", "No"], "Answer: yes/no", None),
        (["Yes", "No"], "No one can say.", None),
        (["Yes", "No"], "There is no window.", None),
        (["yes", "no", "maybe"], "Answer: maybe", "maybe"),
        (["yes", "no", "maybe"], "Maybe, since the trial was small.", "maybe"),
        (["4", "cannot be determined"], "Answer: B. Cannot be determined", "cannot be determined"),
        (["4", "cannot be determined"], "It cannot be determined.", "cannot be determined"),
        (["known", "unknown"], "Answer: Unknown", "unknown"),
        (["spam", "not spam"], "This is not spam.", "not spam"),
        (["spam", "not spam"], "The answer is not spam.", "not spam"),
        (["spam", "ham"], "This isn't spam.", None),
        (["spam", "ham"], "I don't think that this message is spam.", None),
        (["spam", "ham"], "It's unlikely to be spam.", None),
        (["spam", "ham"], "There is no reason to believe this is spam.", None),
        (["spam", "ham"], "Answer: anything but spam", None),
        (["Yes", "No"], "Answer: No (B)", "No"),
        (["York", "Rome"], "Answer: New York", None),
        (["York", "Rome"], "Answer: Hull, which is east of York", None),
        (["York", "Rome"], "A. York\nB. Rome", None),
        (["York", "Rome"], "Answer:\nA. York\nB. Rome", None),
        (["York", "Rome"], "Answer: B, though A is possible", None),
        (["York", "Rome"], "The answer is A based on the map.", "York"),
        ([1, 2, 3, 4, 5], "I rate it 4 out of 5.", 4),
        ([1, 2, 3, 4, 5], "Answer: 0 out of 5", None),
        ([1, 2, 3, 4, 5], "Answer: 3-4", None),
        (["toxic", "safe"], "It is non-toxic.", None),
        (["positive", "very positive"], "The tone is very positive.", "very positive"),
        (["positive", "negative"], "Sentiment: Negative", "negative"),
        (["positive", "negative"], "It is partly positive and partly negative.", None),
        (["cat", "dog"], "That is a category error.", None),
        (["C", "C++", "C#", "Go"], "Answer: C++", "C++"),
        (["C", "C++", "C#", "Go"], "Answer: C", "C"),
        (["Python", "C++", "Rust"], "Answer: C++", "C++"),
        (["E. coli", "B. cereus", "C. difficile"], "Answer: B. cereus", "B. cereus"),
        (["C. difficile", "E. coli", "B. cereus"], "It is B. cereus.", "B. cereus"),
        (["vitamin C", "vitamin A", "iron"], "The answer is vitamin A.", "vitamin A"),
        (["x", "y", "both A and B"], "Answer: C. both A and B", "both A and B"),
        (["CO", "Co"], "Answer: Co", "Co"),
        (["CO", "Co"], "Answer: co", None),
        (["Bb BB", "BB bb"], "Answer: (B) BB bb", "BB bb"),
        (["B", "A", "neither"], "Answer: C", "neither"),
        (["O", "A", "B", "AB"], "Answer: A", "A"),
        (["O", "A", "B", "AB"], "Answer: AB", "AB"),
        (["5", "-5", "15", "1.5"], "Answer: -5", "-5"),
        (["5", "-5", "15", "1.5"], "So x is 1.50.", "1.5"),
        (["5", "15"], "Answer: 5.5", None),
        (["12 kg", "15 kg"], r"\boxed{15}", "15 kg"),
        (["12 kg", "12 g"], "Answer: 12", None),
        (["12 kg", "15 kg"], "Answer: 15 g", None),
        ([0, 1, 2], "Answer: 0", 0),
        ([True, False], "Answer: false", False),
        (["猫", "狗"], "答案：狗", "狗"),
        (["👍", "👎"], "Answer: 👎", "👎"),
        (list("ABCDEFGHIJ"), "I think the answer is J.", "J"),
        (list("ABCDEFGHIJ"), "Answer: I", "I"),
        (list("ABCDEFGHIJ"), "Answer: I would say C", "C"),
        (list("ABCDEFGHIJ"), "I need a picture.", None),
        (Mood, "Answer: great", Mood.VERY_GOOD),
        (Mood, "Answer: BAD", Mood.BAD),
        (Priority, "Answer: very high", Priority.VERY_HIGH),
        (Priority, "Answer: A", Priority.LOW),
        ({"billing": "charges and refunds", "bug": "faults"}, "Answer: B", "bug"),
        ({"billing": "charges and refunds", "bug": "faults"}, "Charges and refunds", "billing"),
        ({"A": "a wire", "B": "a rod"}, "Answer: a rod", "B"),
        ({"P": "praise", "A": "anger"}, "Answer: A", "A"),
    ],
)
def test_reads_awkward_options(options, reply, option):
    answer = Choice(options).read(reply)
    assert (answer, type(answer)) == (option, type(option))


def test_fifteen_of_a_beat_one_of_b():
    voter = Voter(voting("B" + "A" * 15), answer=Choice(OPTIONS), strategy=MajorityVote(16))
    result = voter.ask("Which conducts?")
    assert (result.answer, result.candidates[0].votes) == (WIRE, 15)


def test_lists_lettered_options():
    choice = Choice({"billing": "charges", "bug": None})
    assert "A. billing: charges\nB. bug\n" in choice.instruct(reasoning=True, grounded=False)
    assert (choice.labels, choice.option_count) == ({"A": "billing", "B": "bug"}, 2)


def test_many_options_go_by_name():
    names = [f"topic_{n}" for n in range(300)]
    choice = Choice(names)
    instruction = choice.instruct(reasoning=False, grounded=False)
    assert "- topic_299\n" in instruction
    assert "letter" not in instruction
    assert [choice.read(f"Answer: {name}") for name in names] == names
    assert choice.read("It is about topic_27.") == "topic_27"
    assert choice.read("Answer: B") is None


def test_options_that_are_letters_are_not_lettered_again():
    assert Choice(["O", "A", "B"]).labels == {"O": "O", "A": "A", "B": "B"}


def test_a_custom_instruction_keeps_the_options_and_none_drops_them():
    custom = Choice(["x", "y"], instruction="Pick {one}.")
    assert custom.instruct(reasoning=True, grounded=True) == "Options:\nA. x\nB. y\n\nPick {one}."
    assert Choice(["x", "y"], instruction=None).instruct(reasoning=True, grounded=True) == ""


def test_unhashable_options_have_keys():
    choice = Choice([[1, 2], [3, 4]])
    assert len({choice.key(choice.read(letter)) for letter in "ABAB"}) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "at least two"),
        (["only"], "at least two"),
        (["red", "blue", " red"], "'red' is given 2 times"),
        ("red, blue", "takes a list"),
        (3, "takes a list"),
        (["red", " "], "cannot be ' '"),
        (["red", None], "cannot be None"),
    ],
)
def test_refuses_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        Choice(options)


def test_without_letters_the_options_are_listed_and_read_by_name():
    choice = Choice(["red", "green"], letters=False)
    assert choice.instruct(reasoning=False, grounded=False).startswith("Options:\n- red\n- green\n")
    assert choice.read("Green.") == "green"
    assert repr(choice) == "Choice(['red', 'green'], letters=False)"

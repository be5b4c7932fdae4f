import pytest

from tests.support.scripted import Scripted
from votive import MajorityVote, Sample, Text, Voter


def key(words):
    answer = Text().read(f"Answer: {words}")
    assert answer is not None
    return Text().key(answer)


def codes(replies):
    result = Voter(Scripted(replies), answer=Text(), strategy=MajorityVote(len(replies))).ask(
        "Why?"
    )
    return {warning.code: warning.message for warning in result.warnings}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The Nile.", "nile"),
        ("5mW", "5 mW"),
        ("5 MW", "5 mw"),
        ("100 Mbps", "100 mbps"),
        ("**Zürich**", "Zu\u0308rich"),
        ("1,000", "1000"),
        ("1,234,567 people", "1234567 people"),
        ("New   York", "new\u00a0york"),
        ("“Hamlet”", "'Hamlet'"),
        ('"Hamlet."', "*Hamlet*"),
        ("«Hamlet»", "`Hamlet`"),
        ("O’Brien", "O'Brien"),
        ("ＡＢＣ", "abc"),
        ("ﬁsh", "FISH!"),
        ("Straße", "STRASSE"),
        ("МОСКВА", "Москва."),
        ("東京。", "「東京」"),
        ("−15", "-15"),
        ("1914–1918", "1914 - 1918"),
        ("25 %", "25%"),
        ("5 km", "5km"),
        ("x²", "x^2"),
        ("an owl", "the owl"),
        ("U.S.A.", "USA"),
        ("5 p.m.", "5 P.M."),
        ("İstanbul", "istanbul"),
        ("Paris[1]", "Paris (Source 2)"),
        ("J. K. Rowling", "J.K. Rowling"),
        ("Paris [2].", "Paris**"),
        ("**Paris**, the capital", "Paris"),
        ("Paris, France", "Paris France"),
        ("well-known", "well known"),
        (r"$\text{Paris}$", "Paris"),
        ("Paris. It lies on the Seine.", "Paris"),
        ("Paris. I hope that helps!", "Paris"),
    ],
)
def test_ways_of_writing_one_answer_merge(one, other):
    assert key(one) == key(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("A", "The"),
        ("5 mW", "5 MW"),
        ("3mΩ", "3 MΩ"),
        ("100 Mb/s", "100 MB/s"),
        ("100 Mbps", "100 MBps"),
        ("-15", "15"),
        ("1.5", "15"),
        (".5", "5"),
        ("1,5", "15"),
        ("1 5", "15"),
        ("1/2", "12"),
        ("3.10", "3.1"),
        ("2²", "22"),
        ("1½", "11/2"),
        ("5!", "5"),
        ("C++", "C#"),
        ("C++", "C"),
        ("A*", "A"),
        ("A+", "A-"),
        ("A minor", "minor"),
        ("vitamin A", "vitamin"),
        ("$5", "€5"),
        ("5%", "5"),
        ("<", ">"),
        ("+", "-"),
        ("x < 1", "x > 1"),
        ("[0, 1]", "(0, 1)"),
        ("2**3", "23"),
        ("__init__", "init"),
        (".NET", "net"),
        ("👍", "👎"),
        ("東京", "北京"),
        ("काम", "कम"),
        ("año", "ano"),
        ("therapist", "the rapist"),
        ("St. Louis", "St. Paul"),
        ('5"', "5"),
        ("a[1]", "a[2]"),
        ("**Paris**, Texas", "**Paris**, France"),
        ("The colours are:\n- red", "The colours are:\n- blue"),
        ("\nred\nblue", "\nred\npink"),
        ("red,\nblue", "red,\npink"),
        ("1. red\n2. blue", "1. red\n2. pink"),
        ("\n1. red\n\n2. blue", "\n1. red\n\n2. pink"),
        ("\n| a |\n| 1 |", "\n| a |\n| 2 |"),
        ("```sql\nSELECT a\n```", "```sql\nSELECT b\n```"),
        ("John F. Kennedy", "John F. Kerry"),
        ("He left because it rained", "He left because it snowed"),
        ("Yes. But only on Mondays.", "Yes"),
    ],
)
def test_different_answers_stay_apart(one, other):
    assert key(one) != key(other)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("It flows north.\nAnswer: **The Nile**.", "The Nile"),
        ("The answer is Paris, because it is the seat of government.", "Paris"),
        ("The answer is Dr. Watson. He narrates.", "Dr. Watson"),
        ("The answer is Paris because it is the capital.", "Paris"),
        ("The answer is Sept. 11", "Sept. 11"),
        ("The answer is Brown v. Board of Education", "Brown v. Board of Education"),
        ("It is red.\nAnswer: see above", "It is red.\nAnswer: see above"),
        ("Answer: by email or phone", "by email or phone"),
        ("Answer: by Dickens or Eliot", "by Dickens or Eliot"),
        ("No information is shared with others.", "No information is shared with others"),
        ("Answer: Not available in Canada", "Not available in Canada"),
        ("Answer: The colours are:", None),
        ("There is no information about this in the context.", None),
        ("The provided text makes no mention of the mill.", None),
        ("That information isn't in the provided context.", None),
        ("The answer cannot be found in the passage.", None),
        ("Answer: No information provided", None),
        ("Could you clarify which mill you mean?", None),
        ("I’m unable to browse the internet.", None),
        ("Sorry, I can't.", None),
        ("Answer: Washington, D.C.", "Washington, D.C."),
        ("Answer: two or more", "two or more"),
        ('Answer: "Publish or Perish"', "Publish or Perish"),
        ("Answer: not guilty", "not guilty"),
        ("The answer is not guilty.", None),
        ("Answer: None", "None"),
        ("Answer:\n- red\n- blue\n\nBoth are primary.", "- red\n- blue"),
        ("Paris.", "Paris"),
        ("<think>Lyon?</think>\nParis", "Paris"),
        ("The mill was built in 1823.", "The mill was built in 1823"),
        ("Answer: Paris or Lyon", "Paris or Lyon"),
        ("Answer: either Paris or the big city in the south", None),
        ("Answer: Paris, or maybe Lyon", None),
        ("Answer: perhaps Paris", None),
        ("Answer: unknown", None),
        ("Answer: N/A", None),
        ("Answer: <your answer>", None),
        ("Answer: ...", None),
        ("Answer: the answer in a few words.", None),
        ("Answer: **", None),
        ("Answer:", None),
        ("I don't know.", None),
        ("I'm sorry, but I can't help with that.", None),
        ("The context does not mention the mill.", None),
        ("The passage is about a lake. It is impossible to tell who built the mill.", None),
        (" \n", None),
    ],
)
def test_reads_the_words_as_the_model_wrote_them(reply, answer):
    assert Text().read(reply) == answer


def test_a_list_that_was_cut_off_is_unreadable():
    assert Text().read_sample(Sample(text="Answer: 1. red\n2. bl", cut_off=True)) is None


def test_long_answers_that_never_match_point_to_semantic():
    replies = [f"The mill closed after the {word} flood of that year." for word in "abcde"]
    assert "Semantic()" in codes(replies)["long_answers"]


def test_long_answers_without_spaces_are_noticed_too():
    assert "long_answers" in codes([f"水車小屋はその年の洪水のあとで閉鎖され{n}" for n in range(4)])


@pytest.mark.parametrize(
    "replies",
    [
        ["Paris", "Lyon", "Nice", "Metz"],
        ["Answer: it closed after the great flood of that year"] * 4,
        ["Paris"] * 7 + [f"It is surely the city of {n} on the Seine" for n in range(3)],
    ],
)
def test_short_or_matching_answers_give_no_such_warning(replies):
    assert "long_answers" not in codes(replies)

import random

import pytest

from tests.support.grouping import group
from votive import Semantic


def allowed(first, second):
    """Whether a judge that always agrees may merge the two, in either order."""
    semantic = Semantic(lambda question, a, b: True)
    forward, backward = group(semantic, [first, second]), group(semantic, [second, first])
    assert len(set(forward[0])) == len(set(backward[0]))
    return forward[0] == [0, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Founded in 1775", "founded in 1757"),
        ("It gives 5 mW", "5 MW"),
        ("5 kWh", "5 MWh"),
        ("2.4 GHz", "2.4 MHz"),
        ("100 Mbps", "100 MB/s"),
        ("1775", "The town dates from 1757, the records say."),
        ("Built in 1802 and sold in 1850", "Built in 1850 and sold in 1802"),
        ("It is old. It opened in 1802. It shut in 1850.", "Opened in 1802. Then it shut in 1851."),
        ("It opened in 1802. Some 300 people worked there.", "In 1802. The wheel is 9 m wide."),
        ("seventeen sheep", "70 sheep"),
        ("$4 million", "4 billion dollars"),
        ("$40", "€40"),
        ("5M users", "5B users"),
        ("$5 bn", "$5 mn"),
        ("at least 18", "at most 18"),
        ("twice a day", "once a day"),
        ("Yes it is", "No it is not"),
        ("7 kg", "7 g"),
        ("-3", "3 degrees"),
        ("7 am", "19:00"),
        ("2021-02-05", "2 May 2021"),
        ("3/4/2020", "4/3/2020"),
        ("in january", "in July"),
        ("on Monday", "Fridays"),
        ("44 BC", "AD 44"),
        ("before 1900", "after 1900"),
        ("more than 50", "fewer than 50"),
        ("Louis XIV", "Louis XVI"),
        ("vitamin B12", "vitamin B6"),
        ("Python 3.1.2", "Python 3.1.20"),
        ("the fourth floor", "the 5th floor"),
        ("The fort was built by Anna Berg.", "The fort was built by Anna Borg."),
        ("Virginia", "West Virginia"),
        ("建于1775年", "建于1757年"),
        ("Yes, it is.", "No."),
        ("The mill is open.", "The mill is not open."),
        ("The mill is open.", "The mill isn’t currently open."),
        ("It was founded in 1775.", "It was not founded in 1775."),
        ("Pets are allowed.", "No pets are allowed."),
        ("He signed it.", "He never signed it."),
        ("It can be repaired.", "It cannot be repaired."),
        ("Someone was injured.", "Nobody was injured."),
        ("It is legal.", "It is illegal."),
        ("It is toxic.", "It is non-toxic."),
        ("Tea is served, not coffee.", "Coffee is served, not tea."),
        ("It is big. It has a lift. It is old.", "It is big. It has no lift. It is old."),
    ],
)
def test_a_plain_contradiction_stays_apart_whatever_the_judge_says(first, second):
    assert not allowed(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("1775", "It was founded on 3 May 1775 by 12 families."),
        ("twenty-one", "21 of them"),
        ("1.5 million", "1,500,000"),
        ("3 tonnes", "3,000 kg"),
        ("5 MW", "5,000 kilowatts"),
        ("1 Gbps", "1000 Mb/s"),
        ("5 kWh", "5 kilowatt-hours"),
        ("a quarter", "25%"),
        ("7 pm", "19:00"),
        ("2021-02-05", "February 5th, 2021"),
        ("Louis XIV", "Louis the 14th"),
        ("It may open in June.", "June"),
        ("It is one of the oldest, from 1802.", "The one built in 1802"),
        ("It is not safe.", "It is unsafe."),
        ("No, the hotel has no gym.", "The hotel doesn't have a gym."),
        ("Smoking is banned.", "You may not smoke."),
        ("Bill Clinton", "William Clinton"),
        ("Paris, not Lyon", "Paris"),
        ("It is not only cheap but fast.", "It is cheap and fast."),
        ("They import grain.", "Grain comes through the port."),
        ("twice a day", "2 times a day"),
        ("Paris (Source 1)", "It is Paris (Source 2)"),
        ("According to document 1, Paris", "According to document 2, it is Paris"),
    ],
)
def test_other_wording_and_side_remarks_are_left_to_the_judge(first, second):
    assert allowed(first, second)


def test_two_different_numbers_never_merge():
    draw = random.Random(0)
    forms = ["{}", "It is {:,}.", "About {} were counted.", "The total came to {:,} in the end."]
    for _ in range(200):
        a = draw.randrange(10 ** draw.randint(1, 8))
        b = draw.choice([a, a + 1, a * 10 + 1, int(str(a)[::-1])])
        assert allowed(draw.choice(forms).format(a), draw.choice(forms).format(b)) == (a == b)


def test_no_jumble_of_numbers_and_signs_raises():
    draw = random.Random(1)
    pieces = "1 0 12 ٣ ² ½ / : . , - % $ ° pm XI ſecond half one not n't May e999 İ ( \\ million"
    for _ in range(1000):
        texts = ["".join(draw.choices([*pieces.split(), *" " * 8], k=9)) for _ in range(2)]
        assert group(Semantic(lambda question, a, b: True), texts)[1] == []

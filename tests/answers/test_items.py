import pytest

from votive import Items, Sample

PLANETS = ["Mars", "Venus", "Earth"]


@pytest.mark.parametrize(
    "reply",
    [
        "Not Pluto.\nAnswer: Mars; Venus; Earth",
        "Answer: **Mars, Venus, and Earth**.",
        "Answer: Mars, Venus and Earth. These are rocky, unlike Saturn.",
        "Answer: Mars, Venus, or Earth",
        "Answer: Mars, Venus, Earth, mars, etc.",
        "Answer: 1. Mars 2. Venus 3. Earth",
        "Answer:\n1. **Mars**: red, cold\n2. **Venus** - hot\n3. Earth\n\nHope this helps!",
        'Answer: ["Mars", "Venus", "Earth"]',
        "Answer: [Mars, Venus, Earth]",
        '```json\n{"planets": ["Mars", "Venus", "Earth"]}\n```',
        "The rocky planets are Mars, Venus and Earth.",
        "Here they are:\n\n- Mars\n- Venus\n- Earth",
        "Antwort: Mars, Venus und Earth",
    ],
)
def test_a_list_is_read_in_any_layout(reply):
    assert Items().read(reply) == PLANETS


@pytest.mark.parametrize(
    ("words", "items"),
    [
        ("Paris, Texas; Emma and Knightley", ["Paris, Texas", "Emma and Knightley"]),
        ("Pride and Prejudice", ["Pride and Prejudice"]),
        ('"Emma", "Pride and Prejudice"', ["Emma", "Pride and Prejudice"]),
        ("Cuba, Trinidad and Tobago", ["Cuba", "Trinidad and Tobago"]),
        ("1,000, 2,500", ["1,000", "2,500"]),
        ("iron (soft, grey), Vitamin E oil", ["iron (soft, grey)", "Vitamin E oil"]),
        ("北京、上海和广州", ["北京", "上海", "广州"]),
        ("中国、捷克共和国", ["中国", "捷克共和国"]),
        ("Acme, Inc., Bolt", ["Acme, Inc", "Bolt"]),
        ("Mars, Venus. Pluto is a dwarf.", ["Mars", "Venus"]),
        ("None.", []),
        ("keine", []),
        ("[]", []),
    ],
)
def test_only_separators_separate(words, items):
    assert Items().read(f"Answer: {words}") == items


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I don't know.",
        "Answer: There are no such planets.",
        "Answer: Mars, Venus. Earth is rocky too.",
        "Answer: Bread has flour, salt",
        "Answer: Mars, Venus, but not Pluto",
        "Answer: Mars; Venus; maybe Earth",
        "Answer: Mars; Venus (possibly)",
        "Answer:\n- Rocky\n  - Mars\n- Gas\n  - Saturn",
        "Mars is rocky, and Saturn is not.",
        "These do not qualify:\n- Pluto\n- Ceres",
        "Candidates:\n- Mars\n- Pluto\nOnly the first counts.",
        'Answer: ["Mars", "Ven',
    ],
)
def test_a_doubtful_list_is_unread(reply):
    assert Items().read(reply) is None


def test_a_list_that_was_cut_off_is_unread():
    assert Items().read_sample(Sample(text="Answer: Mars\nVenus\n", cut_off=True)) is None

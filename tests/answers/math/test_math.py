import random
from fractions import Fraction

import pytest

from tests.support.grouping import group
from tests.support.scripted import Scripted
from votive import ConfigError, MajorityVote, Math, Result, Voter


def same(first, second):
    """Whether two boxed answers fall in one class, which must not depend on their order."""
    answers = [Math().read(rf"So we get $\boxed{{{text}}}$.") for text in (first, second)]
    assert None not in answers
    forward, backward = group(Math(), answers)[0], group(Math(), answers[::-1])[0]
    assert forward == backward
    return forward == [0, 0]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (r"So we get $\boxed{\frac{2}{4}}$.", r"\frac{2}{4}"),
        (r"First \boxed{3}, but that is wrong. Finally \boxed{\{1, 2\}}", r"\{1, 2\}"),
        ("Working.\nAnswer: $2\\sqrt{3}$.", r"2\sqrt{3}"),
        ("Working.\n**Answer:** \\(\\boxed{x^2+1}\\)", "x^2+1"),
        ("Working.\n**Answer: 3/4**", "3/4"),
        ("Answer: 5!", "5!"),
        ("Answer: 2**10", "2**10"),
        ("Answer: $18", "$18"),
        ("Answer:\n\\[\n\\frac{\\pi}{2}\n\\]", r"\frac{\pi}{2}"),
        (r"The answer is $\frac{1}{2}$, because both halves match.", r"\frac{1}{2}"),
        (r"The final answer is $7$. I hope it is correct.", "7"),
        (r"Answer: The area is $4\pi$ square units.", r"4\pi square units"),
        ("Answer: $x = 2$ or $x = 3$", "x = 2 or x = 3"),
        ("Answer: no solution", "no solution"),
        ('{"reasoning": "3 + 4", "answer": "\\\\frac{35}{4}"}', r"\frac{35}{4}"),
        (r"\boxed{\frac{3}{4}} The answer is already reduced.", r"\frac{3}{4}"),
        (r"<think>\boxed{1}</think>\sqrt{2}", r"\sqrt{2}"),
        ("(3, -1)", "(3, -1)"),
        (r"\text{Evelyn}", r"\text{Evelyn}"),
        (r"We add 2 and 3. So the length of $AB$ is $\sqrt{5}$.", r"\sqrt{5}"),
        ("We simplify, and the result is\n\\[\nx + 1\n\\]", "x + 1"),
        ("Each has 4. So she has 12 apples in all.", "12"),
    ],
)
def test_reads_the_expression_as_it_was_written(reply, expected):
    assert Math().read(reply) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot solve this.",
        "Answer: 3 or 4",
        r"It is $\boxed{3}$ or $\boxed{4}$.",
        "Answer: maybe 7",
        r"So we get \boxed{\frac{1}{",
        "Answer: 2x +",
        r"The result is not $\sqrt{2}$.",
        r"Let $x = 5$.",
        "<think>It is 5",
        "Let me think about this",
        "Answer: " + "1+" * 1000 + "1",
    ],
)
def test_a_reply_without_one_clear_expression_is_unreadable(reply):
    assert Math().read(reply) is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (r"\frac{2}{4}", "0.5"),
        (r"2\sqrt{3}", r"\sqrt{12}"),
        (r"\dfrac12", "1/2"),
        ("sqrt(2)/2", r"\frac{1}{\sqrt2}"),
        ("2√3", r"\sqrt{12}"),
        ("2**10", "1{,}024"),
        ("2^-1", ".5"),
        ("x²+2x+1", "(x+1)^2"),
        ("2x-x", "x"),
        ("1e5", "100000"),
        ("0.1+0.2", "0.3"),
        ("1 1/2", "1.5"),
        (r"-1\frac{1}{2}", "-1.5"),
        ("2(3)", "6"),
        (r"\log_2 8", "3"),
        ("2, 2, 3", "3, 2, 2"),
        (r"\sqrt{2} \approx 1.414", r"\sqrt2"),
        ("≈ 2.5", "5/2"),
        ("0.333333", r"\frac{1}{3}"),
        (r"10\%", "0.1"),
        (r"90^\circ", "90 degrees"),
        (r"5\text{ cm}", "5"),
        (r"12\text{ cm}^2", "12 square centimeters"),
        (r"2\text{ million}", "2,000,000"),
        (r"\$18.50", "18.5"),
        ("x = 3", "3"),
        (r"x = \frac{4}{2} = 2", "2"),
        ("y = 2x + 1", "4x - 2y + 2 = 0"),
        ("x > 2", "4 < 2x"),
        (r"1 < x \le 2", r"2 \geq x > 1"),
        ("1, 2", r"\{2, 1\}"),
        (r"x = 2 \text{ or } x = -2", r"\pm 2"),
        (r"\left(3, \frac{\pi}{2}\right)", "(3, pi/2)"),
        (r"x \in [0, \frac12)", "[0, 0.5)"),
        (r"(-\infty, 1) \cup (2, \infty)", r"(2, \infty) \cup (-\infty, 1)"),
        (r"\begin{pmatrix}1/2\\2\end{pmatrix}", r"\begin{bmatrix}0.5\\2\end{bmatrix}"),
        ("(1+i)^2", "2i"),
        (r"\sin^2 x + \cos^2 x", "1"),
        (r"\ln 8", r"3\ln 2"),
        (r"\text{Evelyn}", "evelyn"),
        ("9^{9^{9^9}}", "9^{9^{9^{9}}}"),
    ],
)
def test_equal_values_are_one_class(first, second):
    assert same(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (r"2\sqrt{3}", "2"),
        (r"\frac{1}{3^{40}}", r"\frac{1}{3^{41}}"),
        (r"\pi + 3^{-400}", r"\pi + 3^{-401}"),
        (r"e^{-100}", r"e^{-101}"),
        (r"\frac{x}{10^{30}}", r"\frac{x}{10^{31}}"),
        ("2x+y+1=0", "5x-y+9=0"),
        ("2x+y+1=0", "0"),
        ("9^{9^{9^9}}", "4"),
        ("(10^9)!", "4"),
        ("0.0000001", "0.0000002"),
        ("0.0000001", "0"),
        (r"0.1\overline{6}", "0.1"),
        (r"0.\overline{3}", "0.3"),
        ("0.33", "1/3"),
        ("12345678901234567890.5", "12345678901234567890.25"),
        (r"10\%", "10"),
        ("1<x<2", "(1,2)"),
        ("x < 2", "x > 2"),
        ("x < 2", r"x \le 2"),
        (r"x<1 \text{ or } x>0", r"x<1 \text{ and } x>0"),
        ("1e5", "1"),
        ("x = 3", "y = 3"),
        ("x=1, y=2", "x=2, y=1"),
        ("(1, 2)", "(2, 1)"),
        ("(1, 2)", "[1, 2]"),
        ("[3, 1]", "(1, 3)"),
        ("1, 2", "1, 2, 3"),
        (r"\sqrt{x^2}", "x"),
        ("R + r", "2r"),
        ("2c", "2"),
        ("3 ab", "3"),
        (r"3\mathrm{i}", "3"),
        (r"5\text{ cm}", r"5\text{ m}"),
        (r"2\text{ million}", "2"),
        ("101_2", "101_3"),
        ("101_2", "101"),
        ("2 3", "5"),
        (r"x_{1} \approx 2.5", r"x_{1} \approx 3.5"),
        (r"f(2) \approx 2.5", r"f(2) \approx 3.5"),
        (r"\sqrt{x} \approx 2.5", r"\sqrt{x} \approx 3.5"),
        ("4:30", "2:15"),
        ("f'(x)", "f(x)"),
        (r"\text{east}", r"\text{seat}"),
        ("ABC", "BAC"),
        (r"\frac{1}{0}", r"\frac{2}{0}"),
        (r"\infty", r"-\infty"),
        ("2, 2, 3", "2, 3, 3"),
        ("1, 1, 2", "1, 2"),
        ("3!!", "720"),
        ("A^T", "A"),
        (r"5\text{ dozen}", "5"),
        (r"5\text{ thousandths}", "5"),
    ],
)
def test_different_values_stay_apart(first, second):
    assert not same(first, second)


@pytest.mark.parametrize(
    "answers", [["3", "x = 3", "y = 3"], ["5", r"5\text{ cm}", r"5\text{ m}"], ["10%", "0.1", "10"]]
)
def test_an_answer_that_equals_two_rivals_does_not_join_them(answers):
    assert group(Math(), answers)[0] == [0, 0, 1]


def test_fractions_fall_in_one_class_exactly_when_their_values_are_equal():
    draw = random.Random(0)
    forms = [r"\frac{{{}}}{{{}}}", "{}/{}", r"{} \div {}", r"{} \cdot {}^{{-1}}"]
    parts = [(draw.randint(-4, 4), draw.randint(1, 4)) for _ in range(30)]
    classes, _ = group(Math(), [draw.choice(forms).format(*pair) for pair in parts])
    values = [Fraction(*pair) for pair in parts]
    assert [classes.index(number) for number in classes] == [values.index(v) for v in values]


def test_no_jumble_of_notation_raises():
    draw = random.Random(1)
    pieces = r"\frac { } ( ) $ \[ \] ^ _ 2 0.5 x = , or \text{ cm ** \sqrt ² ٣ % . \overline{3} !"
    for _ in range(1500):
        text = "".join(draw.choices([*pieces.split(), " ", "\n"], k=draw.randint(1, 12)))
        answer = Math().read(draw.choice(["", "Answer: ", "It is "]) + text)
        assert answer is None or group(Math(), [answer])[0] == [0]


def test_a_vote_counts_equal_forms_together_and_its_answer_is_text():
    replies = [r"\boxed{2}", r"\boxed{\frac{1}{2}}", "Answer: 0.5", r"\boxed{2}", "Answer: 2/4"]
    result = Voter(Scripted(replies), answer=Math(), strategy=MajorityVote(5)).ask("Half of one?")
    assert result.answer in (r"\frac{1}{2}", "0.5", "2/4")
    assert [(c.answer, c.votes) for c in result.candidates] == [(result.answer, 3), ("2", 2)]
    assert Result.model_validate_json(result.model_dump_json()).answer == result.answer


@pytest.mark.parametrize("timeout", [0, -1, "5", None, float("nan")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ConfigError, match="timeout"):
        Math(timeout=timeout)

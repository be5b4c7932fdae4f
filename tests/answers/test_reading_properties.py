"""Seeded random replies: whatever surrounds a final answer, it is read; nothing raises."""

import random
import re
from decimal import Decimal

import pytest
from babel.numbers import format_compact_decimal, format_currency, format_decimal
from pydantic import BaseModel

from tests.support.grouping import group
from votive import Boolean, Choice, Custom, Items, Math, Number, Sample, Structured, Text
from votive.parsing.final_answer import without_answer_line

FORMS = [
    "Answer: @",
    "**Answer:** @",
    "**Final answer: @**",
    "### Answer\n@",
    "So the answer is @.",
    "Hence $\\boxed{@}$.",
    "#### @",
    "<answer>@</answer>",
    '```json\n{"answer": "@"}\n```',
]
PIECES = [
    *(form.replace("@", "") for form in FORMS),
    *"{}[]()<>*_`$\\\"'#:,.-+/^=%? \n\r\t\x00\ud800²½−٣Ａ。答\u0301",
    *("Answer:", "the answer is ", "\\boxed{", '"answer": ', '"a": ', "<answer>", "</think>"),
    *("<think>", "\\frac", "\\text{", "\\u", "\\ud83d", "```", "NOT_IN_CONTEXT", " or ", "not "),
    *("0", "1", "12", "1e", "999", "one ", "a ", "half ", "hundred ", "point ", "third", " A", "B"),
    *("a rod", "İ", "ſix", "mıllıon", "Answer(", '{"a": 1}', "Option "),
    *(
        "万",
        "亿",
        " Mio.",
        " mil",
        "nicht ",
        "答案是",
        "Antwort: ",
        "Score: ",
        "Q: ",
        " km",
        "三",
        "分之",
    ),
]
COLOURS = ["red", "dark red", "sky blue", "green", "olive green"]


class Point(BaseModel):
    a: int


def reply_with(rng, answer, decoy):
    """`answer` comes last; `decoy` is in earlier markers, in prose and in reasoning blocks."""
    before = [rng.choice(FORMS).replace("@", decoy) for _ in range(rng.randrange(3))]
    before.append(f"At first {decoy} looked good.")
    rng.shuffle(before)
    thought = rng.choice(["", f"<think>Answer: {decoy}</think>", f"<think>The answer is {decoy}"])
    reply = "\n".join([*before, rng.choice(FORMS).replace("@", answer), thought])
    return reply.replace("\n", rng.choice(["\n", "\r\n", "\n\n"]))


@pytest.mark.parametrize("seed", range(3))
def test_a_formatted_number_reads_back(seed):
    rng = random.Random(seed)
    for _ in range(150):
        value = Decimal(rng.randint(-(10**9), 10**9)).scaleb(-rng.choice([0, 1, 2, 4]))
        english = f"{value:,f}"
        spellings = [f"{value:f}", english, english.replace(",", "{,}"), f"{value:e}"]
        if "." in english:
            spellings.append(english.translate(str.maketrans(",.", ".,")))
        reply = reply_with(rng, rng.choice(spellings) + rng.choice(["", " kg", "%"]), "77")
        reply = reply.replace("#### ", "Answer: ") if " kg" in reply else reply
        assert Number().read(reply) == float(value), reply


@pytest.mark.parametrize("seed", range(3))
def test_an_option_reads_back_by_letter_or_words(seed):
    rng = random.Random(seed)
    for _ in range(100):
        options = rng.sample(COLOURS, rng.randint(2, 5))
        right, wrong = rng.sample(range(len(options)), 2)
        letter, words = "ABCDE"[right], options[right]
        answer = rng.choice([letter, f"({letter})", f"{letter}) {words}", words.title()])
        reply = reply_with(rng, answer, "ABCDE"[wrong])
        assert Choice(options).read(reply) == words, reply


@pytest.mark.parametrize("seed", range(3))
def test_texts_share_a_key_exactly_when_their_words_are_equal(seed):
    rng, text = random.Random(seed), Text()
    names = ["Nile", "São Paulo", "C++", "C#", "-4", "4", "4.5", "45", "東京", "Ωmega 3"]
    for _ in range(100):
        pair = rng.choices(names, k=2)
        dressed = [rng.choice([str, str.upper, str.lower, "“{}”".format])(name) for name in pair]
        one, other = (text.key(text.read(reply_with(rng, name, "Oslo"))) for name in dressed)
        assert (one == other) == (pair[0] == pair[1]), dressed


@pytest.mark.parametrize("seed", range(3))
def test_no_reply_raises_and_every_answer_has_its_type(seed):
    rng = random.Random(seed)
    kinds = {
        Text(): str,
        Number(): int | float,
        Choice(["a rod", "12", "B?"]): str,
        Structured(Point): Point,
        Custom(str.split): list,
        Number(locale="de", tolerance=1): int | float,
        Boolean(): bool,
        Items(): list,
    }
    for _ in range(400):
        reply = "".join(rng.choices(PIECES, k=rng.randint(1, 14)))
        sample = Sample.model_construct(text=reply, cut_off=rng.random() < 0.2)
        assert len(without_answer_line(reply)) <= len(reply) + 2
        for answer_type, kind in kinds.items():
            assert isinstance(answer_type.declines(sample), bool)
            if (answer := answer_type.read_sample(sample)) is not None:
                assert isinstance(answer, kind), reply
                hash(answer_type.key(answer))


LOCALES = """en en_IN de de_CH fr es es_MX pt pt_PT it nl pl cs sv fi tr ru uk el ar_EG fa he hi bn
    th vi id zh ja ko"""


@pytest.mark.parametrize("locale", LOCALES.split())
def test_a_number_written_by_babel_reads_as_itself_or_not_at_all(locale):
    rng, local, read = random.Random(locale), Number(locale=locale), []
    for _ in range(25):
        value = Decimal(rng.randint(-(10 ** rng.randint(1, 9)), 10**9) // 10 ** rng.randrange(8))
        value = value.scaleb(-rng.choice([0, 0, 1, 2, 3]))
        # Two digits survive the rounding of a compact form, such as "4,2 Mio.".
        large = rng.choice([-1, 1, 1]) * rng.randint(10, 99) * 10 ** rng.randint(2, 12)
        form = rng.choice(["short", "long"])
        written = [
            (value, format_decimal(value, locale=locale, numbering_system="default")),
            (value, format_currency(value, "EUR", locale=locale, decimal_quantization=False)),
            (
                large,
                format_compact_decimal(large, format_type=form, locale=locale, fraction_digits=2),
            ),
        ]
        for number, text in written:
            read.append(local.read(f"Answer: {text}"))
            assert read[-1] in (None, float(number)), text
            # Without a locale, 1.234, 1,234, "bn" and "L" keep their English meanings.
            if not re.search(r"(?<![\d.,])\d{1,3}[.,]\d{3}(?![\d.,])|bn|\dL\Z", text):
                assert Number().read(f"Answer: {text}") in (None, float(number)), text
    assert read.count(None) < 0.2 * len(read)


LINES = [
    *("@", "- @", "1. @", "name: @", "x = @", '  "key": "@",', "print(@)", "FROM @", "| a | @ |"),
    *("Total: @", "    return @", "<b>@</b>"),
]


@pytest.mark.parametrize("seed", range(3))
def test_answers_that_differ_on_any_line_never_merge(seed):
    rng, read = random.Random(seed), 0
    for _ in range(60):
        kind = rng.choice([Text(), Text(), Number(), Math()])
        is_text = isinstance(kind, Text)
        forms = rng.choices(LINES if is_text else ["@", "x = @", "$y = @$"], k=rng.randint(2, 5))
        pool = ["Oslo", "staff", "42", "7.5", "a_b", "Lima"] if is_text else list("123456")
        *words, other = rng.sample(pool, len(forms) + 1)
        changed = [*words]
        changed[rng.randrange(len(words))] = other
        frame = rng.choice(
            ["Answer: {}", "Answer:\n{}", "Well.\n\n**Answer:**\n{}", "<answer>{}</answer>"]
        )
        replies = [
            frame.format(
                "\n".join(form.replace("@", word) for form, word in zip(forms, each, strict=True))
            )
            for each in (words, changed)
        ]
        answers = [kind.read(reply) for reply in replies]
        if None not in answers:
            read += 1
            assert len(set(group(kind, answers)[0])) == 2, replies
    assert read > 30

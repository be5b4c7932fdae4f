import pytest

from votive.claims.splitting import as_statements, split

REPLY = """Sure! Here's a summary of the refund policy:

## Returns
- **Window:** You can return unused items within 30 days [2].
- The fee is 5%. It is waived for members. [1][3]
- Exceptions include:
  - Gift cards

| Plan | Price |
|---|---|
| Basic | $10 |

Would you like to know more? Let me know if you have other questions!

```python
x = a[1]
```
Sources:
[1] Refund policy, p. 3
"""


def texts(reply):
    return [statement.text for statement in split(reply)]


def test_a_markdown_reply_gives_its_sentences_items_and_rows_with_their_context():
    found = split(REPLY)
    assert [(s.meaning, s.cited) for s in found] == [
        ("Window: You can return unused items within 30 days.", (2,)),
        ("The fee is 5%.", ()),
        ("The fee is waived for members.", (1, 3)),
        ("Exceptions include: Gift cards", ()),
        ("Plan: Basic, Price: $10.", ()),
    ]
    assert [REPLY[s.start : s.end] for s in found] == [s.text for s in found]
    assert [s.meaning for s in split(REPLY.replace("\n", "\r\n"))] == [s.meaning for s in found]


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. Smith approved it on Jan. 5, e.g. for the U.S. market.", "It costs $1.50."],
        ["Die Frist beginnt am 3. Mai.", "Sie beträgt z. B. 14 Tage."],
        ["退货期限为30天[1]。", "运费由买家承担。"],
        ["वापसी 30 दिनों में होती है।", "शुल्क नहीं है।"],
        ["يمكن الإرجاع خلال ٣٠ يومًا.", "الشحن مجاني."],
    ],
)
def test_sentences_are_found_in_any_script(parts):
    assert texts(" ".join(parts)) == parts


@pytest.mark.parametrize(
    "reply",
    [
        "Hello! Thanks for asking. I hope this helps.",
        "您好！还有其他问题吗？",
        "Θέλετε περισσότερα;",
        "## What is covered",
        "Unfortunately, the context does not mention shipping costs.",
        "However, the documents do not mention the 2019 prices, so I can't answer that.",
        "I understand your frustration. I apologize for the delay. That's it!",
        "You may want to contact support for details.",
        "如有其他问题，请随时联系我们。",
        "Sources: [1] returns.md, [2] faq.md",
        "If it broke, would you like a new one?",
        "",
    ],
)
def test_greetings_questions_titles_and_refusals_are_no_claims(reply):
    assert texts(reply) == []


@pytest.mark.parametrize(
    ("reply", "claim"),
    [
        ("- A fee applies;\n- Keep the receipt.", "A fee applies;"),
        ("# Refunds are never given\nCall us.", "Refunds are never given"),
        ("## A 15% fee\nCall us.", "A 15% fee"),
        ("Here is the deal, refunds are never given.", "refunds are never given"),
        ("The fee is 15%, is that okay?", "The fee is 15%"),
        ("Please contact us on 555 0100.", "555 0100"),
        ("I am not sure, but the fee is waived.", "the fee is waived"),
        ("Returns are free, and cover:\n- You can send shoes.", "Returns are free"),
    ],
)
def test_a_claim_does_not_escape_by_its_form(reply, claim):
    assert claim in texts(reply)[0]


@pytest.mark.parametrize("reply", ["Yes.", "30 days"])
def test_a_bare_answer_gets_the_question_as_its_context(reply):
    first, second = split(f"{reply}\n\nCall us.", "Can I return it?")
    assert (first.meaning, second.meaning) == (f"Can I return it? {reply}", "Call us.")


def test_he_refers_to_the_last_name_and_not_to_the_last_subject():
    claims = ["Alan Turing wrote a paper.", "The paper was long.", "He died in 1954."]
    assert as_statements(claims)[2].meaning == "Alan Turing died in 1954."


def test_claims_that_are_already_split_are_all_kept():
    assert [s.text for s in as_statements(["Hello!", "", "Why?"])] == ["Hello!", "", "Why?"]


@pytest.mark.parametrize(
    ("reply", "meanings"),
    [
        ("- Basic\n  - $10\n- Pro\n  - $20", ["Basic: $10", "Pro: $20"]),
        ("**Basic**\nPrice: $10\n\n**Pro**\nPrice: $20", ["Basic: Price: $10", "Pro: Price: $20"]),
        ("We do not take:\n- Fresh goods like food.", ["We do not take: Fresh goods like food."]),
        ("Here is what we never take:\n- Food", ["Here is what we never take: Food"]),
        (
            "The text does not mention fees, but it does say that shoes are free.",
            ["Shoes are free."],
        ),
        (
            "Ada Byron wrote. She left. He stayed.",
            ["Ada Byron wrote.", "Ada Byron left.", "He stayed."],
        ),
    ],
)
def test_a_claim_is_judged_with_what_gives_it_its_meaning(reply, meanings):
    assert [statement.meaning for statement in split(reply)] == meanings

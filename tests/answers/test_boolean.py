import pytest

from votive import Boolean

YES = [
    "Answer: Yes",
    "No divisor turns up.\n**Answer:** TRUE.",
    "Answer: Yes, no fee applies.",
    "Answer: Yes, by card or in cash.",
    '{"answer": true}',
    "\\boxed{\\text{Yes}}",
    "Yes it is.",
    "**Yes**, 7 is prime. It has no other divisor.",
    "It has two divisors.\n\nTherefore, the statement is true.",
    "Antwort: Ja",
    "¡Sí!",
    "答案：是的。",
    "はい、そうです。",
]
NO = [
    "Answer: No, but you can exchange it.",
    "The answer is no.",
    "Answer: False (91 = 7 × 13)",
    "Is it odd? Yes. Is it prime? No.\nAnswer: No",
    "91 = 7 × 13.\nSo, no.",
    "Réponse : Non, ce n'est pas le cas.",
    "Нет.",
    "उत्तर: नहीं।\nAnswer: नहीं।",
]
UNREAD = [
    "",
    "Answer: Yes and no",
    "Answer: Yes/No",
    "Answer: Yes or No",
    "Answer: Yes: 30%, No: 70%",
    "Answer: Yes, if it is unused.",
    "Answer: Yes, partially.",
    "Answer: Yes?",
    "Answer: Yes, it is false.",
    "Answer: Yes. Only if unused.",
    "Answer: not true",
    "Answer: Ja, wenn es unbenutzt ist.",
    "Answer: Sí, si está sin usar.",
    "Answer: No sé",
    "Answer: Yes. No, wait.",
    "No one knows.",
    "No, I cannot answer that.",
    "Yes, let me check. 91 = 7 × 13, so it is composite.",
    "Is 7 even? No.",
    "Correct: no",
]


@pytest.mark.parametrize(
    ("reply", "value"),
    [(r, value) for replies, value in ((YES, True), (NO, False), (UNREAD, None)) for r in replies],
)
def test_a_reply_is_read_rightly_or_not_at_all(reply, value):
    assert Boolean().read(reply) is value

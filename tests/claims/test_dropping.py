import pytest

from votive import Claim
from votive.claims.case import cut
from votive.claims.review import without_failed


@pytest.mark.parametrize(
    ("reply", "left"),
    [
        ("Returns are free. Fees are BAD. Call us.", "Returns are free. Call us."),
        ("Fees are BAD.\n\nCall us.", "Call us."),
        ("- Call us.\n- Fees are BAD.\n- Write to us.", "- Call us.\n- Write to us."),
        ("| A | B |\n|--|--|\n| x | BAD |\n| y | 2 |", "| A | B |\n|--|--|\n| y | 2 |"),
        ("Basic is cheap. Pro is BAD. It has support.", "Basic is cheap."),
        ("Call us.\n\nThe fees are:\n- BAD one\n- BAD two\n\nWrite.", "Call us.\n\nWrite."),
        ("Call us.\n\n| A | B |\n|--|--|\n| x | BAD |\n\nWrite.", "Call us.\n\nWrite."),
        ("## Fees\nThey are BAD.\n\n## Help\nCall us.", "## Help\nCall us."),
        ("The fees are:\n- BAD one\n- Postage", "The fees are:\n- Postage"),
    ],
)
def test_dropping_leaves_clean_text_and_true_offsets(reply, left):
    parts = [p for p in cut(reply) if p.kind != "heading" and not p.text.endswith((":", "B |"))]
    claims = [
        Claim(
            text=s.text,
            start=s.start,
            end=s.end,
            verdict="unsupported" if "BAD" in s.text else "supported",
        )
        for s in parts
    ]
    text, moved = without_failed(reply, claims)
    assert text == left
    assert [text[c.start : c.end] for c in moved] == [c.text * (c.text in left) for c in claims]

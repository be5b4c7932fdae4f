import random

import pytest

from votive.claims.case import as_parts, cut

REPLY = """Sure! Here's a summary:

## Returns
- **Window:** 30 days [2].
1. The fee is 5%. It is waived for [members](https://a.example/m). [1][3]

| Plan | Phone |
|---|---|
| Basic | ❌ |

```python
x = a[1]
```
👍"""


def texts(reply):
    return [part.text for part in cut(reply)]


def test_a_markdown_reply_is_cut_into_its_sentences_items_rows_and_code():
    found = cut(REPLY)
    assert [(part.kind, part.text) for part in found] == [
        ("sentence", "Sure!"),
        ("sentence", "Here's a summary:"),
        ("heading", "Returns"),
        ("item", "**Window:** 30 days [2]."),
        ("item", "The fee is 5%."),
        ("item", "It is waived for [members](https://a.example/m). [1][3]"),
        ("row", "| Plan | Phone |"),
        ("row", "| Basic | ❌ |"),
        ("code", "```python\nx = a[1]\n```"),
        ("sentence", "👍"),
    ]
    assert [REPLY[part.start : part.end] for part in found] == texts(REPLY)
    assert (found[2].written, found[4].written) == ("## Returns", "1. The fee is 5%.")


def test_the_judge_gets_every_character_of_any_reply():
    draw = random.Random(0)
    pieces = [*REPLY.split(" "), "\n", "\r\n", "```", '{"a": "b"}', "|", "。", "- ", "---", "?"]
    for _ in range(300):
        reply = " ".join([*draw.choices(pieces, k=9), "it", *draw.choices(pieces, k=2)])
        parts = cut(reply)
        assert "".join("".join(p.written for p in parts).split()) == "".join(reply.split()), reply
        assert all(reply[p.start : p.end] == p.text for p in parts)


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. Smith approved it on Jan. 5, e.g. for the U.S. market.", "It costs $1.50."],
        ["Die Frist beginnt am 3. Mai.", "Sie beträgt z. B. 14 Tage."],
        ["退货期限为30天[1]。", "运费由买家承担。"],
        ["वापसी 30 दिनों में होती है।", "शुल्क नहीं है।"],
        ["It is free. [cite: 1]", "Call us."],
    ],
)
def test_sentences_are_found_in_any_script(parts):
    assert texts(" ".join(parts)) == parts


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```"])
def test_each_sentence_of_an_objects_strings_is_a_part(form):
    found = cut(form.format('{"fee": 5, "notes": ["It is free. Call us."], "by": "Ann"}'))
    assert [part.text for part in found] == ["It is free.", "Call us.", "Ann"]
    assert '"fee": 5' in found[0].written


def test_claims_that_are_already_split_are_all_kept():
    assert [(p.text, p.start) for p in as_parts(["Hi!", "", "Why?"])] == [
        ("Hi!", 0),
        ("", 4),
        ("Why?", 5),
    ]

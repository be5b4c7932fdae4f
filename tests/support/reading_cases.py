"""Load the cases in tests/answers/cases, and say how each is read.

A case has a `type`, and either a `text` and the value to `expect`, which is null if the reply gives
none, or two `texts` and whether they are the `same` answer. `options` and `locale` set up the type.
All cases are model-written.
"""

import json
from pathlib import Path

import votive
from tests.support.grouping import group

FOLDER = Path(__file__).parents[1] / "answers" / "cases"


def cases_in(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def outcome(case):
    """Return right, unread, split, wrong value or false merge, and the answers that were read."""
    settings = {name: case[name] for name in ("options", "locale") if name in case}
    kind = getattr(votive, case["type"].title())(**settings)
    texts = case.get("texts") or [case["text"]]
    answers = [kind.read_sample(votive.Sample(text=text)) for text in texts]
    if "expect" in case and answers == [case["expect"]]:
        return "right", answers
    if None in answers:
        return "unread", answers
    if "expect" in case:
        return "wrong value", answers
    merged = len(set(group(kind, answers)[0])) == 1
    return "right" if merged == case["same"] else "false merge" if merged else "split", answers

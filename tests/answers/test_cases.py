"""Every small case in cases/ is read rightly. The few marked `cautious` may be left unread."""

import pytest

from tests.support.reading_cases import FOLDER, cases_in, outcome

CASES = [
    pytest.param(case, id=f"{path.stem}-{line}")
    for path in sorted(FOLDER.glob("*.jsonl"))
    for line, case in enumerate(cases_in(path), 1)
]


@pytest.mark.parametrize("case", CASES)
def test_a_reply_is_read_rightly(case):
    name, answers = outcome(case)
    allowed = ("right", "unread", "split") if case.get("cautious") else ("right",)
    assert name in allowed, (case, answers)

"""One way to ask a language model to judge texts, without doing I/O.

A caller labels its texts as `Items`, writes a prompt around them, and yields from `judge_each` (a
typed verdict on each item) or `judge_groups` (which items belong together). The Judgement holds
None wherever there is no verdict that can be trusted, and says why.

A recording finds a judge's reply by a hash of the prompt. If a prompt or its labels change, a
resumed run pays the judge again, and a replay goes without its verdicts.
"""

from votive.judging.items import Items, quoted, shortened
from votive.judging.steps import Compute, Consult
from votive.judging.verdicts import (
    Judgement,
    Labels,
    Verdict,
    judge_each,
    judge_groups,
    synonyms,
)

__all__ = [
    "Compute",
    "Consult",
    "Items",
    "Judgement",
    "Labels",
    "Verdict",
    "judge_each",
    "judge_groups",
    "quoted",
    "shortened",
    "synonyms",
]

"""Choose the reply that the other replies bear out best, without a model.

Samples that agree on the answer still differ in their prose, and what only one of them says is the
likeliest to be invented. So replies are ranked first by the numbers and citations that most others
lack, then by such names, and last by the overlap of their wording.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from statistics import median

from votive.parsing.text_keys import details, mentioned, tokens

# Saying what the others do not say counts this much more than leaving out what they say.
_PRECISION_WEIGHT = 4
_LEAST_OVERLAP = 0.4  # as a share of the median
_CALCULATION = r"\d[^\n=]{0,40}=[ $€£\\(*]{0,4}-?\d"

# A vote looks at each reply's details several times.
_details = lru_cache(maxsize=32)(details)
_mentioned = lru_cache(maxsize=32)(mentioned)


def most_typical(
    texts: Sequence[str],
    among: Iterable[int] | None = None,
    passages: Iterable[str] = (),
    *,
    agreeing: bool = True,
) -> int:
    """Return the index, out of `among`, of the text that all the others bear out best.

    A number or a name that one of `passages` holds is not in doubt. Of texts that tie,
    the first in `among` is chosen. Unless the texts are known to be `agreeing`, wording alone does
    not displace it: a minority that repeats itself would look typical among varied refusals.
    """
    indexes = list(range(len(texts)) if among is None else among)
    if len({texts[index] for index in indexes}) == 1:
        return indexes[0]
    copies = Counter(texts)
    wording = {text: _wording(text) for text in copies}
    word_counts = Counter(chain.from_iterable(wording[text] for text in texts))
    # Mostly every text has every detail, and the slower search for other mentions is not needed.
    shared = frozenset.intersection(*map(_keys, copies))
    doubtful = {text: [d for d in _details(text) if shared.isdisjoint(d.keys)] for text in copies}
    mentions = {text: _mentioned(text) if any(doubtful.values()) else () for text in copies}
    key_counts = Counter(chain.from_iterable(mentions[text] for text in texts))
    total = word_counts.total()
    given = {key for passage in passages for key in mentioned(passage) if key[0] != "["}

    def rank(text: str) -> tuple[int, int, float]:
        doubts = {False: 0, True: 0}
        for detail in (d for d in doubtful[text] if given.isdisjoint(d.keys)):
            holders = max(1, *(key_counts[key] for key in detail.keys))
            doubts[detail.kind == "name"] += max(0, len(indexes) + 1 - 2 * holders)
        own = len(wording[text])
        common = sum(map(word_counts.__getitem__, wording[text])) - own
        overlap = common / (_PRECISION_WEIGHT * own * (len(texts) - 1) + total - own or 1)
        return doubts[False], doubts[True], -overlap

    ranks = {text: rank(text) for text in {texts[index] for index in indexes}}
    # A reply that says next to nothing has no detail to doubt, but the others do not bear it out.
    least = median(-ranks[texts[index]][-1] for index in indexes) * _LEAST_OVERLAP
    eligible = (index for index in indexes if -ranks[texts[index]][-1] >= least)
    best, first = min(eligible, key=lambda index: ranks[texts[index]]), indexes[0]
    return best if agreeing or ranks[texts[best]][:2] < ranks[texts[first]][:2] else first


def first_without_rare_detail(texts: Sequence[str]) -> int:
    """Return the index of the first text whose numbers and names a third of the texts share.

    If every text has a detail that is rarer than that, the first of all is chosen.
    """
    holders = Counter(chain.from_iterable(map(_mentioned, texts)))

    def is_rare(keys: Iterable[str]) -> bool:
        return max(holders[key] for key in keys) < max(2, len(texts) / 3)

    sound = (
        at for at, text in enumerate(texts) if not any(is_rare(d.keys) for d in _details(text))
    )
    return next(sound, 0)


def unshared_details(text: str, others: Iterable[str]) -> list[str]:
    """List the numbers, citations and names that `text` holds and none of `others` does.

    Lines of arithmetic are passed over, since there are many ways to reach one result. With no
    other text there is nothing to compare, and the list is empty.
    """
    distinct = set(others)
    if not distinct or text in distinct:
        return []
    known = set[str]().union(*map(_keys, distinct))
    if not (doubtful := [detail for detail in _details(text) if known.isdisjoint(detail.keys)]):
        return []
    known.update(*map(_mentioned, distinct))
    worked = [line for line in text.split("\n") if "=" in line and re.search(_CALCULATION, line)]
    known.update(mentioned("\n".join(worked)))
    return [detail.text for detail in doubtful if known.isdisjoint(detail.keys)]


@lru_cache(maxsize=32)
def _keys(text: str) -> frozenset[str]:
    return frozenset().union(*(detail.keys for detail in _details(text)))


def _wording(text: str) -> set[object]:
    """Return a text's tokens and their pairs, which tell where a number or a citation stands."""
    found = tokens(text)
    return {*found, *pairwise(found)}

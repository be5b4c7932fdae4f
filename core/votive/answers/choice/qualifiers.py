"""Check the words around an option, which may weaken it, deny it or offer another with it.

Tabled words are translated. In a short answer, any other word beside the option must be known to
be harmless, so a negation or an "or" in a language without a table leaves the reply unread.
"""

from __future__ import annotations

import re
from itertools import pairwise

from votive.answers.choice.mentions import Index, Mention, strip_formatting
from votive.parsing.languages import LETTER, pattern
from votive.parsing.languages.detection import is_english, languages_of
from votive.parsing.languages.translation import ALTERED, translated

# These words may stand beside an option without changing it.
_HARMLESS = """
    a an the is are was be it it's its this that that's i so thus hence therefore overall
    clearly definitely certainly obviously probably likely most very highly strongly fully
    entirely completely totally absolutely extremely overwhelmingly directly definitively
    factually unambiguously undoubtedly really truly specifically primarily ultimately finally
    indeed actually simply just only my our choose pick select say think option choice letter
    answer final correct right best label category class type topic intent sentiment tone
    verdict grade statement claim review message email ticket issue problem request question
    inquiry team department because since as for about in to of by on here s but and or not
    neither nor which would given based according seems
    generally typically decidedly predominantly feedback"""
_WORD = rf"{LETTER}++(?:'{LETTER}++)?"
_REJECTS = r"(?i)\b(?:not|never|than|instead|unlike|over|vs|NEGATED)\b|n't\b"
_TWO_LETTERS = r"""(?x) \W*+ ([A-Z])\b [).]?+ ( (?:[ ,/&+]++[^\sA-Z]++|\ Also){0,3}? )
    [ ,/&+]++ \(?([A-Z])\)? (?:\.|\Z)"""
_MOST_WORDS = 3


def in_english(text: str, index: Index, reply: str) -> str:
    """Strip the formatting of `text`, and translate the small words outside the options' own."""
    text = strip_formatting(text)
    edges = [0, *(at for found in index.text_mentions(text) for at in found[1:3]), len(text)]
    pieces = [text[start:end] for start, end in pairwise(edges)]
    languages = languages_of(" ".join(pieces[::2]), reply)
    pieces[::2] = [translated(piece, languages) for piece in pieces[::2]]
    return " ".join("".join(pieces).split())


def has_rival(text: str, index: Index) -> bool:
    """Check if a letter is followed by a few words and another letter, as in "B eller C"."""
    found = re.match(_TWO_LETTERS, text)
    if found is None or found[1] in ("I", found[3]) or re.search(_REJECTS, found[2]):
        return False
    inside = any(each.start <= found.start(3) < each.end for each in index.text_mentions(text))
    return not inside and {found[1], found[3]} <= index.letters.keys()


def is_qualified(sentence: str, index: Index) -> bool:
    """Check if the words next to the option that a sentence names could change its meaning."""
    found = index.mentions(sentence)
    if not found:
        return False
    if found[0].lettered:
        return len(found) == 1 and _has_unknown_tail(sentence, found[0])
    if any(mention.lettered for mention in found):
        return False
    return any(index.is_narrowed(sentence, m) or _is_weakened(sentence, m) for m in found) or (
        len(found) == 1 and _has_unknown_neighbour(sentence, found[0])
    )


def _is_weakened(sentence: str, mention: Mention) -> bool:
    partly = rf"(?:{pattern('partly', ('en',))}|{ALTERED})"
    before, after = sentence[: mention.start][-40:], sentence[mention.end :]
    limit = r"(?:only )?(?:if|unless|sometimes)|only when|to (?:some|an?) (?:extent|degree|point)"
    adverb = re.search(r"\b([a-z]{4,}ly) [^\W\d]\Z", before + sentence[mention.start])
    return bool(
        (adverb and adverb[1] not in _HARMLESS.split())
        or re.search(rf"(?:{partly}|(?<!100)%) \Z", before)
        or re.match(rf"-?ish\b|\W{{1,2}}(?:(?:but|though) )?(?:only )?{partly}\W*+\Z", after)
        or re.match(rf",? (?:but )?(?:{limit})\b", after)
    )


def _has_unknown_neighbour(sentence: str, mention: Mention) -> bool:
    """Check the words that touch an option in a short clause, as in "borderline correct"."""
    if re.search(r"\d", sentence[mention.start : mention.end]):
        return False  # the words are the number's unit
    before = re.findall(_WORD, re.split("[:?]", sentence[: mention.start])[-1])
    after = re.findall(
        _WORD, re.split(r"[,;:(.!]| - |\b(?:because|since|as)\b", sentence[mention.end :])[0]
    )
    if len(before) + len(after) > _MOST_WORDS:
        return False
    if len(after) > 1 and re.search(r"[a-z]{2}(?:s|ed)\Z", after[0]):
        after = []  # the option is the subject of a verb
    return any(word.lower() not in _HARMLESS.split() for word in (*before[-1:], *after[:1]))


def _has_unknown_tail(sentence: str, mention: Mention) -> bool:
    """Check if a bare letter opens a clause in a language without a table."""
    if mention.start or mention.end > 1:
        return False
    tail = re.match(rf"(?: (?![A-Z]){_WORD}){{2,6}}", sentence[1:])
    if tail is None or is_english(tail[0]):
        return False
    return not any(word.lower() in _HARMLESS.split() for word in tail[0].split())

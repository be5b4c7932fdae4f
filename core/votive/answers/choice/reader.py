"""Read which option a reply chooses, as opposed to the options that it only discusses.

The words around an option may weaken it, deny it or offer another with it. Tabled words are
translated. In a short answer, any other word beside the option must be known to be harmless, so a
negation or an "or" in a language without a table leaves the reply unread.
"""

from __future__ import annotations

import re
from itertools import pairwise

from votive.answers.choice.mentions import Index, Mention, strip_formatting
from votive.parsing.final_answer import Marked, marked_answers, unmarked_reply
from votive.parsing.languages import (
    ALTERED,
    LETTER,
    NEGATED,
    is_english,
    languages_of,
    pattern,
    translated,
    yes_or_no,
)
from votive.parsing.refusals import declines, hedges, is_open_ended, refuses, retracts
from votive.parsing.sentences import closing_sentences, sentences

_DENIED_BEFORE = r"""(?ix) (?:\b(?:not|never|neither|nor|cannot|unlike|except|than|instead\ of
    |rules?\ out|eliminate|non|no|hardly|far\ from|(?:anything|all)\ but)|n't)\b
    (?:\ [\w']+){0,3}? \W{0,3}\Z
    | (?:n['o]t\ (?:think|believe)|\b(?:no\ (?:reason|sign|evidence)|I\ doubt|unlikely\ t\w+))\b
    (?:\ (?!but\b|so\b)[\w']+){0,6}? \W{0,3}\Z"""
_DENIED_AFTER = r"""(?ix) [)\]"']{0,2}\  (?:is|are|was|would\ be|seems|can\ be|does|can)
    (?:n't|not|'t|\ (?:\w+ly\ |also\ )?(?:not|wrong|incorrect|false|ruled\ out|eliminated|unlikely))
    \b"""
_ASSERTED = r"""(?ix) (?: \b(?:is|are|be|was|has|it's|choose|chose|pick|select|say|so|thus|hence
      |therefore|go\ with|but|by|(?:matches|closest|corresponds|corresponding|refers)(?:\ to)?)
      (?:\ most)?(?:\ \w+ly)? | : ) \W{0,3} (?:(?:an?|the)\ )? \Z"""
_ENDORSED = r"""(?ix) \W{0,2} (?:is|would\ be|seems(?:\ to\ be)?)
    \ (?:the\ |my\ )?(?:only\ |final\ )?
    (?:correct|right|best|answer|closest|most\ \w+\ (?:answer|option|choice))\b"""
_ALSO = r"""(?ix) \W{0,2} (?:is|could|may|might|would)
    \ (?:also\ (?:be\ )?(?:possible|correct|right|valid|true|acceptable|plausible|fine)
      |also\ (?:work|fit|apply)|possible(?:\ too)?\W*+\Z
      |(?:be\ )?(?:correct|right|valid|true|acceptable)\ (?:too|as\ well))
    | \W{0,2} (?:too|as\ well|also\ (?:works|fits|applies))\b"""
_CLAUSE_END = r"[,.;:!] | - |\bbecause\b"
_FILLER = r"(?i)\W*+(?:(?:an?|the) )?"
_OR = r"""(?ix) \W*+ (?:or|and|to|also|plus|as\ well\ as|(?:along|together)\ with)\b
    \W*+ (?:(?:maybe|perhaps|possibly|also|an?|the)\b\W*+){0,2}"""
_LISTED = r"(?m)(?:^[-* ]{0,4}\(?|\b(?:Option|Choice) )([A-Z])(?:[.):]|(?<=\w [A-Z]) )"
_TWO_LISTED = r"(?m)^\(?[A-Z][.)] .*+\n\(?[A-Z][.)] .*+"
_MAX_LENGTH = 2000


def read_choice(text: str, index: Index) -> int | None:
    """Return the index of the option that a reply gives as its answer, or None."""
    marked = marked_answers(text, limit=1, is_verdict=lambda words: _is_verdict(words, index))
    if not marked:
        return _read_unmarked(unmarked_reply(text), index)
    answer = marked[0]
    if answer.marker == "phrase" and (opening := _opening_verdict(text, index)) is not None:
        # In "Incorrect. The correct answer is 5.", the phrase is about what is being judged.
        named = index.mentions(strip_formatting(answer.text[:200]))
        if not named:
            return opening
        if named[0].lettered and named[0].option != opening:
            return None
    if answer.withdrawn or _goes_on(answer, index):
        return None
    whole = index.whole(answer.text[:_MAX_LENGTH])
    return _read_marked(answer.text[:_MAX_LENGTH], index, text) if whole is None else whole


def _opening_verdict(text: str, index: Index) -> int | None:
    """Return the option that a reply's first sentence consists of, if it is a yes or a no."""
    head = unmarked_reply(text)[:600]
    first = "".join(sentences(head)[:1])
    return None if yes_or_no(first) is None or retracts(head) else index.whole(first)


def _is_verdict(text: str, index: Index) -> bool:
    """Check if the text after a label such as `Grade:` is about the options."""
    if "\n" in text or index.whole(text) is not None:
        return "\n" not in text
    clause = re.split(rf"{_CLAUSE_END}| \(", strip_formatting(text))[0]
    found = index.mentions(clause)
    # Words before the option may weaken it, and are checked later. Words after it make a sentence.
    return bool(found) and found[0].start < 30 and not re.search(r"\w", clause[found[-1].end :])


def _goes_on(answer: Marked, index: Index) -> bool:
    """Check if a line below the answer names another option alone, or a lower level of it."""
    lines = [
        strip_formatting(line).lstrip("-• ") for line in answer.whole[:_MAX_LENGTH].split("\n")
    ]
    if len(lines) < 2:
        return False
    joined = " ".join(lines)
    if any(index.is_narrowed(joined, mention) for mention in index.mentions(joined)[:1]):
        return True
    named = {index.whole(line) for line in lines} | {_option_on_own_line(x, index) for x in lines}
    return len(named - {None}) > 1


def _read_marked(text: str, index: Index, reply: str) -> int | None:
    words = _in_english(text, index, reply)
    first, written = ("".join(sentences(each)[:1]) for each in (words, strip_formatting(text)))
    if any(_refuses_or_hedges(sentence, index) for sentence in {first, written}):
        return None
    if re.match(_TWO_LISTED, text) or _is_unclear(words, index):
        return None
    found = index.mentions(words)
    if _starts_with_option(words, found):
        return _leading_option(words, found)
    # In "Madrid, which is south of London", no option is given.
    head = re.split(r", (?:which|because|since|as)\b", first, maxsplit=1)[0]
    given = [m for m in index.mentions(first) if m.lettered or m.start < len(head)]
    return _single_option(first, given)


def _read_unmarked(reply: str, index: Index) -> int | None:
    """Read a reply that has no answer marker, trying the most reliable patterns first."""
    if len(reply) <= _MAX_LENGTH and (whole := index.whole(reply)) is not None:
        return whole
    head, tail = (
        re.sub(r"(?<=is:|be:)\s+", " ", end)
        for end in (reply[:_MAX_LENGTH], reply[-_MAX_LENGTH - 1 :])
    )
    written = closing_sentences(tail)[-12:]
    opening = next(iter(sentences(head)), "")
    *closing, first = (_in_english(sentence, index, reply) for sentence in (*written, opening))
    if (
        not closing
        or retracts(head)
        or _refuses_or_hedges(first, index)
        or _refuses_or_hedges(closing[-1], index)
        or (first != strip_formatting(opening) and declines(reply))
        or _is_unclear(first, index)
        or (len(closing) > 1 and _is_unclear(closing[-1], index))
    ):
        return None
    if endorsed := {option for sentence in closing for option in _endorsed(sentence, index)}:
        return endorsed.pop() if len(endorsed) == 1 else None
    # A reply that goes through the options one by one has not chosen the first or the last.
    lists_options = len(set(re.findall(_LISTED, head))) > 1 or re.match(r"(?s)\(a\).*\(b\)", head)
    line = _in_english(head.partition("\n")[0], index, reply)
    found = index.mentions(line)
    if _starts_with_option(line, found) and not lists_options:
        edge = line[found[0].end - 1 :]
        if re.match(r"[)\]]|.(?:[.,:;!)]| -| (?:it|they|he|she|I|we|because|since)\b|\Z)", edge):
            return None if _has_rival(line, index) else _leading_option(line, found)
    line = strip_formatting(tail.rpartition("\n")[2])
    option = _option_on_own_line(line, index)
    if option is not None and (not lists_options or len(line) == 1):
        return option
    last = closing[-1]
    if is_open_ended(written[-1]) or re.search(_TWO_LISTED + r"\Z", tail):
        return None
    found = index.mentions(last)
    if len(closing) == 1 and found and not any(mention.lettered for mention in found):
        return _single_option(last, found)
    if any(_is_asserted(last, mention) for mention in found):
        return _single_option(last, found)
    # The choice may also come first, if all that follows only explains it.
    stated = [(s, m) for s in closing for m in index.mentions(s) if _is_asserted(s, m)]
    found = [m for m in index.mentions(first) if m.lettered or not first[m.start].isdigit()]
    if any(_is_asserted(first, mention) for mention in found) and not is_open_ended(first):
        option = _single_option(first, found)
        return option if all(m.option == option or _is_denied(s, m) for s, m in stated) else None
    return None


def _is_unclear(words: str, index: Index) -> bool:
    """Check if other words could change which option the first sentence gives."""
    return _has_rival(words, index) or _is_qualified("".join(sentences(words)[:1]), index)


def _option_on_own_line(line: str, index: Index) -> int | None:
    """Return the option of a line that holds only its letter, or its letter and text."""
    found = index.mentions(line)
    if not (_starts_with_option(line, found) and found[0].lettered) or len(found) > 2:
        return None
    gap, rest = line[found[0].end : found[-1].start], line[found[-1].end :]
    alone = re.fullmatch(_FILLER, gap) and not re.search(r"\w", rest)
    return _leading_option(line, found) if alone else None


def _refuses_or_hedges(sentence: str, index: Index) -> bool:
    """Check for a refusal or hedge outside an option's text, such as "cannot be determined"."""
    if not (refuses(sentence) or hedges(sentence)):
        return False
    for mention in reversed(index.mentions(sentence)):
        sentence = f"{sentence[: mention.start]}X{sentence[mention.end :]}"
    return refuses(sentence) or hedges(sentence)


def _endorsed(sentence: str, index: Index) -> list[int | None]:
    """Return the options of which a sentence says "... is correct"."""
    found = index.mentions(sentence)
    return [
        _single_option(sentence, found[: at + 1])
        for at, mention in enumerate(found)
        if re.match(_ENDORSED, sentence[mention.end :])
    ]


def _starts_with_option(words: str, found: list[Mention]) -> bool:
    return bool(found) and re.fullmatch(_FILLER, words[: found[0].start]) is not None


def _leading_option(words: str, found: list[Mention]) -> int | None:
    """Return the option that the text begins with, unless an alternative is offered with it."""
    first = found[0]
    # In "(B) does not change", the denial may be the option's own words.
    if found[1:] and found[1].option == first.option and found[1].start - first.end < 3:
        first = found[1]
    rest = words[first.end :]
    denied = re.match(_DENIED_AFTER, rest) or NEGATED in re.split(_CLAUSE_END, rest[:60])[0]
    if denied or rest.lstrip().startswith("?"):
        return None
    others = [mention for mention in found if mention.option != first.option]
    if not others:
        return first.option
    if any(re.match(_ALSO, words[other.end :]) for other in others):
        return None
    other = others[0]
    last = found[found.index(other) - 1]
    gap, after = words[last.end : other.start], words[other.end :]
    # "C. A glass rod has no poles" and "C. A and B have none" go on to explain.
    explains = re.match(
        r"\)?,? (?!or\b|and\b)[a-z]" if "." not in gap else r".{0,12} [a-z]{2}", after
    )
    if re.fullmatch(_OR, gap) or (re.fullmatch(_FILLER, gap) and not explains):
        return None
    return first.option


def _single_option(sentence: str, found: list[Mention]) -> int | None:
    """Return the one option that a sentence does not deny. Letters take priority over text."""
    denied = {mention.option for mention in found if _is_denied(sentence, mention)}
    if denied and re.search(r"\b(?:or|nor|and)\b", sentence[found[0].end : found[-1].start]):
        return None
    kept = [mention for mention in found if mention.option not in denied]
    # In "it says A, which is incorrect", the letter is quoted and the word is the verdict.
    said = [m for m in kept if m.lettered or sentence[: m.start].endswith("which is ")]
    options = {m.option for m in said} or {m.option for m in kept}
    return options.pop() if len(options) == 1 else None


def _is_asserted(sentence: str, mention: Mention) -> bool:
    before = sentence[max(0, mention.start - 40) : mention.start]
    alone = re.fullmatch(r"\W*+", before + sentence[mention.end :]) and not mention.lettered
    labelled = mention.lettered and ":" in sentence[mention.start : mention.end]
    return bool(alone or labelled or re.search(_ASSERTED, before))


def _is_denied(sentence: str, mention: Mention) -> bool:
    before = sentence[max(0, mention.start - 60) : mention.start]
    after = sentence[mention.end :]
    # Another language may put its negation anywhere in the clause.
    clause = re.split(_CLAUSE_END, before)[-1] + re.split(_CLAUSE_END, after[:60])[0]
    return bool(
        re.search(_DENIED_BEFORE, before) or re.match(_DENIED_AFTER, after) or NEGATED in clause
    )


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


def _in_english(text: str, index: Index, reply: str) -> str:
    """Strip the formatting of `text`, and translate the small words outside the options' own."""
    text = strip_formatting(text)
    edges = [0, *(at for found in index.text_mentions(text) for at in found[1:3]), len(text)]
    pieces = [text[start:end] for start, end in pairwise(edges)]
    languages = languages_of(" ".join(pieces[::2]), reply)
    pieces[::2] = [translated(piece, languages) for piece in pieces[::2]]
    return " ".join("".join(pieces).split())


def _has_rival(text: str, index: Index) -> bool:
    """Check if a letter is followed by a few words and another letter, as in "B eller C"."""
    found = re.match(_TWO_LETTERS, text)
    if found is None or found[1] in ("I", found[3]) or re.search(_REJECTS, found[2]):
        return False
    inside = any(each.start <= found.start(3) < each.end for each in index.text_mentions(text))
    return not inside and {found[1], found[3]} <= index.letters.keys()


def _is_qualified(sentence: str, index: Index) -> bool:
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

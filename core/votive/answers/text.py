"""Read free text with no judge: an answer or a list by its wording, or a reply to be checked."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from functools import cache

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, Grouping, SetAnswerType
from votive.parsing.final_answer import (
    final_answer,
    is_empty_list,
    is_refusal,
    json_entries,
    line_entries,
    list_text,
    split_at,
    unmarked_reply,
)
from votive.parsing.languages import UNSPACED, pattern, words
from votive.parsing.markup import plain
from votive.parsing.refusals import hedges, retracts
from votive.parsing.sentences import is_pleasantry, sentences
from votive.parsing.text_keys import answer_key
from votive.parsing.thinking import visible
from votive.sample import Caveat

_DETAIL = r"\d|\b(?:not|never|only|unless|except)\b|n['’]t\b"
_COMMENT = r"(?:It|This|That|These|They|He|She|I|We|Because|See|According|As|The \w+ \w+)\b"
# Answers of more words than this seldom match, even when they mean the same.
_LONG_ANSWER_WORDS = 6


class Text(AnswerType[str]):
    """Reads a name or a phrase. For answers that can be worded in many ways, use `Semantic`.

    Case, spacing, quotes, a leading article, Unicode forms and the spelling of a lone number or
    date make no difference. Signs, decimals, symbols, accents and scripts do. A reply without a
    marker is its own answer.
    """

    def read(self, text: str) -> str | None:
        return read_words(text)

    def key(self, answer: str) -> Hashable:
        return answer_key(answer)

    def grouping(self, question: str) -> Grouping[str]:
        return _TextGrouping(self.key)


def read_words(text: str, *, details: bool = False, judged: bool = False) -> str | None:
    """Read a reply's answer as text. `details` keeps a following number or condition in it.

    If a language model will judge it, words that look like a refusal or a hedge are read too.
    """
    marked = final_answer(text)
    if marked and marked.unsure and judged:
        words = unmarked_reply(text) if marked.marker == "phrase" else marked.whole
    elif marked:
        if not marked.firm:
            return None
        if marked.more:
            return plain(marked.whole) if "```" in marked.text else plain(marked.text) + marked.more
        words = _without_comment(marked.text, in_sentence=marked.marker == "phrase")
        if details and re.search(_DETAIL, marked.text[len(words) :]):
            words = marked.text
    else:
        words = unmarked_reply(text)
        if not judged and (is_refusal(words) or hedges(words) or retracts(words)):
            return None
    answer = plain(words)
    if answer.endswith((":", "：")) and len(answer.split()) > 1:
        return None  # it introduces an answer that never came
    if not re.search(r"[^\s*_`.…?:\"'-]", answer) and answer not in ("*", "-", "_"):
        return None
    return answer


def _without_comment(words: str, *, in_sentence: bool) -> str:
    """Remove the explanatory sentences from a marked answer."""
    if bold := re.fullmatch(r"(\*\*[^*]++\*\*)(?:, (?![A-Z\d])| \(| [-–—] )([^*]*+)", words):
        return words if re.search(r"\b(?:or|and|but|if|unless|only)\b", bold[2]) else bold[1]
    first, *rest = sentences(words[:2000]) or [words]
    if rest and "\n" not in words and not re.search(r"\b[A-Za-z]\.\Z", first):
        comment = is_pleasantry(rest[0]) or re.match(_COMMENT, rest[0])
        # The "11" of "Sept. 11" is no sentence.
        is_sentence = comment or len(rest[0].split()) > 3
        if is_sentence if in_sentence else comment and len(first.split()) <= _LONG_ANSWER_WORDS:
            words = first
    if in_sentence:
        reason = r", (?:because|since|as|which|according to) "
        words = re.split(reason, words, maxsplit=1)[0]
        words = re.sub(r"\A((?:\S++ ){1,2})because (?!of\b).*", r"\1", words)
    return words


class _TextGrouping(Grouping[str]):
    """Groups by text, and warns when long answers split the vote by their wording."""

    def warnings(self) -> Sequence[Caveat]:
        classes = zip(self._members, self._votes.values(), strict=True)
        counts = [votes for members, votes in classes if _is_long(members[0])]
        long, distinct = sum(counts), len(counts)
        if distinct >= 3 and 2 * long >= self._votes.total() and 3 * distinct >= 2 * long:
            self._warn(
                "long_answers",
                f"{long} long answers were worded in {distinct} ways, and Text() counts each "
                "wording apart, so the confidence may be too low. Use answer=Semantic() to vote on "
                "meaning.",
            )
        return super().warnings()


def _is_long(text: str, most_words: int = _LONG_ANSWER_WORDS) -> bool:
    # In a script without spaces, such as Chinese, a word is about two characters.
    unspaced = len(re.findall(f"[{UNSPACED}]", text[:100]))
    return len(text.split(maxsplit=most_words)) > most_words or unspaced > 2 * most_words


class Prose(AnswerType[str]):
    """The type of a Voter that checks claims: the whole reply, with nothing added to the prompt.

    All replies are one candidate, so the vote settles only whether to reply or to call a tool. The
    judge of the `ClaimCheck` says whether a reply holds, and whether it declines.
    """

    _needs_whole_reply = True
    as_in_0_2 = False
    """Asks for a marker as 0.2.0 did, since a recording finds its samples by their prompt."""

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        if self.as_in_0_2 and grounded:
            return f"If the context does not answer the question, reply with only {NOT_IN_CONTEXT}."
        return "" if self.instruction is ... else self.instruction or ""

    def read(self, text: str) -> str | None:
        return visible(text) or None

    def key(self, answer: str) -> Hashable:
        return "prose"


_LEAD_IN = r"""(?x) \A (?: (?:They|These|Those|(?:The|Its|Their)(?:\ [^\s,;]++){1,8}?)
    \ (?:are|were|include) | It\ (?:contains|includes) ) :?\ """
_COMMA_WITHIN_A_NAME = r", (?=(?:Inc|Ltd|LLC|Jr|Sr|D\.C)\b)"
_AND_SO_ON = r"(?i)(?:etc|(?:and |among )?(?:so on|more|others))?[.…]*+"
_NOT_AN_ITEM = r"""(?x) \A(?:and\ )?(?:not|except|excluding|which|because|since|though|but)\b
    | \A(?:[Nn]one\Z|(?:None\ of|There\ (?:is|are))\ [a-z])
    | \b(?:is|are|was|were)(?:\ not|n't)\b | \((?:not|maybe|possibly|perhaps|\?)"""
_VERB = r"\b(?:is|are|was|were|has|have|includes?|contains?|I|[Ll]et)\b"
_MOST_UNMARKED_WORDS = 5


class Items(SetAnswerType[str]):
    """Reads a list of names or phrases, in any order. The answer is a list of strings.

    Each item has its own vote, so one that a single sample adds does not sink the others.
    Items are equal as `Text` answers are, and `Result.field_agreement` scores each of them.
    """

    wanted = 'the items, separated by semicolons, or "none" if there are none'

    def member_key(self, member: str) -> Hashable:
        return answer_key(member)

    def read(self, text: str) -> list[str] | None:
        if (listed := list_text(text)) is None:
            return None
        if is_empty_list(listed):
            return []
        items = json_entries(listed)
        if items is None:
            items = _written_items(listed, marked=final_answer(text) is not None)
        elif len(items) == 1 and is_empty_list(items[0]):
            return []
        if items is None:
            return None
        distinct: dict[Hashable, str] = {}
        for item in filter(None, map(str.strip, items)):
            distinct.setdefault(self.member_key(item), item)
        return list(distinct.values())


def _written_items(listed: str, *, marked: bool) -> list[str] | None:
    listed = plain(listed) if listed.startswith("```") else listed
    # This is JSON that is broken, or that holds more than a list of items.
    if re.match(r"""[\[{]\s*+["'\[{]|[\[{][^\]}\n]*+(?:\n|\Z)""", listed):
        return None
    inline = "\n" not in listed and not re.match(r"[-*•] ", listed)
    entries = _inline_entries(listed) if inline else line_entries(listed)
    items = []
    for entry in entries or ():
        if re.fullmatch(_AND_SO_ON, entry):
            continue
        item = read_words(f"Answer: {entry}")
        if item is None or re.search(_NOT_AN_ITEM, item) or (not marked and _is_prose(item)):
            return None
        items.append(item)
    return items or None


def _inline_entries(line: str) -> list[str]:
    """Split a list that is on one line. Return no entries if it cannot be split safely."""
    line = re.sub(_LEAD_IN, "", line)
    first, *rest = sentences(line) or [line]
    if rest and re.search(rf"\A(?:These|They|This|Those|All|Both|Each)\b|{_VERB}", rest[0]):
        if re.search(r"(?i)\b(?:also|too|as well|so (?:is|are))\b|;", line[len(first) :]):
            return []
        line = first
    if re.fullmatch(r"\*\*[^*]++\*\*\.?", line):
        line = plain(line)
    if re.match(r"1[.)] .* 2[.)] ", line):
        line = re.sub(r"(?:\A|[,;]? )\d\d?[.)] ", ";", line)
    by_semicolons = len(parts := split_at(line, ";；؛|")) > 1
    if not by_semicolons:
        kept = re.sub(_COMMA_WITHIN_A_NAME, "\0", line)
        parts = [part.replace("\0", ", ") for part in split_at(kept, ",，、،")]
    if len(parts) < 2:
        # "No planets" may be an item, or say that there is none.
        return [] if re.match(r"No [a-z]", line) else parts
    if not by_semicolons and re.search(_VERB, parts[0]):
        return []
    joiner = _joiner(alternatives=len(parts) > 2)
    if led := re.match(rf"(?:{joiner})(?: |(?<=[{UNSPACED}]))", parts[-1]):
        return [*parts[:-1], parts[-1][led.end() :]]
    return parts if by_semicolons else [*parts[:-1], *_last_two(parts[-1], joiner)]


def _joiner(*, alternatives: bool) -> str:
    """Match "and" in lower case only, since "E" and "I" are names."""
    joiners = [*words("and"), *(words("or") if alternatives else ()), "&"]
    return "|".join(map(re.escape, sorted(joiners, key=len, reverse=True)))


def _last_two(part: str, joiner: str) -> list[str]:
    """Split the "b and c" that ends a list, unless it is the name of one thing."""
    touching = rf"(?<=[{UNSPACED}]{{2}})(?:{joiner}) ?(?=[{UNSPACED}]{{2}})"
    halves = re.split(rf" (?!&)(?:{joiner}) |{touching}", part)
    quoted = re.fullmatch(r"""["“«*_][^"”»*_]++["”»*_]\.?""", part)
    return halves if len(halves) == 2 and not quoted and plain(part) not in _places() else [part]


@cache
def _places() -> frozenset[str]:
    from babel import Locale

    names = Locale("en").territories.values()
    return frozenset(name.replace("&", "and").replace("St.", "Saint") for name in names)


def _is_prose(item: str) -> bool:
    """Check if an entry of a reply without a marker is more likely a part of a sentence."""
    if _is_long(item, _MOST_UNMARKED_WORDS):
        return True
    verb = re.search(rf"{_VERB}|[:：]|(?<=.){pattern('is')}(?=.)", item)
    return verb is not None or re.fullmatch(r"(?i)(?:sure|okay|well|so|hmm+)\W*", item) is not None

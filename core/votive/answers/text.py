"""Read free text with no judge: a short answer by its wording, or a whole reply to be checked."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from votive.answers.base import NOT_IN_CONTEXT, AnswerType, Grouping
from votive.parsing.final_answer import final_answer, is_refusal, unmarked_reply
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


def _is_long(answer: str) -> bool:
    # Chinese, Japanese and Thai put no spaces between words.
    unspaced = len(re.findall(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]", answer[:100]))
    words = answer.split(maxsplit=_LONG_ANSWER_WORDS)
    return len(words) > _LONG_ANSWER_WORDS or unspaced > 2 * _LONG_ANSWER_WORDS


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

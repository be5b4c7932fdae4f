"""Answers that are one of a fixed set of options."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum
from functools import cached_property
from types import EllipsisType

from votive.answers.base import AnswerType
from votive.answers.doubt import hedges, retracts
from votive.answers.final import is_refusal, marked_answers, visible
from votive.answers.markup import closing_sentences, sentences
from votive.answers.mentions import Index, Mention, undressed
from votive.answers.options import checked_options
from votive.sample import T

_DENIED_BEFORE = r"""(?ix) (?:\b(?:not|never|neither|nor|cannot|unlike|except|than|instead\ of
    |rules?\ out|eliminate|non|no)|n't)\b (?:\ [\w']+){0,3}? \W{0,3}\Z"""
_DENIED_AFTER = r"""(?ix) \W{0,2} (?:is|are|was|would\ be|seems|can\ be|does|can)
    (?:n't|not|'t|\ (?:\w+ly\ |also\ )?(?:not|wrong|incorrect|false|ruled\ out|eliminated|unlikely))\b"""
_ENDORSED = r"""(?ix) \W{0,2} (?:is|would\ be|seems(?:\ to\ be)?)\ (?:the\ )?(?:only\ )?
    (?:correct|right|best|answer|closest|most\ \w+\ (?:answer|option|choice))\b"""
_JOINED = r"(?i)\W*+(?:(?:or|and)\b\W*+(?:(?:maybe|perhaps|possibly|also|an?|the)\b\W*+){0,2})?"
_REACH = 2000


class Choice(AnswerType[T]):
    """One of `options`: a list, an Enum, or a `{label: description}` mapping.

    The answer is the option itself: the list's item, the Enum's member or the mapping's label. The
    options are listed in the prompt, also after a custom `instruction`, and lettered unless there
    are more than 26 or they are letters themselves. A reply may give the letter or the words.
    """

    def __init__(
        self, options: Iterable[T], *, instruction: str | EllipsisType | None = ...
    ) -> None:
        super().__init__(instruction=instruction)
        self._options = checked_options(options)
        lettered = any(option.label != option.name for option in self._options)
        self.wanted = (
            "the letter of the right option" if lettered else "one option, as it is listed"
        )

    @cached_property
    def _index(self) -> Index:
        return Index(self._options)

    @property
    def options(self) -> tuple[T, ...]:
        return tuple(option.value for option in self._options)

    @property
    def option_count(self) -> int:
        return len(self._options)

    @property
    def labels(self) -> Mapping[str, T]:
        return {option.label: option.value for option in self._options}

    def _arguments(self) -> list[str]:
        first = self._options[0].value
        if any(option.description for option in self._options):
            return [repr({option.value: option.description for option in self._options})]
        if isinstance(first, Enum) and self.options == tuple(type(first)):
            return [type(first).__name__]
        return [repr(list(self.options))]

    def instruct(self, *, reasoning: bool, grounded: bool) -> str:
        request = super().instruct(reasoning=reasoning, grounded=grounded)
        listing = "\n".join(option.line for option in self._options)
        return f"Options:\n{listing}\n\n{request}" if request else ""

    def key(self, answer: T) -> Hashable:
        return next((o.label for o in self._options if o.value == answer), ("other", str(answer)))

    def read(self, text: str) -> T | None:
        number = self._find(text)
        return None if number is None else self._options[number].value

    def _find(self, text: str) -> int | None:
        marked = marked_answers(text)
        for answer in marked:
            words = answer.text[:_REACH]
            # "Cannot be determined" is a refusal, unless it is an option.
            if (whole := self._index.whole(words)) is not None and not answer.withdrawn:
                return whole
            words = undressed(words)
            found = self._index.mentions(words)
            if answer.withdrawn or not (answer.firm or self._quotes_option(words, found)):
                return None
            if (number := _leading(words, found)) is not None or _opens(words, found):
                return number
            first = next(iter(sentences(words)), "")
            if found := self._index.mentions(first):
                return _only(first, found)
            if answer.marker != "phrase":
                return None
        return None if marked else self._unmarked(visible(text))

    def _quotes_option(self, words: str, found: list[Mention]) -> bool:
        """Whether the words are a letter and that option's own text, however doubtful it sounds."""
        return (
            _opens(words, found)
            and self._index.whole(words[found[0].end :].lstrip(".):- ")) == found[0].option
        )

    def _unmarked(self, reply: str) -> int | None:
        if len(reply) <= _REACH and (whole := self._index.whole(reply)) is not None:
            return whole
        opening = undressed(reply[:_REACH].partition("\n")[0])
        found = self._index.mentions(opening)
        if self._quotes_option(opening, found) and "\n" not in reply:
            return found[0].option
        if is_refusal(reply) or retracts(reply):
            return None
        closing = [undressed(sentence) for sentence in closing_sentences(reply)[-12:]]
        mentioned = [(sentence, self._index.mentions(sentence)) for sentence in closing]
        endorsed = {
            mention.option if _only(sentence, mentions[: at + 1]) is not None else None
            for sentence, mentions in mentioned
            for at, mention in enumerate(mentions)
            if re.match(_ENDORSED, sentence[mention.end :])
        }
        if endorsed:
            return endorsed.pop() if len(endorsed) == 1 else None
        # A reply that goes through the options one by one has not chosen the first or the last.
        listed = set(re.findall(r"(?m)^[-*\ ]{0,4}(?:Option )?\(?([A-Z])[.):]", reply))
        stands_alone = found and re.match(r"[.,:;!)]| -|\Z", opening[found[0].end :].lstrip() or "")
        if (
            len(listed) < 2
            and _opens(opening, found)
            and (stands_alone or opening[found[0].end - 1] in ")]")
        ):
            return None if hedges(opening) else _leading(opening, found)
        if not mentioned:
            return None
        sentence, found = mentioned[-1]
        if not found and len(mentioned) == 2:
            sentence, found = mentioned[0]
        if len(listed) > 1 and re.match(
            r"\W*+(?:Option )?\(?[A-Z][.):]", reply.rpartition("\n")[2]
        ):
            return None
        if hedges(sentence) or re.search(r"(?i)\b(?:might|could|may) be\b|\?\W*+\Z", sentence):
            return None
        return _only(sentence, found)


def _opens(words: str, found: list[Mention]) -> bool:
    """Whether the words begin with an option."""
    return bool(found) and bool(re.fullmatch(r"(?i)\W*+(?:(?:an?|the) )?", words[: found[0].start]))


def _leading(words: str, found: list[Mention]) -> int | None:
    """The option that the words begin with, unless another is offered right beside it."""
    if not _opens(words, found):
        return None
    first = last = found[0]
    if re.match(_DENIED_AFTER + r"|\ ?\?", words[first.end :]):
        return None
    for other in found[1:]:
        gap = words[last.end : other.start]
        if other.option != first.option:
            # "B. A glass rod is..." and "No, no one did" go on to explain.
            if re.search(r"(?i)\b(?:or|and)\b", gap) and re.fullmatch(_JOINED, gap):
                return None
            explains = re.match(r"\)?,? [a-z]", words[other.end :]) and not re.match(
                r"\W*+(?:or|and)\b", words[other.end :]
            )
            if re.fullmatch(r"(?i)\W*+(?:(?:an?|the) )?", gap) and not explains:
                return None
            break
        last = other
    return first.option


def _only(sentence: str, found: list[Mention]) -> int | None:
    """The one option that a sentence puts forward. Letters count for more than words."""
    kept = [
        mention
        for mention in found
        if not re.search(_DENIED_BEFORE, sentence[: mention.start][-60:])
        and not re.match(_DENIED_AFTER, sentence[mention.end :])
    ]
    if len(kept) < len(found) and re.search(r"\b(?:or|nor|and)\b", sentence):
        return None
    denied = {mention.option for mention in found if mention not in kept}
    options = {m.option for m in kept if m.lettered} or {m.option for m in kept}
    return options.pop() if len(options) == 1 and not options & denied else None

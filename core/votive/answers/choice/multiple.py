"""Define the answer type for any number of a fixed set of options."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from votive.answers.base import SetAnswerType
from votive.answers.choice.answer import ListedOptions
from votive.answers.choice.mentions import Index, strip_formatting
from votive.parsing.final_answer import final_answer
from votive.parsing.languages import pattern
from votive.parsing.lists import is_empty_list, json_entries, line_entries, list_text, split_at
from votive.parsing.markup import plain
from votive.parsing.sentences import sentences
from votive.sample import T

_LEAD_IN = r"""(?ix) \A (?:(?:the\ )?(?:correct\ |right\ )?(?:answers|options|choices|labels)
    (?:\ that\ apply)?(?:\ are)?:?\ )? (?:(?:both|only)\ )?"""
_ENDING = r"(?i) (?:only|appl(?:y|ies)|(?:is|are(?: both| all)?) (?:correct|right|true))\Z"
_LETTER_AND_WORDS = r"\(?([A-Z])(?:[.):] ?| [-–—] | (?=\())(.+)"
_ALL = r"(?i)all(?: of (?:them|these|the above)| (?:the )?options)?"
_MOST_COMMAS = 8


class MultiChoice(ListedOptions[list[T], T], SetAnswerType[T]):
    """Reads all of `options` that apply. The answer is a list of options, and may be empty.

    The options are given as for `Choice`. Each has its own vote, so one that a single sample adds
    does not sink the others. `Result.field_agreement` scores each option that was named.
    """

    @property
    def wanted(self) -> str:  # type: ignore[override]
        what = "the letters of all the options" if self._lettered else "all the listed options"
        return f'{what} that apply, separated by commas, or "none" if none does'

    def member_key(self, member: T) -> Hashable:
        return self._option_key(member)

    def combine(self, members: Sequence[T]) -> list[T]:
        return [option for option in self.options if option in members]

    def read(self, text: str) -> list[T] | None:
        if (listed := list_text(text)) is None:
            # An option such as "Unknown" looks like a refusal.
            marked = final_answer(text)
            only = None if marked and marked.withdrawn else marked.whole if marked else text
            chosen = _options_in([only], self._index) if only and len(only) < 200 else None
        else:
            chosen = self._chosen(listed)
            every = chosen is not None and len(chosen) == len(self._options)
            if every and "\n" in listed and final_answer(text) is None:
                return None  # it only repeats the list of options
        return None if chosen is None else [self._options[at].value for at in sorted(chosen)]

    def _chosen(self, listed: str) -> set[int] | None:
        index = self._index
        if (only := _exact(listed, index)) is not None:
            return {only}
        if is_empty_list(listed):
            return set()
        if re.fullmatch(_ALL, plain(listed)):
            return set(range(len(self._options)))
        if (entries := json_entries(listed)) is not None:
            return _options_in(entries, index)
        if (lines := line_entries(listed)) and (chosen := _options_in(lines, index)):
            return chosen
        # What follows the list may explain it, but not bring up another option.
        first = next(iter(sentences(listed)), "")
        chosen, rest = _options_in([first], index), listed.partition(first or "\n")[2]
        if re.match(r"\W*+(?:Not|No|Or|Maybe|Perhaps)\b", rest):
            return None
        named = {mention.option for mention in index.mentions(strip_formatting(rest))}
        return (
            chosen if chosen and named <= chosen and not re.search(r"\b[A-Z][.)]", rest) else None
        )


def _options_in(entries: Sequence[str], index: Index) -> set[int] | None:
    """Read entries that each name one or more options. Return None if any words are left over."""
    chosen: set[int] = set()
    for entry in entries:
        if (only := _exact(entry, index)) is not None:
            chosen.add(only)
            continue
        bare = re.sub(_ENDING, "", re.sub(_LEAD_IN, "", plain(entry)))
        parts = split_at(bare, ",;，、；،")
        if not parts:
            return None
        while parts:
            # An option's own text may hold commas.
            for count in range(1, min(len(parts), _MOST_COMMAS) + 1):
                if found := _joined(", ".join(parts[:count]), index):
                    break
            else:
                return None
            chosen |= found
            del parts[:count]
    return chosen


def _exact(words: str, index: Index) -> int | None:
    """Read words that are one option. "Billing, Refund" is two, whatever a third is called."""
    parts = split_at(words, ",;\n") if len(words) < 2000 else []
    several = len(parts) > 1 and all(index.whole(part) is not None for part in parts)
    return _one(words, index) if parts and not several else None


def _joined(words: str, index: Index) -> set[int] | None:
    """Read one option, several joined by "and", or a run of letters such as "ACD"."""
    if (only := _one(words, index)) is not None:
        return {only}
    letters = re.findall(r"[A-Z]", words) if re.fullmatch(r"(?:\(?[A-Z]\)? ?)++", words) else []
    in_order = letters and letters == sorted(set(letters))
    # "E" and "I" mean "and" in some languages, but in capitals they are letters.
    parts = letters if in_order else re.split(rf"(?![A-Z]\b){pattern('and')}|&", words)
    found = [_one(part.strip(), index) for part in parts if part.strip()]
    return None if None in found else {option for option in found if option is not None}


def _one(words: str, index: Index) -> int | None:
    """Read an option's letter, its words, or both if they agree."""
    both = re.fullmatch(_LETTER_AND_WORDS, strip_formatting(words))
    if both and both[1] in index.letters:
        named = index.whole(re.sub(r"\A\((.*)\)\Z", r"\1", both[2]))
        if named is not None:
            return named if named == index.letters[both[1]] else None
    return index.whole(words)

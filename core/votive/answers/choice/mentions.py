"""Find where a sentence mentions options, by letter or by the option's text."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from votive.parsing.languages import latin_letter, pattern, possible_languages, yes_or_no
from votive.parsing.markup import normal_forms, plain, without_wrappers
from votive.parsing.text_keys import text_key


class Option(NamedTuple):
    value: Any
    label: str
    """The option's letter, or its name if letters would run out or look like other options."""
    name: str
    description: str
    aliases: tuple[str, ...]

    @property
    def line(self) -> str:
        """Format the option as the instruction lists it."""
        text = ": ".join(filter(None, (self.name, self.description)))
        if self.label != self.name:
            return f"{self.label}. {text}"
        return f"{self.name}. {self.description}" if self.description else f"- {text}"


class Mention(NamedTuple):
    option: int | None
    """The index of the option; None for a letter that no option has, or words that several do."""
    start: int
    end: int
    lettered: bool


_LETTER = r"""(?x)
      \b(?i:option|choice|letter|alternative|answer)s?:?\ ["']?[(\[]? (?P<named>[A-Z]|[b-hj-z])
        (?![\w'-]) [)\]]?
    | (?<![\w)]) [(\[]\ ? (?P<bracketed>[A-Za-z]) \ ?[)\]]
    | \A (?P<small>[a-z]) (?=\)|[.,:]\ )
    | (?<![\w'°^\\.-]) (?P<bare>[A-Z]) (?![\w'+\#^(\\-]|\.\w|\ ?=)"""
# "Vitamin C", "point B" and "5 V" name things; "is C" and "B or C" name options.
_LEAD = r"""(?ix) (?: \A | [^\w\s=}] | \b(?:is|be|s|or|and|nor|not|both|either|also
    |choose|pick|select|with|say|to|by|but|so|although|though|\w+ly) ) \ ?\Z"""
_NEXT_WORD = r" (?!(?:or|and|is|because|since|as|seems|which|based|according|given the)\b)[^\W_]"
_TOKEN = r"""(?x) (?:(?<![\w)])-)? \d++(?:[.,]\d++)*+ | [\u3040-\u30ff\u4e00-\u9fff]
    | [^\W\d_\u3040-\u30ff\u4e00-\u9fff]++(?:'t)? | [+\#%<>=^/√π&]"""
# Separates the levels of an option such as "Billing > Refund".
_LEVEL = r"(?<=[^\W\d_]{2})(?: ?(?:[-=>]?>|[→»›/|]|::?) ?| [-–—] )(?=[^\W\d_]{2})"
# These are ordinary words too, so they name an option only when they stand alone.
_COMMON = frozenset({"no", "none", "all", "both", "neither", "other", "one", "a", "i"})
_STEM = 5
_PREFIX = r"(?:non[- ]?|un|in|i[lmr]|dis|не|nie|on)(?=\w{4})"
# "Incorrect" may be the yes of "Is there a mistake?", so these stand for no other word.
_JUDGEMENTS = ("correct", "incorrect", "negative")
_MAX_LENGTH = 60


def strip_formatting(text: str) -> str:
    """Remove emphasis and maths delimiters from `text`, and normalise its spacing."""
    text = without_wrappers(normal_forms(re.sub(r" [»›] ", " > ", text)))
    marks = r"\*\*|`|\\[()\[\] ,]|\$|(?<!\w)[*_]++|(?<!_)[*_]++(?!\w)"
    return " ".join(re.sub(marks, " ", text).split())


class Index:
    """Indexes the names of all options, so that reading time does not grow with their number."""

    def __init__(self, options: Sequence[Option]) -> None:
        # A letter gives an option's place in the list, unless it is itself an option.
        places = range(len(options) if len(options) <= len(string.ascii_uppercase) else 0)
        self.letters = {string.ascii_uppercase[place]: place for place in places} | {
            option.label.upper(): number
            for number, option in enumerate(options)
            if re.fullmatch(r"[A-Za-z]", option.label)
        }
        self._exact: dict[str, set[int]] = {}
        self._keys: dict[str, set[int]] = {}
        self._amounts: dict[str, set[int]] = {}
        self._phrases: dict[tuple[str, ...], set[int]] = {}
        for number, option in enumerate(options):
            full = f"{option.name}: {option.description}" if option.description else ""
            for name in filter(None, (option.name, option.description, full, *option.aliases)):
                self._exact.setdefault(name, set()).add(number)
                for spelling in {name, re.sub(r" (?:&|and) ", "/", name)}:
                    self._keys.setdefault(_key(spelling), set()).add(number)
                if amount := re.fullmatch(
                    r"(-?[\d.,]++) ?(?:%|°?[A-Za-z~ /]++)", strip_formatting(name)
                ):
                    self._amounts.setdefault(amount[1], set()).add(number)
                words = tuple(map(_word, _tokens(strip_formatting(name))))
                words = words[1:] if len(words) > 1 and words[0] in ("a", "an", "the") else words
                if words and not (len(words) == 1 and re.fullmatch(r"[a-z]|\W", words[0])):
                    self._phrases.setdefault(words, set()).add(number)
        self._below = self._lower_levels(options)
        self._names = [option.name.casefold().replace("_", " ") for option in options]
        self._lengths: dict[str, list[int]] = {}
        for first, length in sorted({(p[0], len(p)) for p in self._phrases}, reverse=True):
            self._lengths.setdefault(first, []).append(length)

    def _lower_levels(self, options: Sequence[Option]) -> dict[int, set[str]]:
        """Map an option such as "Billing" to the first letters of each word of those below it."""
        below: dict[int, set[str]] = {}
        for option in options:
            for level in re.finditer(_LEVEL, option.name):
                rest = {_word(token) for token in _tokens(option.name[level.end() :])} - {"and"}
                for parent in self._keys.get(_key(option.name[: level.start()]), ()):
                    below.setdefault(parent, set()).update(word[:_STEM] for word in rest)
        return below

    def is_narrowed(self, text: str, mention: Mention) -> bool:
        """Check if `text` names an option that has others below it, and may mean one of those."""
        if mention.lettered or mention.option not in self._below:
            return False
        rest = _tokens(f"{text[: mention.start]} {text[mention.end :]}")
        goes_on = re.compile(_LEVEL).match(text, mention.end)
        return bool(goes_on) or any(_word(t)[:_STEM] in self._below[mention.option] for t in rest)

    def whole(self, text: str) -> int | None:
        """Return the index of the option that the whole of `text` names, or None."""
        for numbers in (self._exact.get(text), self._exact.get(plain(text))):
            if numbers and len(numbers) == 1:
                return min(numbers)
        bare = strip_formatting(text)
        letter = re.fullmatch(r"(?i)\W*+(?:(?:option|choice) \W*+)?([a-z])[)\].:\"' ]*+", bare)
        if letter and letter[1].upper() in self.letters:
            return self.letters[letter[1].upper()]
        numbers = self._keys.get(_key(text)) or self._amounts.get(plain(bare), set())
        if numbers:
            return min(numbers) if len(numbers) == 1 else None
        if len(own := bare.strip("()[].: ")) == 1 and not own.isascii() and latin_letter(own):
            return self.letters.get(latin_letter(own))
        return self._in_other_words(plain(bare))

    def _in_other_words(self, text: str) -> int | None:
        """Read another name for one of two opposite options: "No" or "not true" for false."""
        text = text.casefold().rstrip("!")
        if len(text) > _MAX_LENGTH:
            return None
        if (value := yes_or_no(text)) is not None and len(self._by_value) == 2:
            listed = [self._names[at] for at in self._by_value.values()]
            if not {text, *listed}.intersection(_JUDGEMENTS):
                return self._by_value[value]
        denied = _denied(text)
        if denied is None or denied not in self._names:
            return None
        opposite = [at for at, name in enumerate(self._names) if _denied(name) == denied]
        if len(self._names) == 2 and len(self._by_value) == 2:
            return 1 - self._names.index(denied)
        # With a third option, "not correct" may be "incorrect" or "partly correct".
        same_form = len(opposite) == 1 and (len(self._names) == 2 or not text.startswith("not "))
        return opposite[0] if same_form else None

    @cached_property
    def _by_value(self) -> dict[bool, int]:
        """Map True and False to the options that mean them, if just two options mean either."""
        values = [(yes_or_no(name), at) for at, name in enumerate(self._names) if len(name) > 1]
        found = [(value, at) for value, at in values if value is not None]
        return dict(found) if len(found) == 2 else {}

    def mentions(self, text: str) -> list[Mention]:
        """Find the options that `text` mentions, in order.

        `text` must have been through `strip_formatting`. A letter inside an option's text is not
        counted as a separate mention.
        """
        worded = self.text_mentions(text)
        lettered = [
            mention
            for mention in self._letter_mentions(text)
            if not any(w.start <= mention.start < w.end for w in worded)
        ]
        if lettered:  # words that several options share do not contradict a letter
            worded = [mention for mention in worded if mention.option is not None]
        return sorted([*worded, *lettered], key=lambda mention: mention.start)

    def _letter_mentions(self, text: str) -> list[Mention]:
        found = []
        for match in re.finditer(_LETTER, text):
            letter = match[match.lastgroup or 0].upper()
            if match["bare"] and not _is_label(text, match):
                continue
            if letter in self.letters or (self.letters and not match["bare"]):
                found.append(Mention(self.letters.get(letter), match.start(), match.end(), True))
        return found

    def text_mentions(self, text: str) -> list[Mention]:
        """Find the options that `text` names by their words."""
        tokens = _tokens(text)
        words = [_word(token) for token in tokens]
        found, at = [], 0
        while at < len(words):
            lengths = self._lengths.get(words[at], ())
            phrases = (tuple(words[at : at + length]) for length in lengths)
            phrase = next((phrase for phrase in phrases if phrase in self._phrases), ())
            if phrase:
                start, end = tokens[at].start(), tokens[at + len(phrase) - 1].end()
                numbers = self._phrases[phrase]
                if _is_standalone(phrase, text[max(0, start - 8) : start], text[end : end + 12]):
                    option = min(numbers) if len(numbers) == 1 else None
                    found.append(Mention(option, start, end, False))
            at += len(phrase) or 1
        return found


def _is_standalone(phrase: tuple[str, ...], before: str, after: str) -> bool:
    """Check that an option's text is not part of a formula, a compound or a phrase ("no one")."""
    if re.search(r"[+^/√\\{] ?\Z|\w-\Z", before) or re.match(r" ?[+^/√π\\]|#", after):
        return False
    if re.search(r"\b(?:New|North|South|East|West) \Z", before):
        return False
    if len(phrase) == 1 and phrase[0][-1].isdigit():  # not the end of a range or of a scale
        ranged = re.search(r"(?:\d(?:-| to )|out of )\Z", before)
        return not (ranged or re.match(r"(?:-| to )\d| (?:thousand|[mb]illion)", after))
    goes_on = re.match(r" (?!(?:or|and|because|since|it|they|he|she|I|we)\b)\w|-\w", after)
    return not (goes_on and len(phrase) == 1 and phrase[0] in _COMMON)


def _is_label(text: str, letter: re.Match[str]) -> bool:
    """Check if a lone capital is an option's letter, and not a word or part of a name."""
    before = text[max(0, letter.start() - 20) : letter.start()]
    is_word = letter[0] == "I" or (letter[0] == "A" and not re.search(r"\w[^.!?:]*\Z", before))
    if is_word and re.match(_NEXT_WORD, text[letter.end() :]):
        return False
    return re.search(_LEAD, before) is not None


def _key(text: str) -> str:
    text = re.sub(_LEVEL, " ", re.sub(r"(?<=[^\W\d])\\?_(?=[^\W\d])", " ", text))
    return text_key(re.sub(r" &(?:amp;)? ", " and ", text))


def _tokens(text: str) -> list[re.Match[str]]:
    return list(re.finditer(_TOKEN, re.sub(_LEVEL, lambda level: " " * len(level[0]), text)))


def _word(token: re.Match[str]) -> str:
    word = token[0].casefold().replace("&", "and")
    if word[-1].isdigit():
        word = re.sub(r",(?=\d{3})", "", word)
        return word.rstrip("0").rstrip(".") if "." in word else word
    return word


def _denied(text: str) -> str | None:
    """Return what `text` denies, such as "relevant" for "not relevant" or "irrelevant"."""
    languages = ("en", *possible_languages(text))
    negation, verb = pattern("negation", languages), pattern("is", languages)
    forms = (rf"{negation}[- ]?(?:{verb} ?)?(.+)", rf"{_PREFIX}(.+)", rf"(.+) {negation}")
    return next((found[1] for form in forms if (found := re.fullmatch(form, text))), None)

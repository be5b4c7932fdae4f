"""Read the other ways to name one of two opposite options: "No" for false, "not true" for false."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

from votive.parsing.languages import pattern, yes_or_no
from votive.parsing.languages.detection import possible_languages

_PREFIX = r"(?:non[- ]?|un|in|i[lmr]|dis|не|nie|on)(?=\w{4})"
# "Incorrect" may be the yes of "Is there a mistake?", so these stand for no other word.
_JUDGEMENTS = ("correct", "incorrect", "negative")
_MAX_LENGTH = 60


class Opposites:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = [name.casefold().replace("_", " ") for name in names]

    def named_by(self, text: str) -> int | None:
        """Return the index of the option that `text` names in other words, or None."""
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


def _denied(text: str) -> str | None:
    """Return what `text` denies, such as "relevant" for "not relevant" or "irrelevant"."""
    languages = ("en", *possible_languages(text))
    negation, verb = pattern("negation", languages), pattern("is", languages)
    forms = (rf"{negation}[- ]?(?:{verb} ?)?(.+)", rf"{_PREFIX}(.+)", rf"(.+) {negation}")
    return next((found[1] for form in forms if (found := re.fullmatch(form, text))), None)

"""Turn a reply into the prose to show, without ever deleting its answer.

The closing `Answer:` line was asked for by votive, not by the user. It is dropped if the prose
already says it. Otherwise it stays with its label, unless it is the whole reply.
"""

from __future__ import annotations

import re

from votive.parsing.languages import pattern, yes_or_no
from votive.parsing.markers import around_answer_line
from votive.parsing.markup import plain, without_wrappers
from votive.parsing.refusals import refuses
from votive.parsing.sentences import sentences
from votive.parsing.text_keys import tokens
from votive.parsing.thinking import visible

_LABEL = r"[^\n:：]{1,24}[:：](?:[*_]{1,3}(?=\s))?|[^\n:：]{1,24}(?=\n)"
_OPTION_LETTER = r"\(?[A-Z](?:[.):](?: .*)?)?|[A-Z](?:(?:, | and |, and )[A-Z])+"
# Letters, or the JSON object that a Choice's schema makes the model write.
_ONLY_A_LABEL = r"""(?x) (?: \(?[A-Z][.)]? | [A-Z](?:,\ ?[A-Z])++
    | \{\s*+"answer"\s*+:\s*+"(?:[^"\\]|\\.)*+"\s*+\} )?"""
_NOT_IN_CONTEXT = (
    r"(?:(?i:not\\?_in\\?_context)|NOT[ -]IN[ -]CONTEXT|(?i:\bnot in context(?=\W*\Z)))"
)
_FILLERS = frozenset({"a", "an", "the", "of", "is", "are", "it", "and"})
# Longer answers are always kept, which keeps the time linear in the reply's length.
_MOST_LINES, _MOST_TOKENS = 20, 60


def prose_of(text: str, answer: str = "") -> str:
    """Return a reply without its thinking, and without an `Answer:` line that only repeats it.

    `answer` is the value that was read, as text. It is shown in place of an option's letter, which
    means nothing to a user who never saw the list.
    """
    reply = visible(text)
    if (around := around_answer_line(reply)) is None:
        return answer if answer and re.fullmatch(_ONLY_A_LABEL, reply) else reply
    before, lead, label = around
    if (name := re.compile(_LABEL).match(reply, label.start, label.end)) is None:
        return reply
    after = reply[label.end :]
    words = reply[name.end() : label.end].strip()
    if (lead + name[0]).count("**") % 2:  # the emphasis began in the label: `**Answer: 5**`
        words = "".join(words.rsplit("**", 1))
    if reply[: label.end].endswith("\n"):
        after = f"\n{after}"
    written = plain(words)
    if answer and re.fullmatch(_OPTION_LETTER, written) and not answer.startswith(words[:4]):
        words = answer
    elif len(words.split()) <= 3 and not before and not after and not refuses(words):
        words = plain(words)
    goes_on = re.match(r"\n?[^\n]", after)
    if not goes_on and _says(before, words):
        kept = after
    elif not before.strip():
        kept = words + after
    elif words == answer and re.fullmatch(_OPTION_LETTER, written):
        kept = f"{plain(name[0]).rstrip(':：')}: {words}{after}"
    else:
        return reply
    return f"{before.rstrip()}\n\n{kept.strip()}".strip() or answer


def declining_prose(text: str) -> str:
    """Return the words of a reply that declines, without its thinking or votive's marker."""
    words = prose_of(text)
    if not re.search(_NOT_IN_CONTEXT, words):
        return words
    if words.startswith(("{", "```")):
        return ""
    words = re.sub(rf"\A[\W_]*{_NOT_IN_CONTEXT}[*_`\]]*(?:[ \t]*[\n.:,;–—-])+", "", words)
    for sentence in sentences(words):
        if re.search(_NOT_IN_CONTEXT, sentence):
            words = re.sub(rf"{re.escape(sentence)}(?:[ \t]+|\n*)", "", words, count=1)
    return words.strip()


def _says(prose: str, answer: str) -> bool:
    """Check that each line of the answer is stated by one sentence of the prose."""
    lines = [line for line in without_wrappers(answer).split("\n") if line.strip()]
    if len(lines) > _MOST_LINES or "```" in answer:
        return False
    stated = [s for s in sentences(without_wrappers(prose)) if not s.endswith(("?", "？"))]
    if (verdict := yes_or_no(answer)) is not None:
        # "No fee applies" does not say "No", and "Yes" may answer a question along the way.
        openings = (re.split(r"[,.!:;，、。—]| - ", s, maxsplit=1)[0] for s in stated)
        return {yes_or_no(opening) for opening in openings} - {None} == {verdict}
    split = [tokens(sentence) for sentence in stated]
    for line in lines:
        wanted = [token for token in tokens(line) if token not in _FILLERS]
        if not 0 < len(wanted) <= _MOST_TOKENS or not any(_states(s, wanted) for s in split):
            return False
    return True


def _states(sentence: tuple[str, ...], wanted: list[str]) -> bool:
    """Check that a sentence has the tokens side by side, and neither denies nor doubts them."""
    kept = " ".join(token for token in sentence if token not in _FILLERS)
    before, found, after = f" {kept} ".partition(f" {' '.join(wanted)} ")
    if not found:
        return False
    near = " ".join([*before.split()[-5:], "|", *after.split()[:2]])
    # Short words of one language are other words in the next, so only English is matched so widely.
    doubt = rf"n't\b|\b(?:cannot|than|unlike|maybe|might|wrong|or)\b|{pattern('negation', ('en',))}"
    beside = " ".join([*before.split()[-2:], "|", *after.split()[:1]])
    return not (re.search(doubt, near) or re.search(pattern("negation"), beside))

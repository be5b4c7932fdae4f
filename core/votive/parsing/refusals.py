"""Detect that a sentence or a whole reply gives no answer: it refuses, hedges or retracts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from votive.parsing.languages import languages_of, pattern, possible_languages
from votive.parsing.sentences import sentences

_CANNOT = r"(?:can\s?not|can['’]t|could\s?not|couldn['’]t|won['’]t|will\snot|unable\sto)"
_NOT = r"(?:can?|is|are|was)?n['’o]t"
_TELL = r"""(?:answer|determine|tell|say|know|help|assist|provide|give|find|solve|work|calculate
    |compute|identify|decide|choose|select|see|view|access|comply|do\s(?:that|this)
    |be\s(?:sure|certain)
    |confirm|figure|share|discuss|fulfil+|count|read|recall|remember|verify|pick|conclude|infer)"""
_SOURCE = r"(?:context|passages?|text|documents?|sources?|question|problem|image|information)"
_REFUSAL = rf"""(?ix) \b(?:
      I(?:\sam|['’]m)?\s(?:\w+\s)?(?:{_CANNOT}|not\sable\sto)\s(?:\w+ly\s)?{_TELL}\b
    | I(?:\sam|['’]m)\s(?:\w+\s)?(?:unable|not\sable)\sto\b | I\s{_CANNOT}[.!]?\Z
    | not\ssomething\sI\s(?:can|am|know)\b | As\san\sAI\b | my\sknowledge\s(?:only|cut)
    | (?:(?:could|can|would)\syou\s(?:please\s)?|please\s)(?:clarify|rephrase)
    | (?:could|can)\syou\s(?:please\s)?(?:specify|provide)
    | we\s(?:are\s)?{_CANNOT}\s(?:\w+ly\s)?(?:answer|determine|tell|say|know|solve|calculate)\b
    | I\s(?:\w+\s)?(?:do\snot|don['’]?t)\s(?:\w+ly\s)?
        (?:know|recall|remember
          |have\s(?:\w+\s){{0,2}}(?:information|access|data|context|details|answer)
          |have\sthat\b)
    | I(?:\sam|['’]m)\s(?:not\s(?:\w+\s)?(?:sure|certain)|unsure|uncertain)
    | I\s(?:have\sno\s(?:idea|way|information|access)|(?:must\s|have\sto\s)?(?:refuse|decline)\b)
    | NOT_IN_CONTEXT
    | I\s(?:would\s)?need\smore\s(?:information|context|details|data)
    | (?:not\senough|n['’]t\senough|insufficient)\s(?:info|data|context|details)
    | (?:there(?:\sis|['’]s|\swas)|{_SOURCE}\s(?:\w+\s)?\w+[sd]|I\s(?:found|see))\sno\s
        (?:\w+\s)?(?:information\s(?:about|on|regarding|in|provided|available|given)|mention)\b
    | none\sof\sthe\s(?:\w+\s){{0,4}}(?:context|passages|documents|sources)\s(?:\w+\s)?
        (?:address|mention|answer|say|state|discuss)(?:e?s)?\b
    | the\s(?:\w+\s)?context\s(?:\w+\s)?(?:does\snot|doesn['’]t)\s(?:\w+ly\s)?
        (?:provide|contain|give|include|cover|address)\b
    | {_SOURCE}\sonly\s(?:covers|discusses)
    | (?:impossible|not\spossible|no\sway|unable)\sto\s(?:\w+ly\s)?
        (?:determine|tell|say|know|answer|calculate|find)
    | {_CANNOT}\sbe\s(?:\w+ly\s)?(?:determined|answered)
    | {_SOURCE}\s(?:\w+\s)?(?:does\snot|doesn['’]t|do\snot|don['’]t)\s(?:\w+ly\s)?
        (?:say|mention|specify|state|tell|discuss|(?:provide|contain|give|include|cover|address)\s
            (?:(?:\w+\s){{0,2}}(?:information|answer|details|data)|th(?:at|is)\W*+\Z))
    | {_NOT}\s(?:\w+ly\s|be\s)?(?:mentioned|specified|stated|provided|given|found|available)
        \sin\s(?:the\s(?:\w+\s)?)?{_SOURCE}
    | {_NOT}\sin\sthe\s(?:(?:provided|given)\s{_SOURCE}|context\b(?!\sof)|passage)
    )"""
_IDIOM = r"(?i)can(?:not|['’]t) (?:help (?:but|it|\w+ing)\b|\w+ (?:\w+ ){0,2}enough\b)"
_NO_ANSWER = r"""(?ix) \W*+ (?:(?:it|this|that)(?:\sis|['’]s)\s)? (?:
      (?:unknown|unclear|unsure|uncertain|undetermined)(?:[,;]\s(?:but|though|although|as)\b.*)?
    | n/a | tbd | no\s(?:idea|answer) | sorry
    | (?:information\s(?:is\s)?)?not\s(?:sure|known|clear|available|provided|given)
    | not\s(?:specified|stated|mentioned)(?:\sfor\s.*)?
    | no\s(?:relevant\s)?(?:information|data)
        (?:(?:\sis|\swas)?\s(?:available|provided|given|found))?(?:\s(?:for|about)\s\S+)?
    | (?:can\s?not|can['’]t)\s(?:tell|say|answer|determine) | don['’]?t\sknow
    | hard\sto\s(?:say|tell) | (?:it\s)?depends
    ) \W*+"""
_TENTATIVE = r"""(?ix)
      \A\W*+(?:(?:it(?:\sis|['’]s)\s)?(?:maybe|perhaps|possibly)|(?:it\s)?(?:might|could)\sbe)\b,?\s
    | \A\W*+(?:it(?:\sis|['’]s)\s)?either\b.{1,80}?\bor\b
    | (?:\bor|[,(]|\bbut)\s?(?:maybe|perhaps|possibly|it\s(?:might|could)\s(?:also\s)?be)\b"""
_RETRACTION = r"""(?ix) (?:\A|[.!?\n,;—-]) [\s*]{0,4} (?:
      no[,.]?\swait | wait[,.!]*+\s(?:no|actually)\b
    | actually,?\s(?:no\b|it(?:\sis|['’]s)\s(?-i:[A-Z\d]))
    | (?<=\n)or\s(?:maybe\s|perhaps\s|possibly\s)?\(?(?-i:\d|[A-Z]\b)
    | scratch\sthat | correction: | (?:no|sorry|oops),?\sI\smeant?\b
    | (?:(?:no|but|wait|oops|sorry|hmm|actually)[,.!]?\s){0,2}
      (?:that(?:\sis|['’]s|\swas)\s(?:wrong|incorrect|not\s(?:right|correct))
        |I\smade\san?\s(?:mistake|error))
    )"""
# A refusal opens or closes a reply; its middle is often reasoning about what is not known yet.
_MAX_LENGTH = 600


def refuses(text: str) -> bool:
    """Check if a sentence or an answer says that no answer can be given."""
    text = text[:_MAX_LENGTH]
    languages = ("en", *possible_languages(text))
    return _says_no_answer(text, languages) or any(
        re.search(pattern("caveat", (code,)), text) for code in languages[1:]
    )


def _says_no_answer(text: str, languages: tuple[str, ...]) -> bool:
    """Check for a refusal, or for a whole answer such as "unknown", in some languages."""
    text = re.sub(_IDIOM, "", text)
    if re.fullmatch(_NO_ANSWER, text) or re.search(_REFUSAL, text):
        return True
    bare = text.strip(" \t\n.!¡。！।۔*_\"'`")
    return any(
        re.fullmatch(pattern("unknown", (code,)), bare)
        or re.search(pattern("refusal", (code,)), text)
        for code in languages
    )


def hedges(text: str) -> bool:
    """Check if an answer is offered only as a possibility. Answer types handle "X or Y"."""
    return re.search(_TENTATIVE, text[:_MAX_LENGTH]) is not None


def is_open_ended(sentence: str) -> bool:
    """Check if an unmarked sentence is a question, a speculation or unfinished."""
    unsettled = r"""(?ix) \b(?:might|could|may)\ be\b | \?\W*+\Z | \A\\\[(?!.*\\\])
        | (?:[:,=+]|\ (?:the|to|of|by|and|or|is|are|with|from|for|that|times))\Z"""
    return re.search(unsettled, sentence[-_MAX_LENGTH:]) is not None


def retracts(text: str) -> bool:
    """Check if the text that follows an answer takes it back."""
    text = text[:_MAX_LENGTH]
    if languages := languages_of(text):
        opening = rf"[.!?\n,;。，！][\s*¡]{{0,4}}{pattern('retraction', languages)}\s?(?:\W|\Z)"
        if re.search(opening, text):
            return True
    return re.search(_RETRACTION, text) is not None


# English caveats that the pattern for refusals also matches.
_CAVEAT = r"(?i)\bAs an AI\b|\bmy knowledge cut|please (?:clarify|rephrase)"
_QUOTED = r'"[^"\n]{1,200}"|“[^”\n]{1,200}”|「[^」\n]{1,200}」|`[^`\n]{1,200}`'
_CONDITION = r"(?i)\W*+(?:if|when|whenever|unless)\b"
_REFERRAL = r"(?i)\A ?(?!it |I )\w++(?: \w++){0,2} (?:does|do|might|may|would|will)(?: know)?\W*+\Z"
_ANOTHER_TOPIC = r"""(?ix) \b(?:other|further|else|beyond|exact\w*|specific\w*|whether|why)\b
    | \b(?:about|on|regarding|mention|specify)\ (?!(?:that|this|it)\b)"""
_CONCLUDES = r"(?i)\b(?:so|therefore|thus|hence|without|sorry|unfortunately|question)\b"
_GUESS = r"(?i)\bI (?:think|believe|can (?:tell you|say|confirm) that)\b|\b(?:probably|likely)\b"
# After a caveat and a "but", advice is an answer, unless it only says where to ask.
_ADVICE = r"(?i)\byou (?:can|could|may|should) (?!check|visit|contact|find|try|ask|look|use|call)"
_MAX_REPLY_LENGTH = 1500
_Kind = Literal["refusal", "caveat", "courtesy", "content"]


class _Clause(NamedTuple):
    kind: _Kind
    text: str
    contrasts: bool
    """True if it follows a word such as "but"."""


def declines(reply: str) -> bool:
    """Check if a reply, without its reasoning blocks, gives no answer and says so.

    Declining can win a vote, so this looks at what the reply does and not only at its words. Each
    clause is a refusal, a caveat, a courtesy or content. A reply declines if it refuses before it
    gives content, ends by refusing, or has a caveat and no content at all.
    """
    if len(reply) > 2 * _MAX_REPLY_LENGTH:
        reply = f"{reply[:_MAX_REPLY_LENGTH]}\n{reply[-_MAX_REPLY_LENGTH:]}"
    if not re.fullmatch(_QUOTED, reply):
        reply = re.sub(_QUOTED, "X", reply)
    clauses = list(_clauses(reply))
    refusals = [at for at, clause in enumerate(clauses) if clause.kind == "refusal"]
    content = [at for at, clause in enumerate(clauses) if clause.kind == "content"]
    if not refusals:
        advises = (clause.contrasts and re.search(_ADVICE, clause.text) for clause in clauses)
        return any(clause.kind == "caveat" for clause in clauses) and not (content or any(advises))
    if not content:
        return True
    if refusals[0] < content[0]:
        # What follows a refusal gives its reasons, unless the reply turns to an answer.
        turn = (clauses[at] for at in content if at <= refusals[0] + 2)
        if any(clause.contrasts or re.search(_GUESS, clause.text) for clause in turn):
            return False
        return not re.search(r"(?i)\b(?:exact|precise)", clauses[refusals[0]].text)
    last = clauses[refusals[-1]]
    if refusals[-1] < content[-1]:
        return False
    # An answer may close by naming something more that it does not know.
    return bool(re.search(_CONCLUDES, last.text)) or not re.search(_ANOTHER_TOPIC, last.text)


def _clauses(reply: str) -> Iterator[_Clause]:
    possible = ("en", *possible_languages(reply))
    likely = languages_of(reply) or ("en",)
    contrast = re.compile(rf"(?:\A\W*+|[,;，、—] ?| (?=but )){pattern('but', likely)}|ですが|지만")
    for sentence in sentences(reply):
        for at, text in enumerate(contrast.split(sentence[:600])):
            if re.search(r"[^\W_]", text):
                yield _Clause(_kind(text, possible, likely), text, at > 0)


def _kind(text: str, possible: tuple[str, ...], likely: tuple[str, ...]) -> _Kind:
    rest = text
    for caveat in (_CAVEAT, *(pattern("caveat", (code,)) for code in possible)):
        rest = re.sub(caveat, " ", rest)
    if not re.match(_CONDITION, text) and _says_no_answer(rest, possible):
        return "refusal"
    if rest != text:
        return "content" if re.search(_GUESS, rest) else "caveat"
    if re.search(_GUESS, text) and not text.endswith("?"):
        return "content"
    polite = re.search(pattern("courtesy", likely), text) or text.endswith(("?", "？", "؟"))
    return "courtesy" if polite or re.search(_REFERRAL, text) else "content"

"""Tell the sentences that state something from those that do not, and resolve their pronouns."""

from __future__ import annotations

import re

from votive.parsing.languages import any_of, phrases
from votive.parsing.refusals import refuses

_COURTESIES = """
hi, hello, hey, hi there, hello there, good (morning|afternoon|evening), sure, sure thing,
certainly, of course, okay, ok, great, (great|good|excellent) question,
that('s| is) a (great|good) question, thanks, thank you, (thanks|thank you) (so|very) much,
you('re| are) welcome, good luck, have a (great|good|nice) day, (best|kind) regards, cheers,
sorry, I('m| am) sorry, I apologi(z|s)e, goodbye, bye,
hallo, guten (tag|morgen|abend), gerne, gern, danke, vielen dank, natürlich,
bonjour, salut, merci, merci beaucoup, bien sûr, hola, buenos días, buenas tardes, gracias, claro,
por supuesto, ciao, buongiorno, grazie, certo, olá, bom dia, obrigad(o|a), bedankt, cześć,
dzień dobry, dziękuję, merhaba, teşekkürler, halo, terima kasih, xin chào, cảm ơn, привет,
здравствуйте, спасибо, конечно, привіт, дякую, مرحبا, مرحباً, أهلا, شكرا, شكراً, नमस्ते, धन्यवाद,
নমস্কার, ধন্যবাদ, 你好, 您好, 谢谢, 好的, 当然, 当然可以,
こんにちは, ありがとうございます, もちろんです,
안녕하세요, 감사합니다, สวัสดี(ครับ|ค่ะ|), שלום, תודה
"""
_COURTESY = re.compile(rf"(?:[\W_]*+{any_of(phrases(_COURTESIES))})++(?:,? [A-Z]\w+)?[\W_]*+")
_OFFER = re.compile(
    r"(?i)\W*+(?:(?:I )?hope (?:this|that|it|you)\b|(?:please |just )?let me know"
    r"|(?:please )?feel free to (?:ask|reach out|let)|thank(?:s| you) for\b"
    r"|if you (?:have|need) (?:any |some )?(?:more|other|further|additional|questions|anything)\b"
    r".{0,60}\b(?:ask|let me know|reach out|help)\W*\Z"
    r"|(?:I(?:['’]m| am|['’]d be| would be) )?(?:happy|glad|here) to (?:help|assist)"
    r"|I(?:['’]m| am) sorry (?:to hear|for|about)|ich hoffe|j['’]espère|espero que|надеюсь"
    r"|I (?:\w+ly )?(?:understand|apologi[sz]e|appreciate) (?:your?|how|for)\b"
    r"|(?:that(?:['’]s| is) (?:it|all)|you(?:['’]re| are) (?:all set|done))\W*\Z"
    r"|希望(?:这|对|能|以上)|如(?:果您|果你)?还?有(?:其他|任何|更多)|(?:他に|その他)?ご(?:不明|質問))"
)
# A hand-off is advice, unless it gives a number, a name or an address, which could be wrong.
_HAND_OFF = re.compile(
    r"(?:(?:For (?:more|further|the|specific|details)|If you)[a-z ,'’-]{0,80}, )?"
    r"(?i:you (?:may|might) (?:want|wish|need) to "
    r"|I(?:['’]d| would)? (?:recommend|suggest) |please )"
    r"(?:contact|check|consult|reach|ask|refer|speak)(?:ing)?\b[a-z ,'’-]*[.!]?"
)
_INTRODUCTION = re.compile(
    r"(?i)(?:(?:sure|certainly|of course|okay)\W+)?(?:(?:based on|according to) [^,]{1,40}, )?"
    r"(?:here(?:['’]s| is| are)|below (?:is|are)|let me|let['’]s|I(?:['’]ll| will) (?:explain|sum)"
    r"|in (?:summary|short):|(?:summary|sources?|references?|key points|answer):\Z)"
)
_AUXILIARY = r"(?:is|are|was|were|has|have|had|can|cannot|could|will|would|may|must|should|do|does)"
# Greek ends a question with a semicolon.
_QUESTION = re.compile(r"(?:[?？؟]|(?<=[ά-ώ])[;\u037e])[\W_]*\Z")
_ASKS = re.compile(r"(?i)\W*(?:how|what|when|where|which|who|why)\b")
_MORE = re.compile(
    r"(?i)\d|[;:—]\s*\w|\b(?:but|however|although|though|because|since|which)\b"
    rf"|, (?!here|below|I\b)(?:\w+ ){{1,3}}{_AUXILIARY}\b"
)
_CLAUSE_BREAK = re.compile(
    r"(?i)(?:[;:,] | ?— ?| (?=(?:but|although|though|because|since) ))"
    r"(?:(?:but|however,|although|though|because|since|and|so|as) )?"
)
_NO_STATEMENT = re.compile(
    rf"(?i)\W*(?:{_AUXILIARY}|did|shall|how|what|when|where|which|who|why|if|as|for|in|to|just)\b"
)
_OPEN_LEAD = re.compile(
    rf"(?i)n['’]t\b|\b(?:not|cannot|never|except|non-\w+|(?:ex|in)clu\w+)\b"
    rf"|\b(?:{_AUXILIARY}|to|for|of|if|with|by)\Z"
)
_ABOUT_SPEAKER = re.compile(r"I(?:['’]m| am| can| apologi[sz]e| would be)\b\D*\Z")
_FRAME = re.compile(
    r"(?i)\A(?:(?:(?:based on|according to) the (?:\w+ )?"
    r"(?:context|passages?|documents?|sources?|text|information)(?: provided| given)?"
    r"|however|also|additionally|in addition|furthermore|moreover|finally|overall|sure"
    r"|certainly|unfortunately|in (?:summary|short)), |(?:please )?note(?: that|:) "
    r"|(?:final )?answer: |the answer is:? |(?:it|they) do(?:es)? (?:say|state|mention) (?:that )?"
    r"|the (?:\w+ )?(?:context|passages?|documents?|sources?|text) "
    r"(?:says?|states?|mentions?) that )+"
)

_PRONOUN = re.compile(
    r"(?:\A|(?<=, ))(?:(?P<owner>His|Her|Its|Their)|He|She|They"
    r"|It(?! (?:is|was) (?:\w+ ){1,2}(?:to|that)\b| (?:takes|seems|appears|depends)))(?= )",
    re.IGNORECASE,
)
_SUBJECT = re.compile(
    r"(?:(?:In|On|At|By|For|After|Since|During|From|With|If|When|As) [^,]{1,60}, )?"
    r"(?!(?:I|You|We|There|This|That|These|Those|Yes|No|To|If|In|On|For|Please)\b)"
    r"((?:(?:The|the|An?|an?|Our|Your) )?+[\w'’.&-]+(?: [\w'’.&-]+){0,6}?)"
    rf"(?: \([^()]*\))?(?:,| (?:also |only )?(?:{_AUXILIARY}|won|wrote|became|began|made|took|cost"
    rf"|[a-z]+(?:ed|[^su\W]s)(?! (?:{_AUXILIARY}|of)\b))\b)"
)


def stated_part(sentence: str) -> str:
    """Return what a sentence claims: nothing for a question, greeting, offer of help or refusal."""
    if _COURTESY.fullmatch(sentence) or not re.search(r"[^\W_]", sentence):
        return ""
    sentence = without_frame(sentence)
    if _QUESTION.search(sentence):
        # "The fee is 15%, is that okay?" states the fee.
        first, *rest = _CLAUSE_BREAK.split(sentence, maxsplit=1)
        says = rest and not _NO_STATEMENT.match(first) and _is_statement(first)
        return f"{first}." if says else ""
    if refuses(sentence):
        # "I am not sure, but the fee is 15%" still makes a claim.
        clauses = _CLAUSE_BREAK.split(sentence)
        kept = [clause for clause in clauses if not refuses(clause) and not _is_aside(clause)]
        return without_frame(", ".join(kept)) if any(map(_is_statement, kept)) else ""
    if introduces(sentence) or _OFFER.match(sentence):
        return sentence if _MORE.search(re.sub(r"(?i)\bbut I\b", "", sentence)) else ""
    return "" if _HAND_OFF.fullmatch(sentence) else sentence


def _is_aside(clause: str) -> bool:
    patterns = (_COURTESY.fullmatch, _OFFER.match, _ABOUT_SPEAKER.match, _HAND_OFF.fullmatch)
    return any(matches(clause) for matches in patterns)


def _is_statement(clause: str) -> bool:
    if refuses(clause) or _is_aside(clause):
        return False
    return bool(re.search(r"\d", clause)) or is_sentence(f"{clause.rstrip('.')}.")


def introduces(sentence: str) -> bool:
    """Check if a sentence is about the reply itself, as "Here is a summary:" is."""
    return _INTRODUCTION.match(sentence) is not None


def is_sentence(text: str) -> bool:
    """Guess if English `text` has a subject and a verb of its own, which a fragment lacks."""
    if re.search(rf"\w {_AUXILIARY}\b", text):
        return not _ASKS.match(text)
    return text.endswith(".") and subject_of(text) is not None


def as_lead(line: str) -> str:
    """Return the context that a title or a list's lead gives. "Here is a summary:" gives none."""
    lead = without_frame(line).rstrip(":：")
    return "" if introduces(line) and not _OPEN_LEAD.search(lead[8:]) else lead


def completes(lead: str, item: str) -> bool:
    """Check if a list's item means something only with its lead, such as "We do not refund"."""
    if _OPEN_LEAD.search(lead):
        return not re.search(rf"\w {_AUXILIARY}\b", item) or lead.endswith(" if")
    return not is_sentence(item)


def has_own_clause(lead: str) -> bool:
    """Check if the line that leads a list says something first: "It is free, and covers:"."""
    first, *rest = re.split(r",? but |, (?:and|so) |; ", lead, maxsplit=1)
    return bool(rest) and is_sentence(f"{first}.")


def without_frame(sentence: str) -> str:
    """Drop an opening such as "According to the context," which no passage could bear out."""
    rest = _FRAME.sub("", sentence)
    return rest[:1].upper() + rest[1:] if rest and rest != sentence else sentence


def subject_of(sentence: str) -> str | None:
    """Guess the subject of an English sentence: the words before its first verb."""
    found = _SUBJECT.match(sentence)
    return found[1] if found else None


def is_name(subject: str) -> bool:
    """Check if a subject could be a person's name, as "Ada Lovelace" can and "The book" cannot."""
    words = subject.split()
    return words[0] not in ("The", "A", "An") and words[0][0].isupper() and words[-1][0].isupper()


def opening_pronoun(sentence: str) -> str:
    """Return the pronoun that is the subject of `sentence`, in lower case, or an empty string."""
    found = _PRONOUN.search(sentence[:80])
    opens = found and (found.start() == 0 or _is_phrase(sentence[: found.start()]))
    return found[0].lower() if found and opens else ""


def with_subject(sentence: str, subject: str) -> str:
    """Put `subject` in the place of the pronoun that opens `sentence`."""
    return _PRONOUN.sub(lambda found: subject + "'s" * bool(found["owner"]), sentence, count=1)


def _is_phrase(opening: str) -> bool:
    """Check for an opening such as "In 1851, ", which has no subject of its own."""
    return len(opening.split()) <= 5 and not re.search(rf"\b{_AUXILIARY}\b", opening)

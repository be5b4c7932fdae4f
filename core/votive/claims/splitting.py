"""Split a reply into statements: the sentences, list items and table rows that state something.

The first half reads one sentence: whether it states anything, and what its pronoun refers to. The
second walks the reply's markdown, and gives each statement the context to stand alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from votive.claims.passages import terms
from votive.parsing.citations import CITATION, cited_numbers, without_citations
from votive.parsing.languages import any_of, phrases
from votive.parsing.refusals import refuses
from votive.parsing.sentences import Span, sentence_spans, trimmed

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


CODE_BLOCK = re.compile(r"(?ms)^[ \t]*(`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t]*\1|\Z)")
MARKER = re.compile(
    r"[ \t>]*+(?:(?P<heading>#{1,6} )|(?P<item>(?:[-*+–] |[•・]|\(?\d{1,2}[.)] |\d{1,2}[、．）]"
    r"|[a-z]\) )[ \t]*(?:\[[ xX]\] )?))?"
)
"""Matches what stands before the text of a line: a bullet, a number or the mark of a heading."""

# A line that starts in lower case goes on with the one before, unless that one had ended.
_LINE = re.compile(r"(?:[^\n]|(?<![.:!?|\n])\n(?=[ \t]*[a-z][^)]))++")
_RULE = re.compile(r"[ \t|:]*+-[-|: \t\r]*+")
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_.!。]{1,60}\1:?\s*")
_REFERENCE = re.compile(rf"(?:{CITATION}):? ")
_REFERENCES = re.compile(r"(?i)\W*(?:sources?|references?|citations?)\W*")
_REFERENCE_LINE = re.compile(
    rf"(?i)\W*(?:sources?|references?)[*_]*:[*_ ]*(?:{CITATION}|\S+\.\w+\W*\Z)"
)
_GENDERS = {"he": "he", "his": "he", "she": "she", "her": "she"}
_FRAGMENT_TERMS = 3
_LONGEST_QUESTION = 300


@dataclass(frozen=True)
class Statement:
    """A claim before it is scored. `text` stands at `start:end` of the reply."""

    text: str
    start: int
    end: int
    meaning: str
    """The claim as it would read alone: without markup or citations, and with its context."""
    cited: tuple[int, ...] = ()
    antecedent: int | None = None
    """The index of the statement that its opening pronoun refers to."""


def split(reply: str, question: str = "") -> list[Statement]:
    """Return the statements of a markdown reply. `question` is the context of a bare "Yes."."""
    statements = _Statements(reply, question)
    outline, header, in_references = _Outline(), list[str](), False
    lines = list(_lines(reply))
    for (start, end), following in zip(lines, [*lines[1:], (0, 0)], strict=False):
        line, next_line = reply[start:end], reply[slice(*following)]
        marker = MARKER.match(line)
        assert marker is not None
        body = line[marker.end() :]
        if _RULE.fullmatch(line):
            continue
        if "|" in line and "|" in next_line and _RULE.fullmatch(next_line):
            header = _cells(line)
        elif "|" in line and (header or body.startswith("|")):
            for span in trimmed(reply, start, end):
                statements.add(*span, meaning=_row(header, _cells(line)))
        elif not (in_references and (marker["item"] or _REFERENCE.match(body))):
            header, in_references = [], bool(_REFERENCES.fullmatch(body))
            if not _REFERENCE_LINE.match(body):
                _add_line(statements, outline, marker, reply, (start, end), next_line)
    return statements.found


@dataclass
class _Outline:
    """Tracks the lines that the current line stands under, and which give it context."""

    title: str = ""
    lead: str = ""
    """The line, ending in a colon, that opened the current list."""
    parent: str = ""
    """The item that the current items are nested in."""
    parent_indent: int = 0


def _add_line(
    statements: _Statements,
    outline: _Outline,
    marker: re.Match[str],
    reply: str,
    line: Span,
    next_line: str,
) -> None:
    body = marker.string[marker.end() :]
    is_title = bool(marker["heading"] or (_BOLD_LINE.fullmatch(body) and next_line))
    indent = _indent(marker.string)
    if not marker["item"] or indent <= outline.parent_indent:
        outline.parent = ""
    if not marker["item"]:
        outline.lead = ""
    opens_items = bool(marker["item"]) and _is_item(next_line) and _indent(next_line) > indent
    spans = list(sentence_spans(reply, line[0] + marker.end(), line[1]))
    for span in spans:
        words = _plain(reply[slice(*span)])
        is_label = opens_items and len(spans) == 1 and not is_sentence(words)
        leads = span == spans[-1] and bool(next_line) and (is_label or words.endswith((":", "：")))
        says = is_sentence(words) if is_title else has_own_clause(words)
        if not (is_title or leads) or says or _has_figure(words):
            # Under a title, only an item or a line such as "Price: $10" needs its context.
            under_title = not is_title and (marker["item"] or words[-1:].isalnum())
            lead = outline.parent or outline.lead or (outline.title if under_title else "")
            statements.add(*span, lead=lead)
        context = as_lead(words)
        if is_title:
            outline.title = context
        elif leads and marker["item"]:
            outline.parent = ": ".join(filter(None, (outline.parent, context)))
            outline.parent_indent = indent
        elif leads:
            outline.lead = context


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_item(line: str) -> bool:
    marker = MARKER.match(line)
    return bool(marker and marker["item"])


def as_statements(claims: Sequence[str]) -> list[Statement]:
    """Take claims that are already split. Offsets are into the claims joined by spaces."""
    statements, start = _Statements(" ".join(claims), ""), 0
    for claim in claims:
        statements.add(start, start + len(claim), always=True)
        start += len(claim) + 1
    return statements.found


class _Statements:
    """Collects statements in order, and remembers what a pronoun would refer to."""

    def __init__(self, reply: str, question: str) -> None:
        self._reply = reply
        self._question = " ".join(question.split()) if len(question) <= _LONGEST_QUESTION else ""
        self._subject: tuple[int, str] | None = None
        self._name: tuple[int, str] | None = None
        self._gender: str | None = None
        self.found: list[Statement] = []

    def add(
        self, start: int, end: int, *, meaning: str = "", lead: str = "", always: bool = False
    ) -> None:
        text, antecedent = self._reply[start:end], None
        if not meaning:
            meaning = (without_frame if always else stated_part)(_plain(text))
            if not (meaning or always):
                return
            pronoun = opening_pronoun(meaning)
            if not pronoun:
                subject = subject_of(meaning)
                self._subject = (len(self.found), subject) if subject else None
                if subject and is_name(subject):
                    self._name, self._gender = self._subject, None
                meaning = self._in_context(meaning, lead)
            elif known := self._referent(pronoun):
                antecedent, subject = known
                meaning = with_subject(meaning, subject)
        self.found.append(Statement(text, start, end, meaning, cited_numbers(text), antecedent))

    def _referent(self, pronoun: str) -> tuple[int, str] | None:
        if pronoun not in _GENDERS or self._name is None:
            return self._subject
        # After "she" has stood for a name, "he" is someone else.
        self._gender = self._gender or _GENDERS[pronoun]
        return self._name if self._gender == _GENDERS[pronoun] else None

    def _in_context(self, meaning: str, lead: str) -> str:
        """Complete a fragment with the line that leads its list, or else with the question."""
        is_short = len(terms(meaning)) <= _FRAGMENT_TERMS
        if lead and completes(lead, meaning):
            return f"{lead}: {meaning}"
        answers = not self.found or meaning[-1:].isalnum()
        if is_short and answers and self._question.endswith(("?", "？", "؟")):
            stands_alone = is_sentence(meaning) and self._subject is not None
            return meaning if stands_alone else f"{self._question} {meaning}"
        return meaning


def _lines(reply: str) -> Iterator[tuple[int, int]]:
    """Yield the lines that hold text, outside blocks of code."""
    edges = [0, *(edge for block in CODE_BLOCK.finditer(reply) for edge in block.span())]
    for start, end in zip(edges[::2], [*edges[1::2], len(reply)], strict=True):
        yield from (line.span() for line in _LINE.finditer(reply, start, end) if line[0].strip())


def _plain(text: str) -> str:
    text = re.sub(r"\[([^\[\]\n]{1,200})\]\([^()\s]{1,500}\)", r"\1", without_citations(text))
    return " ".join(re.sub(r"\*\*|`|(?<!\w)[*_]+(?=\w)|(?<=\S)[*_]+(?!\w)", "", text).split())


def _has_figure(title: str) -> bool:
    """Check if a heading holds a number other than its own, as "A 15% fee" does."""
    own = r"(?i)\A(?:(?:step|part|option|phase) )?\d+[.:)]|\b\d+ (?:\w+ )?(?:steps|points|ways)\b"
    return re.search(r"\d", re.sub(own, "", title)) is not None


def _cells(row: str) -> list[str]:
    return [_plain(cell) for cell in re.split(r"(?<!\\)\|", row.strip().strip("|"))]


def _row(header: Sequence[str], cells: Sequence[str]) -> str:
    names = [*header, *[""] * len(cells)]
    parts = (f"{name}: {c}" if name else c for name, c in zip(names, cells, strict=False) if c)
    return ", ".join(parts) + "."

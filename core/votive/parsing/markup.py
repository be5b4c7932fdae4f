"""Strip markdown, LaTeX, citations and Unicode formatting from a text."""

from __future__ import annotations

import re
import unicodedata

_FORMS = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ‹›", "'")
    | dict.fromkeys("“”„‟«»「」『』", '"')
    | dict.fromkeys("−‐‑‒–", "-")
    | {"⁄": "/", "∕": "/", "。": ". ", "٫": ".", "٬": ",", "\u00ad": "", "\u200b": "", "\ufeff": ""}
    | dict.fromkeys("\u200e\u200f\u2060\ufe0f", "")
)
_WRAPPER = (
    r"\\(?:text(?:bf|it|rm|tt|sf|normal)?|math(?:bf|rm|it|sf)|mbox|boldsymbol|emph|boxed)"
    r" ?\{((?:[^{}]|\{[^{}]*+\})*+)\}"
)
_PAIRS = (
    *(("**", "**"), ("__", "__"), ("*", "*"), ("_", "_"), ("$$", "$$"), ("$", "$")),
    *(("\\(", "\\)"), ("\\[", "\\]"), ('"', '"'), ("'", "'"), ("“", "”"), ("‘", "’")),
    *(("„", "“"), ("«", "»"), ("「", "」"), ("『", "』")),
)
_SOURCE = r"(?i:source|doc(?:ument)?|passage|context|ref)s?[ :#]{0,2}\d[\d, ]{0,12}+"
# Without a space, [1] may be an index, unless it follows a number or a name.
_CITATION = rf"""(?x) 【[^【】]{{0,40}}†[^【】]{{0,80}}】 | \[\^\d\d?\]
    | (?<=\S)\ ?(?:\[{_SOURCE}\]|\({_SOURCE}\))
    | (?:(?<=[\w*%.])\ |(?<=[\d%.])|(?P<name>\b[A-Z][a-z]{{2,30}}+))
      (?:\[\d\d?\]){{1,5}}(?=\.?\Z)"""


def normal_forms(text: str) -> str:
    """Normalise full-width forms, ligatures, quotes, dashes and spaces to one spelling each."""
    if text.isascii():
        return text
    # NFKC alone would turn 2² into 22 and 1½ into 11/2.
    text = re.sub(r"[⁺⁻⁰¹²³⁴-⁹ⁿ]+", r"^\g<0>", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(r"(?<=\d)[₀-₉]+", r"_\g<0>", text).replace("º", "°")
    # Normalising sorts each run of combining marks, in quadratic time.
    pieces = (unicodedata.normalize("NFKC", p) for p in re.findall(r"(?s).{1,200}\S{0,50}", text))
    return "".join(pieces).translate(_FORMS)


def ascii_digits(text: str) -> str:
    """Write the digits of any script as 0 to 9."""
    return re.sub(r"(?![0-9])\d", lambda digit: str(unicodedata.decimal(digit[0])), text)


def without_wrappers(text: str) -> str:
    r"""Replace `\text{D}` and similar LaTeX commands with their content."""
    for _ in range(3):
        if "\\" in text:
            text = re.sub(_WRAPPER, r"\1", text)
    return text


def without_citation(text: str) -> str:
    """Remove citations, so that `Paris [1][2].` and `Paris (Source 2).` become `Paris.`"""
    return re.sub(_CITATION, r"\g<name>", text) if re.search(r"[\])】]", text) else text


def without_html(text: str) -> str:
    """Remove inline HTML tags, so that `<b>Paris</b>` becomes `Paris`."""
    return re.sub(r"<(b|i|u|em|strong|code)>([^<]*+)</\1>", r"\2", text) if "<" in text else text


def plain(text: str) -> str:
    """Strip the emphasis, quotes, maths delimiters and full stop around an answer.

    Symbols that belong to it stay: `A*`, `2**3`, `__init__`, `$5`.
    """
    text = without_citation(without_wrappers(text))
    if text.count("**") == 1:
        text = text.removesuffix("**") or text
    if "*" in text:
        text = re.sub(r"(?<![\w*])(\*{1,3})(?=[^\s*])([^*\n]++)(?<!\s)\1(?![\w*])", r"\2", text)
    text = without_html(text)
    for _ in range(6):
        text = text.strip()
        if code := re.fullmatch(r"```\w*+\n([^`]*+)```|`{1,3}([^`]++)`{1,3}\.?", text):
            return (code[1] or code[2] or "").strip()
        if text.endswith((".", "。", "।")) and not re.search(r"\.[A-Za-z]?\.\Z", text[-3:]):
            text = text[:-1].rstrip()
        inner = _inside_pair(text)
        if inner is None:
            break
        text = inner
    return text.strip()


def _inside_pair(text: str) -> str | None:
    if re.fullmatch(r"__[a-z]++__", text):
        return None
    for left, right in _PAIRS:
        if text.startswith(left) and text.endswith(right):
            inner = text[len(left) : -len(right)]
            if inner.strip() and (right not in inner or right in "'’_"):
                return inner
    return None


_SOURCES = (
    "source document doc passage context reference ref cite citation quelle fuente 来源 文档 出典"
)
_WORD = rf"(?i:{'|'.join(_SOURCES.split())})s?"
_SIGNS = ("[", "【", *_SOURCES.split())
_NUMBER = rf"(?:{_WORD}[ :#_]{{0,2}})?\d{{1,3}}"
_NUMBERS = rf"{_NUMBER}(?: ?(?:[,;，、&–-]|and) ?{_NUMBER}){{0,20}}"
CITATION = (
    rf"\[\^?{_NUMBERS}\](?:\([^()\s]{{1,300}}\))?|【{_NUMBERS}(?:†[^【】]{{0,80}})?】"
    rf"|\((?:see )?(?={_WORD}){_NUMBERS}\)"
)
"""Matches `[1]`, `[1, 3]`, `[^2]`, `[Source 2]`, `(Document 2)` and `【2】`."""

_IN_WORDS = (
    rf"(?i:according to|as (?:stated|noted|mentioned) in|per) (?={_WORD}|\[)\[?{_NUMBERS}\]?,? ?"
    rf"|\A(?={_WORD}){_NUMBERS} (?:says|states|notes|mentions)(?: that)? "
)
_MENTION = rf"{CITATION}|\b(?={_WORD}){_NUMBERS}\b(?![.,]\d)"
# Brackets in code are an index.
_CODE_OR_CITATION = rf"(?P<code>`[^`\n]*+`)|{_IN_WORDS}|[ \t]?(?:{CITATION})"
LABEL = rf"\s*(?:\[(?:{_WORD} ?)?(\d{{1,3}})\]|{_WORD} ?#?(\d{{1,3}})[ \t]*[:\n])"


def split_citations(text: str) -> tuple[str, tuple[int, ...]]:
    """Return `text` without its citations, a bare "passage 2" included, and their numbers."""
    # A substring search rules out most texts, and is far quicker than the pattern.
    folded = text.casefold()
    if not any(map(folded.__contains__, _SIGNS)):
        return text, ()
    parts = re.split(f"({_MENTION})", text)
    numbers: list[int] = []
    for citation in dict.fromkeys(parts[1::2]):
        listed = re.split(r"†|\]\(", citation)[0]
        for first, last in re.findall(r"(\d+)(?: ?[–-] ?(\d+))?", listed):
            numbers += range(int(first), max(int(first), int(last or 0)) + 1)
    return " ".join(parts[::2]), tuple(dict.fromkeys(numbers))


def without_citations(text: str) -> str:
    return re.sub(_CODE_OR_CITATION, lambda match: match["code"] or "", text)

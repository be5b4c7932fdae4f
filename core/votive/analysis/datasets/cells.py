"""Read a row's cells as datasets publish them: lists, images, options and gold answers.

A gold answer may be an option's text, its letter, or its number counted from 0 or from 1. One row
often fits several of these, so the reading is chosen for the file as a whole.
"""

from __future__ import annotations

import ast
import base64
import hashlib
import io
import json
import logging
import re
import string
import tokenize
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import votive
from votive.answers.base import NOT_IN_CONTEXT, AnswerType
from votive.errors import ConfigError, InputError, VotiveError
from votive.parsing.markers import spans
from votive.question import Question
from votive.result import as_text
from votive.storage.grading import gold_answers
from votive.storage.recording import Example
from votive.support.images import Image
from votive.tables.table import BadRowError, cell_text

GoldIs = Literal["text", "letter", "from-0", "from-1"]

_LIST = re.compile(r"\[\s*((['\"\d{-]|np\.|array\(|True|False).*)?\]", re.DOTALL)
_OBJECT = re.compile(r"\{\s*['\"].*\}", re.DOTALL)
_ATOMS = (tokenize.STRING, tokenize.NUMBER, tokenize.NAME)
# How a PNG, a JPEG, a GIF and a WebP file begin in base64.
_BASE64 = re.compile(r"\s*(?:iVBORw0KGg|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/\s]{12,}+[=\s]*+")
_LETTER = re.compile(r"\(?([A-Za-z])[).]?")
_TRUTH = {"true": "yes", "false": "no"}
_ENOUGH_TEXTS = 4
_GROUP_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}\b)")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+|\d{4,},\d+|\d+(?:\.\d{3})+,\d+)")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_AMOUNT = r"[$€£¥]? ?([\d.,]*\d) ?[$€£¥%]?"
# Accountants write a negative amount in brackets, and some systems put its sign last.
_NEGATIVE = re.compile(rf"[$€£¥]? ?\( ?{_AMOUNT} ?\)|{_AMOUNT} ?[-−]|[−–] ?{_AMOUNT}")
_AFTER_HASHES = re.compile(r"####\s*(\S[^\n#]*)\Z")
_WITHHELD = ("?", "hidden")


class Row(NamedTuple):
    line: int
    fields: dict[str, Any]
    columns: dict[str, Any]
    """The row's values by the file's own column names, apart from images."""
    decimal_comma: bool = False
    """True if the file comes from a spreadsheet that may write 1,5 for one and a half."""
    typed: bool = False
    """True if the file tells the number 1 from the text "1", as JSON and Parquet do."""


@contextmanager
def naming_line(line: int) -> Iterator[None]:
    try:
        yield
    except VotiveError as error:
        raise BadRowError(line, str(error)) from None


def text_of(value: object) -> str:
    return cell_text(value).strip()


def unpacked(value: object) -> Any:
    """Return the list or the dict that a text cell spells out, or else `value` itself."""
    text = value.strip() if isinstance(value, str) else ""
    if not (_LIST.fullmatch(text) or _OBJECT.fullmatch(text)):
        return value
    try:
        try:
            return json.loads(text)
        except ValueError:
            return _evaluate(ast.parse(_with_commas(text), mode="eval").body)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, tokenize.TokenError):
        return value


def items_of(value: object) -> list[Any]:
    """Read a list, or a cell with items in brackets or separated by | or line breaks."""
    value = unpacked(value)
    if isinstance(value, str) and not value.lstrip().startswith("data:"):
        return [item for item in value.split("|" if "|" in value else "\n") if item.strip()]
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def holds_bytes(value: object) -> bool:
    """Tell if a value is a file's content, as the Hugging Face Hub stores an image."""
    if isinstance(value, list):
        return any(map(holds_bytes, value[:1]))
    return isinstance(value.get("bytes") if isinstance(value, Mapping) else value, bytes)


def _with_commas(text: str) -> str:
    """Separate the items of numpy's `['a' 'b']`, which Python would join into one string."""
    parts, closed = [], False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if not token.string.strip():
            continue
        if closed and (token.type in _ATOMS or token.string in "{[-"):
            parts.append(",")
        parts.append(token.string)
        closed = token.type in _ATOMS or token.string in "}])"
    return "".join(parts)


def _evaluate(node: ast.expr) -> Any:
    """Read a literal. A call such as `array([...], dtype=object)` stands for its first argument."""
    match node:
        case ast.Call(args=[first, *_]):
            return _evaluate(first)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_evaluate(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {k and _evaluate(k): _evaluate(v) for k, v in zip(keys, values, strict=True)}
        case ast.Name(id="nan"):
            return None
        case ast.Constant(value=value) if value is ...:
            raise ValueError("numpy left out the middle of this list")
    return ast.literal_eval(node)


def is_base64(cell: object) -> bool:
    return isinstance(cell, str) and _BASE64.fullmatch(cell) is not None


def images_in(cells: Iterable[Any], folder: Path) -> list[Any]:
    """Return what `Question` takes as images, after checking that each one loads."""
    items = (item for cell in cells for item in ([cell] if is_base64(cell) else items_of(cell)))
    return [image for item in items if (image := _image(item, folder)) is not None]


def _image(item: Any, folder: Path) -> Image | Path | str | None:
    if isinstance(item, Mapping):
        item = item.get("bytes") or item.get("src") or item.get("url") or item.get("path")
    if is_base64(item):
        try:
            item = base64.b64decode(item + "==")
        except ValueError:
            raise InputError("The image's base64 text is cut short.") from None
    if isinstance(item, bytes):
        return Image.load(item)
    if not (name := text_of(item)):
        return None
    if name[:8].lower().startswith(("http://", "https://", "data:")):
        Image.load(name)
        return name
    path = folder / name
    with suppress(OSError):
        if "\\" in name and not path.exists():
            path = folder / name.replace("\\", "/")
    Image.load(path)
    return path.absolute()


class Options(NamedTuple):
    texts: list[str]
    """In the file's order, with any repeats and gaps, since letters and numbers count those."""
    labels: Sequence[str] = ()
    """The file's own label for each option, if it gives them."""
    prefer: GoldIs | None = None
    """What a number most likely means, going by the column names or by the types in the file."""

    @property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.texts)))


def options_of(fields: Mapping[str, Any], typed: bool) -> Options | None:
    given, labels = unpacked(fields.get("options")), []
    if isinstance(given, Mapping) and "text" in given:
        given, labels = given["text"], items_of(given.get("label"))
    elif isinstance(given, Mapping):
        given, labels = list(given.values()), list(given)
    items = items_of(given)
    if items and all(isinstance(item, Mapping) and "text" in item for item in items):
        items, labels = [item["text"] for item in items], [item.get("label") for item in items]
    if not any(map(text_of, items)):
        return _shuffled(fields)
    first: dict[str, str] = {}
    texts = [first.setdefault(" ".join(text.split()), text) for text in map(text_of, items)]
    prefer: GoldIs | None = None
    if "first_option" in fields:
        prefer = "from-1" if fields["first_option"] else "from-0"
    elif typed and type(fields.get("gold")) is int and all(isinstance(i, str) for i in items):
        prefer = "from-0"
    return Options(texts, list(map(text_of, labels)), prefer)


def _shuffled(fields: Mapping[str, Any]) -> Options | None:
    """Mix the right answer with the wrong ones, in an order that the question alone decides."""
    cells = (cell if isinstance(cell, list) else [cell] for cell in fields["wrong"])
    wrong = [text_of(item) for cell in cells for item in cell]
    if not wrong or not (right := text_of(fields["gold"])):
        return None
    question = text_of(fields["question"])
    texts = {" ".join(text.split()): text for text in (*wrong, right)}.values()
    order = sorted(texts, key=lambda t: hashlib.sha256(ascii((question, t)).encode()).digest())
    return Options(order, [right if text == right else "" for text in order])


def with_golds(
    rows: Sequence[Row],
    questions: Sequence[Question],
    listed: Sequence[Options | None],
    stated: GoldIs | None,
) -> Iterator[Example]:
    """Give each row's question its gold answers. `listed` has the rows' own options."""
    read = []
    for row, question, options in zip(rows, questions, listed, strict=True):
        if not options and isinstance(question.answer, votive.Choice):
            texts = list(map(as_text, question.answer.options))
            counts = row.typed and type(row.fields["gold"]) is int and not texts[0].isdecimal()
            options = Options(texts, prefer="from-0" if counts else None)
        read.append((options, _split(_raw_gold(row.fields), question.answer, options)))
    reader = _GoldReader(((gold, each) for each, golds in read if each for gold in golds), stated)
    as_typed = (row.fields["gold"] for row in rows if not row.typed)
    commas = any(isinstance(g, str) and _DECIMAL_COMMA.fullmatch(g.strip()) for g in as_typed)
    for row, question, (options, golds) in zip(rows, questions, read, strict=True):
        comma = row.decimal_comma or (commas and isinstance(row.fields["gold"], str))
        with naming_line(row.line):
            golds = [reader.read(gold, question.answer, options, comma) for gold in golds]
            example = Example(question, golds, row.columns)
            if question.answer is not None:
                gold_answers(example)
        yield example


def meanings(gold: str, options: Options) -> dict[str, str]:
    """Return the options that `gold` may name, by the way of reading it."""
    texts, found = options.texts, {}
    for label, option in zip(options.labels, texts, strict=False):
        if label == gold:
            return {"label": option}
    for same in (str, spelling, as_number, _as_truth):
        if matches := [option for option in texts if same(option) == same(gold)]:
            found["text"] = matches[0]
            break
    for label, option in zip(string.ascii_uppercase, texts, strict=False):
        if gold in (f"{label}) {option}", f"{label}. {option}", f"({label}) {option}"):
            found.setdefault("text", option)
    places = {}
    if letter := _LETTER.fullmatch(gold):
        places["letter"] = string.ascii_uppercase.index(letter[1].upper())
    if number := _whole_number(gold):
        places |= {"from-0": int(number), "from-1": int(number) - 1}
    found |= {way: texts[at] for way, at in places.items() if 0 <= at < len(texts)}
    return {way: option for way, option in found.items() if option}


class _GoldReader:
    """Reads gold answers in the way that fits all of a file's `(gold, options)` pairs."""

    def __init__(self, pairs: Iterable[tuple[str, Options]], stated: GoldIs | None) -> None:
        if stated not in (None, *get_args(GoldIs)):
            raise ConfigError(f"gold_is must be one of {get_args(GoldIs)}, not {stated!r:.40}.")
        self._stated = stated
        self._styles: set[str] = set()
        """How the unambiguous gold answers that are not numbers name their option."""
        numbers: dict[tuple[str, ...], dict[str, str]] = {}
        prefer = None
        for gold, options in pairs:
            found = meanings(gold, options)
            if "label" in found:
                continue
            if _whole_number(gold):
                numbers[gold, *options.texts], prefer = found, prefer or options.prefer
            elif len(found) == 1:
                self._styles.update(found)
        self._numbers = stated or self._way_of_numbers(list(numbers.values()), prefer)
        if numbers and self._numbers == "text":
            self._styles.add("text")

    def read(
        self, gold: str, answer: AnswerType[Any] | None, options: Options | None, comma: bool
    ) -> str:
        if gold == NOT_IN_CONTEXT:
            return gold
        if options:
            return self._option(gold, options)
        if isinstance(answer, votive.Number):
            return number_gold(result_of(gold), comma)
        return gold if isinstance(answer, votive.Structured) else result_of(gold)

    def _option(self, gold: str, options: Options) -> str:
        found = meanings(gold, options)
        if "label" in found and not self._stated:
            return found["label"]
        if self._stated or _whole_number(gold):
            way = self._stated or self._numbers
            found = meanings(gold, options._replace(labels=()))
            if way in found:
                return found[way]
        elif len(set(found.values())) == 1:
            return next(iter(found.values()))
        elif found and len(self._styles) == 1:
            return found[next(iter(self._styles))]
        elif found:
            raise InputError(
                f"The gold answer {gold!r} is one option's letter and another's text. Give "
                "--gold-is letter or --gold-is text."
            )
        fix = "Give its letter or its text, or name another column with --gold-column."
        if self._stated:
            fix = f"It was read by --gold-is {self._stated}."
        elif _whole_number(gold):
            fix = "If it is an option's number, give --gold-is from-0 or --gold-is from-1."
        raise InputError(f"The gold answer {gold!r:.60} is none of the options. {fix}")

    def _way_of_numbers(self, numbers: list[dict[str, str]], prefer: GoldIs | None) -> str:
        ways = [way for way in ("text", "from-0", "from-1") if all(way in n for n in numbers)]
        if not numbers or len(ways) < 2:
            return ways[0] if ways else "text"
        if "text" in ways and ("text" in self._styles or len(numbers) >= _ENOUGH_TEXTS):
            return "text"
        way = prefer if prefer in ways else "text"
        if way in ways and any(n[other] != n[way] for n in numbers for other in ways):
            others = " or ".join(other for other in ways if other != way)
            logging.getLogger("votive").warning(
                "Gold answers that are numbers were read as with --gold-is %s. They also fit "
                "--gold-is %s.",
                *(way, others),
            )
        return way


def _whole_number(gold: str) -> str | None:
    match = re.fullmatch(r"([0-9]{1,4})(?:\.0)?", gold)
    return match and match[1]


def spelling(text: str) -> str:
    """Drop the differences in case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _as_truth(text: str) -> str:
    word = text.casefold().rstrip(".")
    return _TRUTH.get(word, word)


def as_number(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return text


def _raw_gold(fields: Mapping[str, Any]) -> Any:
    """Return the gold cell, or else the worked solution if it marks its result."""
    gold, solution = fields.get("gold"), text_of(fields.get("solution"))
    if text_of(gold):
        return gold
    return solution if _boxed(solution) or _AFTER_HASHES.search(solution) else None


def _split(value: object, answer: AnswerType[Any] | None, options: Options | None) -> list[str]:
    """Split a gold cell into its answers."""
    if isinstance(answer, votive.Structured):
        return [text_of(unpacked(value))] if text_of(value) else []
    if isinstance(listed := unpacked(value), Mapping) and "text" in listed:
        value = listed["text"]
    if isinstance(value, str):
        # In mathematics, and in an option, bars and brackets belong to the answer.
        whole = isinstance(answer, votive.Math) or result_of(value) != value
        if whole or (options and meanings(value.strip(), options)):
            value = [value]
        elif options and value.strip() in _WITHHELD:
            value = []
        elif not re.match(r"\s*\[\s*(['\"\]]|np\.)", value) and not (options and listed != value):
            value = value.split("|")
    return [gold for gold in map(text_of, items_of(value)) if gold]


def result_of(gold: str) -> str:
    """Return the result that a worked solution marks with `####` or `\\boxed`, or else `gold`."""
    marked = _AFTER_HASHES.search(gold.strip())
    return marked[1] if marked else _boxed(gold) or gold


def implied_kind(rows: Sequence[Mapping[str, Any]]) -> tuple[str, str] | None:
    """Name the answer type that the golds of these rows call for, and say what shows it."""
    golds = [(gold, row) for row in rows if (gold := text_of(_raw_gold(row)))]
    if not golds:
        return None
    if all(_AFTER_HASHES.search(gold) for gold, _ in golds):
        numbers = all(votive.Number().read(result_of(gold)) is not None for gold, _ in golds)
        return ("number", "end in '#### NUMBER'") if numbers else None
    boxed = sum(bool(_boxed(gold) or _boxed(text_of(row.get("solution")))) for gold, row in golds)
    if boxed > len(golds) / 2:
        return "math", "come from \\boxed solutions"
    if all(gold in ("True", "False", "TRUE", "FALSE") for gold, _ in golds):
        return "boolean", "are true or false"
    return None


def number_gold(gold: str, decimal_comma: bool) -> str:
    gold = _GROUP_SPACE.sub("", gold)
    if negative := _NEGATIVE.fullmatch(gold):
        gold = f"-{negative[negative.lastindex or 0]}"
    if _DECIMAL_COMMA.fullmatch(gold):
        return gold.replace(".", "").replace(",", ".")
    if decimal_comma and _EITHER_WAY.fullmatch(gold):
        raise InputError(
            f"In a file with semicolons or decimal commas, the gold answer {gold} can be read in "
            f"two ways. Write {re.sub('[.,]', '', gold)} or {gold}0."
        )
    return gold


def _boxed(solution: str) -> str | None:
    if "\\boxed" not in solution and "\\fbox" not in solution:
        return None
    boxes = [span.text for span in spans(solution) if span.marker == "boxed" and span.text]
    return boxes[-1] if boxes else None

"""Read the lists, objects and images that a cell may hold, as JSON or as pandas writes them."""

from __future__ import annotations

import ast
import base64
import io
import json
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from votive.errors import InputError, VotiveError
from votive.support.images import Image
from votive.tables.table import BadRowError, cell_text

_LIST = re.compile(r"\[\s*((['\"\d{-]|np\.|array\(|True|False).*)?\]", re.DOTALL)
_OBJECT = re.compile(r"\{\s*['\"].*\}", re.DOTALL)
_ATOMS = (tokenize.STRING, tokenize.NUMBER, tokenize.NAME)
# How a PNG, a JPEG, a GIF and a WebP file begin in base64.
_BASE64 = re.compile(r"\s*(?:iVBORw0KGg|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/\s]{12,}+[=\s]*+")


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

"""Read a question's images from its cells: paths, URLs, base64, or bytes inside Parquet."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from votive.analysis.datasets.cell_values import items_of, text_of
from votive.errors import InputError
from votive.support.images import Image

# How a PNG, a JPEG, a GIF and a WebP file begin in base64.
_BASE64 = re.compile(r"\s*(?:iVBORw0KGg|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/\s]{12,}+[=\s]*+")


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

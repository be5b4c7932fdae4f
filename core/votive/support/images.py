"""Images in a prompt, from a path, bytes, a PIL image or a URL."""

from __future__ import annotations

import base64
import io
import math
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from votive.errors import InputError
from votive.support.files import read_bytes

MAX_IMAGE_BYTES = 50_000_000
MAX_IMAGE_PIXELS = 8192 * 8192

_FORMAT = re.compile(
    rb"(?s)(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)"
    rb"|(?P<webp>RIFF....WEBP)"
)


@dataclass(frozen=True)
class Image:
    """Holds encoded `data` with its `media_type`, or a `url` that votive never downloads."""

    data: bytes | None = field(default=None, repr=False)
    media_type: str | None = None
    url: str | None = None

    @classmethod
    def load(cls, source: object) -> Image:
        """Take a path, bytes, a PIL image, an http(s) URL or a data URL."""
        if isinstance(source, Image):
            return source
        if isinstance(source, bytes | bytearray | memoryview):
            return _from_bytes(bytes(source), "The image given as bytes")
        if isinstance(source, str):
            start = source[:8].lower()
            if start.startswith(("http://", "https://")):
                return cls(url=source)
            if start.startswith("data:"):
                return _from_bytes(_decode_data_url(source), "The image in the data URL")
        if isinstance(source, str | os.PathLike):
            name = repr(os.fspath(source)[:200])
            data = read_bytes(source, f"the image {name}", MAX_IMAGE_BYTES)
            return _from_bytes(data, f"The file {name}")
        if hasattr(source, "save") and hasattr(source, "mode"):
            return _from_bytes(_as_png(source), "The PIL image")
        raise InputError(
            f"An image must be a path, bytes, a PIL image or a URL, not {type(source).__name__}."
        )

    @cached_property
    def as_url(self) -> str:
        """Return the URL, or the data as a data URL."""
        if self.data is None:
            return self.url or ""
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


def pixels_in(data_url: str) -> int:
    """Read an image's size from its header, and refuse one past the limit.

    It is 0 where Pillow cannot tell, as votive then cannot decode the image either.
    """
    try:
        import PIL.Image
    except ImportError:
        return 0
    data = io.BytesIO(_decode_data_url(data_url))
    try:
        pixels: int = math.prod(PIL.Image.open(data).size)
    except PIL.Image.DecompressionBombError:
        pixels = MAX_IMAGE_PIXELS + 1
    except Exception:
        return 0
    if pixels > MAX_IMAGE_PIXELS:
        raise InputError(f"An image is over the limit of {MAX_IMAGE_PIXELS:,} pixels.")
    return pixels


def _decode_data_url(url: str) -> bytes:
    try:
        return base64.b64decode(url.partition(";base64,")[2])
    except ValueError:
        raise InputError("The image's data URL does not hold valid base64.") from None


def _from_bytes(data: bytes, origin: str) -> Image:
    if len(data) > MAX_IMAGE_BYTES:
        raise InputError(f"{origin} is over the limit of {MAX_IMAGE_BYTES // 10**6} MB.")
    if found := _FORMAT.match(data):
        return Image(data, f"image/{found.lastgroup}")
    # Providers take only the four formats above, so convert a BMP or a TIFF where Pillow can.
    try:
        import PIL.Image

        return Image(_as_png(PIL.Image.open(io.BytesIO(data))), "image/png")
    except Exception:
        raise InputError(f"{origin} is not a PNG, JPEG, GIF or WebP image.") from None


def _as_png(pil_image: Any) -> bytes:
    from PIL import ImageOps

    pil_image = ImageOps.exif_transpose(pil_image)
    if pil_image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA"):
        pil_image = pil_image.convert("RGB")
    buffer = io.BytesIO()
    pil_image.save(buffer, format="PNG")
    return buffer.getvalue()

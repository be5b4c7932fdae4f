"""Converts a prompt's images to a processor's input."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

from votive.errors import BackendError
from votive.support.checks import require_extra
from votive.support.images import Image


def to_pil(image: Image) -> Any:
    """Decode an image to RGB, apply its EXIF rotation, and put it on a white background."""
    if image.data is None:
        raise BackendError(
            f"A local model takes no image by URL ({image.url!r:.100}), as votive downloads "
            "nothing that a prompt names. Fetch it, and give its path or its bytes.",
            fatal=True,
        )
    require_extra("hf", "An image for a local model", "PIL")
    import PIL.Image
    import PIL.ImageOps

    try:
        pil_image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(image.data)))
        if pil_image.mode.startswith("I"):
            # Converting 16-bit grey would clip it to white.
            pil_image = pil_image.point(lambda level: level / 257).convert("L")
        background = PIL.Image.new("RGBA", pil_image.size, "white")
        return PIL.Image.alpha_composite(background, pil_image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise BackendError(f"An image cannot be decoded: {error}", fatal=True) from error


def tiling(processor: Any, images: Sequence[Any]) -> dict[str, Any]:
    """Return processor arguments that request no more tiles than the images can fill.

    SmolVLM and Idefics3 enlarge every image to 2,048 pixels or so and encode up to 17 tiles of it,
    although one tile may hold all that a small image has.
    """
    resizer = processor.image_processor
    tile, full = (
        dict(getattr(resizer, name, None) or {}).get("longest_edge")
        for name in ("max_image_size", "size")
    )
    if not (images and tile and full and getattr(resizer, "do_image_splitting", False)):
        return {}
    longest = max(max(pil_image.size) for pil_image in images)
    return {"size": {"longest_edge": min(full, math.ceil(longest / tile) * tile)}}

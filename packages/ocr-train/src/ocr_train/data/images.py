"""A row's image entries: bring them into a few known forms, and open them."""

import base64
import os
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from PIL import Image, ImageOps

from ocr_schema.images import ImageFinder, RowImage

SIZE_KEYS = ("min_pixels", "max_pixels", "resized_height", "resized_width")
"""With these, an entry asks to be resized by qwen-vl-utils."""
_LOCATION_KEYS = ("bytes", "image", "path")


def resolve_image(entry: Mapping[str, Any] | str | bytes, finder: ImageFinder) -> dict[str, Any]:
    """Return `{"bytes": ...}`, `{"image": absolute path or URL}` or `{"cut": RowImage}`, keeping other options."""
    if isinstance(entry, str | bytes):
        entry = {"image" if isinstance(entry, str) else "bytes": entry}
    if entry.get("page") and entry.get("rule"):
        return {"cut": finder.find(entry)}
    options = {key: value for key, value in entry.items() if key not in _LOCATION_KEYS and value is not None}
    if entry.get("bytes") is not None:
        return {"bytes": entry["bytes"], **options}
    location = entry.get("image") or entry.get("path")
    if not location:
        raise ValueError(f"An image entry has neither bytes nor a path: {dict(entry)}")
    is_url = location.startswith(("file://", "http://", "https://", "data:"))
    return {"image": location if is_url else os.fspath(finder.root / location), **options}


def open_image(entry: Mapping[str, Any]) -> Image.Image:
    """Open what `resolve_image` returned, or the part of a turn that holds an image."""
    if cut := entry.get("cut"):
        return RowImage.open(cut)
    if entry.get("bytes") is not None:
        return Image.open(BytesIO(entry["bytes"]))
    location = entry.get("image") or entry.get("url") or entry["path"]
    if isinstance(location, Image.Image):
        return location
    if location.startswith("data:"):
        return Image.open(BytesIO(base64.b64decode(location.partition(",")[2])))
    if location.startswith(("http://", "https://")):
        import httpx

        return Image.open(BytesIO(httpx.get(location, follow_redirects=True).raise_for_status().content))
    return Image.open(location.removeprefix("file://"))


def as_served(image: Image.Image) -> Image.Image:
    """Turn it upright and convert it to RGB as vLLM does, with white behind what is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")

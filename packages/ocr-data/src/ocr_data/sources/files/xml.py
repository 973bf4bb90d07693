"""Read users' XML within stated limits. It never loads an entity or the network."""

import math
import re
from contextlib import suppress

from lxml import etree

from ocr_data.errors import SampleError
from ocr_data.sources.files.text import read_bytes, read_text
from ocr_schema.images import Points

MAX_XML_BYTES = 64 * 2**20
MAX_XML_DEPTH = 256
"""The parser's own limit."""

Element = etree._Element
_HEAD = re.compile(r"<head\b(?:(?!<head\b).)*?</head>", re.DOTALL | re.IGNORECASE)


def read_xml(path: str, encoding: str | None) -> Element:
    """The config's `encoding` is for a file that declares none."""
    content = read_bytes(path, MAX_XML_BYTES)
    if encoding and not re.match(rb"[^>]{0,100}<\?xml[^>]*encoding", content):
        content = read_text(path, encoding).encode()
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False, remove_comments=True)
    try:
        root = etree.fromstring(content.lstrip(b"\r\n \t"), parser)
    except etree.XMLSyntaxError as error:
        raise _refusal(path, error.msg) from None
    declared = root.getroottree().docinfo.internalDTD
    if (declared and declared.entities()) or any("ENTITY" in entry.type_name for entry in parser.error_log):
        raise SampleError(f"{path} uses XML entities, which are never loaded. Write out their text.")
    return root


def read_html(path: str, encoding: str | None) -> Element:
    # XHTML's <title/> would make all the rest a title.
    text = _HEAD.sub("", read_text(path, encoding, MAX_XML_BYTES), count=1)
    if "<!ENTITY" in text:
        raise SampleError(f"{path} uses XML entities, which are never loaded. Write out their text.")
    if not re.search(r"</(?:body|html)>" if "<body" in text else r"</div>", text[-4096:], re.IGNORECASE):
        raise SampleError(f"{path} is cut off before its end. Copy it, or produce it again.")
    parser = etree.HTMLParser(encoding="utf-8", no_network=True, remove_comments=True, remove_pis=True)
    root = etree.fromstring(text.encode(errors="replace"), parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise _refusal(path, fatal[0].message)
    return root


def _refusal(path: str, cause: str) -> SampleError:
    if "depth" in cause:
        return SampleError(f"{path} is nested over the limit of {MAX_XML_DEPTH} levels. Replace it.")
    return SampleError(f"{path} is not valid XML: {cause}. Correct it, or produce it again.")


def name_of(element: Element) -> str:
    """Return its tag without the namespace, which differs between a format's versions."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def number_of(element: Element, attribute: str, default: float = 0) -> float:
    """Some tools write a decimal comma."""
    return next(iter(numbers_in(element, element.get(attribute, "").replace(",", "."))), default)


def points_in(element: Element, written: str) -> Points:
    numbers = numbers_in(element, written)
    if len(numbers) % 2:
        raise SampleError(f"the polygon {numbers!r:.80} has an x with no y. Correct it.")
    return tuple(zip(numbers[0::2], numbers[1::2], strict=True))


def numbers_in(element: Element, written: str) -> list[float]:
    with suppress(ValueError):
        numbers = [float(word) for word in re.split(r"[\s,()]+", written) if word]
        if all(map(math.isfinite, numbers)):
            return numbers
    raise SampleError(f"line {element.sourceline}: {written[:60]!r} should be numbers. Correct it.")

"""MinerU 4's model and middle files: boxes as fractions, and text as lists of spans."""

from collections.abc import Iterator
from typing import NotRequired

from msgspec.structs import replace
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from ocr_data.errors import SampleError
from ocr_data.sources.document import Box
from ocr_data.sources.files.json import Items, check_shape
from ocr_data.sources.mineru.blocks import (
    SIDE_ENTRIES,
    Angle,
    Annotation,
    Kind,
    Length,
    PageIndex,
    inline_maths,
    make_block,
)
from ocr_data.sources.placement import AnnotatedPage, Block
from ocr_rewards.formats.table import scripts_as_maths

_SPAN_TYPES = ("text", "equation_inline", "code_inline", "hyperlink")


class _Node(TypedDict):
    """A block, or a span of one."""

    type: str
    bbox: NotRequired[Box | None]
    index: NotRequired[int | None]
    angle: NotRequired[Angle]
    sub_type: NotRequired[str | None]
    continues_prev: NotRequired[bool | None]
    styles: NotRequired[Items[str]]
    content: NotRequired["str | Items[_Node] | None"]


class _Geometry(TypedDict):
    page_idx: PageIndex
    width_pt: Length
    height_pt: Length
    image_rotations: NotRequired[dict[str, Angle]]


class _Layout(TypedDict):
    pages: Items[_Geometry]


class _Extensions(TypedDict):
    docvortex_layout: NotRequired[_Layout]


class _SourceFile(TypedDict):
    page_count: NotRequired[int | None]


class _Metadata(TypedDict):
    document: NotRequired[_SourceFile | None]


class _Envelope(TypedDict):
    metadata: NotRequired[_Metadata]
    extensions: NotRequired[_Extensions]


class _ModelFile(_Envelope):
    pages: Items[Items[_Node]]
    page_index_map: NotRequired[Items[PageIndex]]


class _MiddlePage(TypedDict):
    page_idx: PageIndex
    blocks: Items[_Node]


class _MiddleFile(_Envelope):
    is_full_document: NotRequired[bool]
    pages: Items[_MiddlePage]


_MODEL, _MIDDLE = TypeAdapter(_ModelFile), TypeAdapter(_MiddleFile)


def read_docvortex_model(value: object, path: str) -> Annotation:
    file = check_shape(_MODEL, value, path)
    indices = file.get("page_index_map") or range(len(file["pages"]))
    if len(indices) != len(file["pages"]):
        raise SampleError(f"{path}: page_index_map does not list one index for each page. Run MinerU on it again.")
    pages = list(zip(indices, file["pages"], strict=True))
    return _annotation(Kind.V4_MODEL, file, pages, path, is_excerpt=bool(file.get("page_index_map")))


def read_docvortex_middle(value: object, path: str) -> Annotation:
    file = check_shape(_MIDDLE, value, path)
    pages = [(page["page_idx"], page["blocks"]) for page in file["pages"]]
    return _annotation(Kind.V4_MIDDLE, file, pages, path, is_excerpt=not file.get("is_full_document"))


def _annotation(
    kind: Kind, file: _Envelope, pages: list[tuple[int, list[_Node]]], path: str, *, is_excerpt: bool
) -> Annotation:
    layout = file.get("extensions", {}).get("docvortex_layout")
    geometries = {page["page_idx"]: page for page in layout["pages"]} if layout else {}
    annotated = []
    for page_index, nodes in pages:
        geometry = geometries.get(page_index)
        rotations = geometry.get("image_rotations", {}) if geometry else {}
        blocks = []
        for position, top in enumerate(nodes):
            for node in _leaves(top):
                if not (bbox := node.get("bbox")):
                    raise SampleError(
                        f"{path}, page {page_index}, block {position} has no box, as for an Office or HTML input. "
                        "Convert the document to PDF, and run MinerU on that."
                    )
                index = node.get("index")
                blocks.append(_block(node, bbox, rotations.get(str(position if index is None else index))))
        size = (geometry["width_pt"], geometry["height_pt"]) if geometry else None
        annotated.append(AnnotatedPage(page_index, blocks, (1, 1), size))
    source_file = file.get("metadata", {}).get("document") or {}
    return Annotation(kind, annotated, is_excerpt, source_pages=source_file.get("page_count"))


def _leaves(node: _Node) -> Iterator[_Node]:
    children = node.get("content")
    if isinstance(children, list) and children and all(child.get("bbox") for child in children):
        for child in children:
            yield from _leaves(
                {"sub_type": node.get("sub_type"), **child} if child["type"].endswith("_body") else child
            )
        if node["type"] == "list":
            yield {**node, "content": None}
    elif node["type"] not in SIDE_ENTRIES:
        yield node


def _block(node: _Node, bbox: Box, rotation: Angle) -> Block:
    facts = bbox, node.get("angle") or rotation, _text(node), node.get("sub_type")
    block = make_block(node["type"], *facts, continues=node.get("continues_prev"))
    # Tables and pictures keep their angle in `image_rotations`; that of text is lost.
    return replace(block, angle=0) if block.angle is None and block.category == "table" else block


def _text(node: _Node) -> str:
    content = node.get("content") or ""
    if isinstance(content, str):
        for style, tag in (("superscript", "sup"), ("subscript", "sub")):
            if style in node.get("styles", ()):
                return scripts_as_maths(f"<{tag}>{content}</{tag}>")
        return inline_maths(content) if node["type"] == "equation_inline" else content
    are_spans = node["type"] not in ("list", "index") or all(
        child["type"] in _SPAN_TYPES and (child["type"] == "hyperlink" or isinstance(child.get("content"), str))
        for child in content
    )
    return ("" if are_spans else "\n").join(map(_text, content))

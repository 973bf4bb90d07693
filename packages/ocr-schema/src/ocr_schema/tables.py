"""The Arrow schema of every stored table, never inferred from rows."""

from functools import cache

import pyarrow as pa

from ocr_schema.tasks import TASK_KINDS
from ocr_schema.vocabulary import FORMAT_VERSION, ImageMode, Stage

__all__ = ["RECORDS", "TARGET_FIELDS", "canonical_schema", "view_schema"]

_TEXT = pa.string()
_INT = pa.int32()
_FLAGS = pa.list_(_TEXT)
_BOX = pa.list_(pa.float64())  # x0, y0, x1, y1 in pixels of the upright page
_POINTS = pa.list_(pa.list_(pa.float64()))  # x, y in the same pixels
_CHAT = pa.list_(pa.struct({"role": _TEXT, "content": _TEXT}))


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={"ocr_format_version": str(FORMAT_VERSION)})


DOCUMENTS = _schema(
    document_id=_TEXT,
    source_name=_TEXT,
    source_document_id=_TEXT,
    root=_TEXT,
    document_path=_TEXT,
    document_type=_TEXT,
    num_pages=_INT,
    upstream_split=_TEXT,  # train, val or test, where the dataset has its own split
)
PAGES = _schema(
    page_id=_TEXT,
    source_name=_TEXT,
    document_id=_TEXT,
    page_index=_INT,
    page_image_asset_id=_TEXT,
    width=_INT,
    height=_INT,
)
REGIONS = _schema(
    region_id=_TEXT,
    source_name=_TEXT,
    document_id=_TEXT,
    page_id=_TEXT,
    bbox=_BOX,
    rotation=_INT,
    category=_TEXT,
    source_type=_TEXT,
    reading_order=_INT,
    quality_flags=_FLAGS,
)
# Only the regions that are no upright box. Corners go clockwise from the top left of the text.
POLYGONS = _schema(region_id=_TEXT, outline=_POINTS, corners=_POINTS)
LAYOUT_ELEMENT = pa.struct({"bbox": _BOX, "label": _TEXT, "rotation": _INT, "reading_order": _INT})
PAGE_FACTS = pa.struct({"rotation_correction": _INT, "is_table": pa.bool_(), "is_diagram": pa.bool_()})
TARGET = pa.struct(
    {
        "text": _TEXT,
        "latex": _TEXT,
        "html": _TEXT,
        "elements": pa.list_(LAYOUT_ELEMENT),
        "page_facts": PAGE_FACTS,  # what a page's front matter says
        "checks": _TEXT,  # a page's unit tests, as a JSON list; such a page may have no text
        "answer": _TEXT,  # what a question's answer must hold in \boxed{}
    }
)
RECORDS = _schema(
    record_id=_TEXT,
    source_name=_TEXT,
    task=_TEXT,
    document_id=_TEXT,
    page_id=_TEXT,
    region_id=_TEXT,
    image_asset_id=_TEXT,
    target=TARGET,
    category=_TEXT,
    subcategory=_TEXT,
    source_type=_TEXT,
    language=_TEXT,
    quality_flags=_FLAGS,
    question=_TEXT,
    agreement=pa.float64(),  # the share of the teachers' responses that gave the target
    rejected=_TEXT,  # a worse response, in the form of the target
)
DIFFICULTIES = _schema(record_id=_TEXT, difficulty=_TEXT)  # easy, medium or hard, in a source that names a student
CORRECTIONS = _schema(
    record_id=_TEXT,
    decision=_TEXT,  # keep, correct or drop
    label_before=_TEXT,
    label=_TEXT,
    place=_TEXT,  # the file's name, and the line
)
ASSETS = _schema(
    asset_id=_TEXT,
    source_name=_TEXT,
    document_id=_TEXT,
    page_id=_TEXT,
    root=_TEXT,
    path=_TEXT,
    pdf_page=_INT,
    width=_INT,
    height=_INT,
    orientation=_INT,
    size_bytes=pa.int64(),
    checksum=_TEXT,
)

TARGET_FIELDS: dict[str, str] = {task: kind.target_field for task, kind in TASK_KINDS.items()}
"""The field of `target` that holds each task's label."""

# VERL tests for the `bytes` key, so a referenced image cannot be an embedded one with null bytes.
_IMAGE = {
    "embedded": pa.struct({"bytes": pa.large_binary(), "path": _TEXT}),
    "referenced": pa.struct({"image": _TEXT}),
    # A `PageCut`. It has no `image`, or a reader that does not know of cuts would take the whole page.
    "page_reference": pa.struct(
        {"page": _TEXT, "pdf_page": _INT, "width": _INT, "height": _INT, "orientation": _INT}
        | {"size_bytes": pa.int64(), "checksum": _TEXT}
        | {"left": _INT, "top": _INT, "right": _INT, "bottom": _INT, "angle": _INT, "rule": _TEXT}
    ),
}


def canonical_schema(table: str) -> pa.Schema:
    """Return the schema of a task's records, or of another table of the store, such as `pages`."""
    if table in TARGET_FIELDS:
        return RECORDS
    entities = {"documents": DOCUMENTS, "pages": PAGES, "regions": REGIONS, "assets": ASSETS}
    return (entities | {"corrections": CORRECTIONS, "difficulties": DIFFICULTIES, "polygons": POLYGONS})[table]


@cache
def view_schema(stage: Stage, image_mode: ImageMode) -> pa.Schema:
    """Return the one schema of all shards, splits and tasks of a view."""
    truth = {"reward_model": pa.struct({"style": _TEXT, "ground_truth": _TEXT})}
    answer = {"sft": {"messages": _CHAT}, "preference": {"chosen": _TEXT, "rejected": _TEXT}}.get(stage, truth)
    return _schema(
        id=_TEXT,
        stage=_TEXT,
        task=_TEXT,
        split=_TEXT,
        label=_TEXT,
        prompt=_CHAT,
        **answer,
        images=pa.list_(_IMAGE[image_mode]),
        image_sizes=pa.list_(pa.struct({"width": _INT, "height": _INT})),
        data_source=_TEXT,
        extra_info=pa.struct({"index": pa.int64(), "sample_id": _TEXT, "task_type": _TEXT, "reward_profile": _TEXT}),
        source_name=_TEXT,
        document_id=_TEXT,
        page_id=_TEXT,
        region_id=_TEXT,
        canonical_record_id=_TEXT,
        canonical_image_asset_id=_TEXT,
        target_format=_TEXT,
        prompt_template_id=_TEXT,
    )

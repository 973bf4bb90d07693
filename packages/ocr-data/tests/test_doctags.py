"""docling-core, the maker's own parser, reads every DocTags label back to the content of the store."""

from io import BytesIO

import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

import ocr_data
from ocr_rewards.formats import FormatError, Frame, label_format
from ocr_rewards.formats.table import read_html
from ocr_schema import load_source_config

docling = pytest.importorskip("docling_core.types.doc.document", reason="`nox -s doctags` installs docling-core")

INLINE = ocr_data.Workers(1)
WORDS = st.text(st.sampled_from("ab <>/_&é|"), max_size=8)


def items_of(label, size=(500, 500)):
    tags = docling.DocTagsDocument.from_doctags_and_image_pairs([label], [Image.new("1", size)])
    document = docling.DoclingDocument.load_from_doctags(tags)
    return [*document.texts, *document.tables, *document.pictures]


def content_of(item):
    if hasattr(item, "data"):
        cells = item.data.table_cells
        return [
            (one.text, one.start_row_offset_idx, one.start_col_offset_idx, one.row_span, one.col_span) for one in cells
        ]
    return item.text.replace("< ", "<") if hasattr(item, "text") else None


def cells_of(html):
    return [(one.text, top, *one[1:]) for top, row in enumerate(read_html(html).rows) for one in row]


def stored_content(record):
    target = record["target"]
    return cells_of(target["html"]) if target["html"] else (target["text"] or target["latex"]).replace("< ", "<")


@pytest.fixture(params=["drawn", "omnidocbench", "pubtabnet", "mineru/vlm-3.4.4"])
def store(request, root):
    """A source `S`, and its records by id."""
    if request.param == "drawn":
        ocr_data.synthesize_pages(dataset := root.path / "drawn", count=4, dpi=72, workers=INLINE)
    else:
        dataset = request.getfixturevalue("samples") / request.param
    setup = ocr_data.init_from_dataset(root.path, dataset, name="S", profile="granite-docling")
    source = ocr_data.export_source(load_source_config(setup.source_config), workers=INLINE).source
    tasks = [task for task in ("text", "table", "formula") if source.manifest.report.task_records.get(task)]
    return {record["record_id"]: record for task in tasks for record in root.table(task).to_dicts()}


def build(root, *tasks):
    keys = {"prompt_profile": "granite-docling", "train_on_benchmarks": True, "stage": "rlvr"}
    view = root.build(include=[{"tasks": tasks}], **keys).view
    assert ocr_data.smoke_test_rewards(view.root, limit=0).findings.problems == {}
    return root.rows().to_dicts(), view.manifest.rejects


def test_crops_are_read_back(root, store):
    rows, rejects = build(root, "text", "table", "formula")
    assert len(rows) > 3 * sum(rejects.values())
    for row in rows:
        (item,) = items_of(row["label"])
        assert content_of(item) == stored_content(store[row["canonical_record_id"]])


@pytest.mark.parametrize("store", ["drawn", "omnidocbench", "mineru/vlm-3.4.4"], indirect=True)
def test_pages_are_read_back_with_their_boxes(root, store):
    rows, _ = build(root, "page")
    by_region = {record["region_id"]: record for record in store.values()}
    regions = root.table("regions").filter(~pl.col("category").is_in(["list", "image_block", "equation_block"]))
    assert rows
    for row in rows:
        size = Image.open(BytesIO(row["images"][0]["bytes"])).size
        found, own = items_of(row["label"], size), regions.filter(page_id=row["page_id"]).to_dicts()
        assert len(found) == len(own)
        for region in own:
            box = pytest.approx(region["bbox"], abs=max(size) / 250)
            contents = [content_of(item) for item in found if list(item.prov[0].bbox.as_tuple()) == box]
            record = by_region.get(region["region_id"])
            expected = stored_content(record) if record else None
            assert (expected.lstrip("# ") if region["category"] == "title" else expected) in contents


@pytest.mark.parametrize("store", ["pubtabnet"], indirect=True)
def test_header_cells_survive_from_the_source(root, store):
    assert all("<ched>" in row["label"].partition("<nl>")[0] for row in build(root, "table")[0])


@given(WORDS, st.lists(WORDS, min_size=3, max_size=3))
def test_whatever_is_written_is_read_back(text, cells):
    a, b, c = (cell.replace("&", "&amp;").replace("<", "&lt;") for cell in cells)
    html = f'<table><tr><th rowspan="2">{a}</th><th>{b}</th></tr><tr><td>{c}</td></tr></table>'
    written = 0
    for name, target, expected in (
        ("doctags_text_v1", text, text.strip().replace("< ", "<")),
        ("doctags_formula_v1", text, text.strip().replace("< ", "<")),
        ("doctags_table_v1", html, cells_of(html)),
    ):
        try:
            label = label_format(name).write(target, Frame(1, 1, (0, 0, 1, 1))).text
        except FormatError:
            continue
        written += 1
        assert list(map(content_of, items_of(label))) == [expected]
    assume(written)

"""A region with an outline hides its neighbours, and a tilted one is cut out straight."""

import math
import random
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import ocr_data
from ocr_data import Block, SampleError
from ocr_data.inspect.excerpts import excerpt_of_source
from ocr_data.sources.document import Document
from ocr_data.sources.mineru import assemble
from ocr_data.sources.placement import AnnotatedPage, place_page
from ocr_schema import View
from ocr_schema.images.crops import shaped_cut
from ocr_schema.images.headers import PageImage
from ocr_schema.images.shapes import CropRule, Cut

INLINE = ocr_data.Workers(1)
PAPER, INK, NEIGHBOUR = (230, 210, 170), (20, 20, 20), (200, 0, 0)
TRIANGLE = ((10, 10), (90, 10), (10, 60))
RECTANGLE = ((10, 20), (70, 20), (70, 40), (10, 40))


def block(points=None, **keys):
    xs, ys = zip(*(points or keys.get("outline") or keys["corners"]), strict=True)
    return Block(source_type="line", category="text", bbox=(min(xs), min(ys), max(xs), max(ys)), content="w", **keys)


def placed(*blocks, extent=None, orientation=1, size=(100, 100)):
    document = Document("a.xml", "test")
    image = PageImage("a.png", None, *size, orientation, 0, "")
    place_page(document, AnnotatedPage(0, list(blocks), extent), image, in_stored_frame=orientation != 1)
    return document


def crop(page, region):
    cut = Cut.around(region.bbox, region.rotation, CropRule(), *region.polygons or ())
    pixels = shaped_cut(np.asarray(page), cut)
    assert pixels.shape[1::-1] == cut.size
    return pixels


def tilted(degrees, size=(60, 20), centre=(50, 50)):
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    offsets = (complex(x * size[0], y * size[1]) / 2 * turn for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return tuple((centre[0] + offset.real, centre[1] + offset.imag) for offset in offsets)


def sign():
    """Its top left quarter is dark."""
    image = Image.new("RGB", (60, 20), PAPER)
    image.paste(INK, (0, 0, 30, 10))
    return image


def page_with_sign(degrees):
    page = Image.new("RGB", (100, 100), NEIGHBOUR)
    page.paste(sign(), (20, 40))
    return page.rotate(-degrees, Image.Resampling.BICUBIC, fillcolor=NEIGHBOUR)


def is_the_sign(pixels):
    difference = np.abs(np.asarray(pixels).astype(int) - np.asarray(sign()))
    return difference[2:-2, 2:-2].mean() < 6


@pytest.fixture
def export(root, monkeypatch):
    """Export one page with these blocks, which are in its pixels."""

    def with_blocks(page, blocks):
        def place(document, annotated, image, **_):
            place_page(document, annotated._replace(blocks=blocks, extent=None), image)

        monkeypatch.setattr(assemble, "place_page", place)
        root.add("a", image=page)
        return root.export(overwrite=True).source

    return with_blocks


@pytest.mark.parametrize("paper", [PAPER, (0, 0, 60)])
def test_an_outline_hides_its_neighbours_under_the_papers_colour(paper):
    page = Image.new("RGB", (100, 100), paper)
    page.paste((128, 128, 128), (15, 15, 30, 25))
    page.paste(NEIGHBOUR, (60, 40, 90, 60))
    expected = np.array(page)[10:60, 10:90]
    expected[30:, 50:] = paper
    assert np.array_equal(crop(page, placed(block(outline=TRIANGLE)).pages[0].regions[0]), expected)


@pytest.mark.parametrize(("degrees", "rotation"), [(7, 0), (-30, 0), (80, 90), (170, 180), (250, 270), (90, 90)])
def test_a_tilted_box_is_cut_out_straight(degrees, rotation):
    (region,) = placed(block(corners=tilted(degrees))).pages[0].regions
    assert region.rotation == rotation
    assert is_the_sign(crop(page_with_sign(degrees), region))


@pytest.mark.parametrize("order", [(0, 3, 2, 1), (1, 0, 3, 2), (0, 1, 3, 2)])
def test_corners_in_another_order_give_no_mirrored_crop(order):
    document = placed(block(corners=tuple(tilted(12)[at] for at in order)))
    assert document.repairs == ["corners_reordered"]
    assert is_the_sign(crop(page_with_sign(12), document.pages[0].regions[0]))


def test_an_angle_overrules_the_first_corner():
    corners = tilted(97)
    (region,) = placed(block(corners=corners[3:] + corners[:3], angle=90)).pages[0].regions
    assert is_the_sign(crop(page_with_sign(97), region))


@pytest.mark.parametrize(("orientation", "turn"), [(3, 180), (6, 90), (8, 270)])
@pytest.mark.parametrize("degrees", [10, 280])
def test_polygons_follow_the_unit_and_the_frame_of_their_box(orientation, turn, degrees):
    doubled = tuple((2 * x, 2 * y) for x, y in tilted(degrees))
    stored, upright = page_with_sign(degrees), page_with_sign(degrees).rotate(-turn)
    blocks = block(corners=doubled), block(outline=tuple((2 * x, 2 * y) for x, y in TRIANGLE))
    warped, outlined = placed(*blocks, extent=(200, 200), orientation=orientation).pages[0].regions
    assert is_the_sign(crop(upright, warped))
    as_annotated = crop(stored, placed(block(outline=TRIANGLE)).pages[0].regions[0])
    assert (crop(upright, outlined) != as_annotated).any(axis=2).mean() < 0.04  # along the outline


def test_a_corner_off_the_page_keeps_the_crops_shape():
    document = placed(block(corners=tilted(10, centre=(27, 50))))
    assert document.repairs == ["box_clamped"]
    assert crop(Image.new("L", (100, 100), 200), document.pages[0].regions[0]).tolist() == [[200] * 60] * 20


def test_corners_that_are_not_convex_are_an_outline():
    dart = ((10, 10), (90, 10), (30, 30), (10, 90))
    document = placed(block(corners=dart))
    assert (document.repairs, document.pages[0].regions[0].polygons) == (["corners_not_convex"], (dart, None))


@pytest.mark.parametrize(
    "shape",
    [
        {"outline": ()},
        {"outline": ((10, 20), (70, 40))},
        {"outline": ((10, 20), (40, 30), (70, 40))},
        {"outline": ((80, 80), (90, 80), (80, 90))},
        {"corners": ((10, 20), (70, 40), (70, 40), (10, 20))},
    ],
)
def test_a_polygon_that_holds_no_pixel_is_rejected_and_the_page_kept(shape):
    document = placed(block(RECTANGLE, **shape), block(RECTANGLE))
    assert [(reject.reason, reject.position) for reject in document.rejects] == [("empty_polygon", 0)]
    assert [region.position for region in document.pages[0].regions] == [1]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"outline": (*TRIANGLE, (math.nan, 5))}, "not on a page"),
        ({"corners": (*TRIANGLE, (5, math.inf))}, "not on a page"),
        ({"outline": (*TRIANGLE, (1e12, 5))}, "not on a page"),
        ({"corners": TRIANGLE}, "has 3"),
        ({"outline": TRIANGLE * 4000}, "limit of 10,000 points"),
    ],
)
def test_a_malformed_polygon_is_refused_with_its_place(shape, message):
    with pytest.raises(SampleError, match=rf"a\.xml, page 0, block 0: .*{message}"):
        placed(block(RECTANGLE, **shape))


POINT = st.tuples(st.floats(-12, 112), st.floats(-12, 112))


@given(st.none() | st.lists(POINT, max_size=7).map(tuple), st.tuples(POINT, POINT, POINT, POINT), st.booleans())
def test_any_polygon_is_cut_at_its_stated_size_or_accounted_for(outline, points, is_tilted):
    with suppress(SampleError):
        document = placed(block(points, outline=outline, corners=points if is_tilted else None))
        crops = [crop(page_with_sign(0), region) for region in document.pages[0].regions]
        assert sum(pixels.size > 0 for pixels in crops) + len(document.rejects) == 1


def test_an_upright_rectangle_is_stored_as_the_plain_box(export):
    closed = (*RECTANGLE[:2], (70, 30), *RECTANGLE[2:], RECTANGLE[0])
    plain = export(page_with_sign(0), [block(RECTANGLE)] * 3).manifest
    shaped = [block(corners=RECTANGLE), block(outline=RECTANGLE[::-1]), block(outline=closed)]
    assert export(page_with_sign(0), shaped).manifest == plain


def test_every_image_mode_and_every_tool_sees_the_same_crops(root, export, tmp_path):
    page = page_with_sign(20)
    corner = ((0, 0), (40, 0), (0, 40))
    page.paste(PAPER, (0, 0, 42, 42))
    ImageDraw.Draw(page).rectangle((34, 34, 39, 39), INK)  # in the box of `corner`, and outside its outline
    blocks = [block(corners=tilted(20)), block(outline=tilted(20)), block(tilted(20)), block(outline=corner)]
    source = export(page, blocks)
    expected = [crop(page, region).tolist() for region in placed(*blocks).pages[0].regions[:3]]
    assert expected[1] != expected[2]
    for mode in ("embedded", "source_reference", "page_reference"):
        assert root.build(mode, mode=mode, model_family=None).view.manifest.rejects == {"blank_image": 1}
        assert [np.asarray(image).tolist() for image in root.images(mode)] == expected
        assert ocr_data.validate_view(mode, workers=INLINE).problems == {}
    ocr_data.sync_view("page_reference", tmp_path / "copy")
    copy = View.open(tmp_path / "copy")
    copied = pl.read_parquet(copy.files("train"))["images"].to_list()
    assert [np.asarray(copy.images.find(images[0]).open()).tolist() for images in copied] == expected
    assert ocr_data.validate_canonical(workers=INLINE).ok
    assert ocr_data.collect_garbage(delete=True).kept_files == 3
    previewed = [row for row in excerpt_of_source(source, random.Random(0)).rows if row.task == "text"]
    assert [np.asarray(row.open_image()).tolist() for row in previewed[:3]] == expected
    assert len(ocr_data.trace(root.rows("embedded")["id"][0]).region["corners"]) == 4
    root.build(model_family=None, include=[{"tasks": ["text"], "where": {"image_height": {"at_most": 20}}}])
    assert root.rows()["image_sizes"].to_list() == [[{"width": 60, "height": 20}]]


def test_a_corrected_outline_is_cut_again(root, export):
    images = []
    for outline in (((20, 40), (80, 40), (20, 60)), ((20, 40), (80, 60), (20, 60))):
        export(page_with_sign(5), [block(outline=outline)])
        root.build(mode="source_reference", model_family=None)
        images.append(root.images()[0].tobytes())
    assert images[0] != images[1]

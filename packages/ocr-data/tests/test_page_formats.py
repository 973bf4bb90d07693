"""ALTO, PAGE XML, hOCR, PaddleOCR, ICDAR, Label Studio and Docling."""

import base64
import csv
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from ocr_schema import OcrError

ALTO = """<?xml version="1.0" encoding="UTF-8"?>
<alto xmlns="http://www.loc.gov/standards/alto/ns-v3#">
<Description><MeasurementUnit>mm10</MeasurementUnit>
<sourceImageInformation><fileName>C:\\scans\\a.tif</fileName></sourceImageInformation></Description>
<Tags><OtherTag ID="T" LABEL="Title"/></Tags>
<ReadingOrder><OrderedGroup><ElementRef REF="title"/><ElementRef REF="body"/></OrderedGroup></ReadingOrder>
<Layout><Page WIDTH="2000" HEIGHT="1000"><PrintSpace>
<TextBlock ID="body" HPOS="100" VPOS="400" WIDTH="1800" HEIGHT="500">
<TextLine HPOS="100" VPOS="400" WIDTH="1800" HEIGHT="200"><String CONTENT="Dues"/><SP/><String CONTENT="&amp;"/><SP/>
<String CONTENT="har" SUBS_CONTENT="harbour"/><HYP CONTENT="-"/></TextLine>
<TextLine><Shape><Polygon POINTS="100,700 1900,700 1900,900 100,900"/></Shape>
<String CONTENT="bour" SUBS_CONTENT="harbour"/><String CONTENT="fee\ue8bf"/></TextLine></TextBlock>
<TextBlock ID="title" TAGREFS="T" HPOS="100" VPOS="100" WIDTH="900" HEIGHT="200">
<TextLine HPOS="100" VPOS="100" WIDTH="900" HEIGHT="200"><String CONTENT="Leith"/></TextLine></TextBlock>
</PrintSpace></Page></Layout></alto>"""
PAGE = """<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2013-07-15">
<Page imageFilename="a.png" imageWidth="200" imageHeight="100">
<ReadingOrder><OrderedGroup><RegionRefIndexed index="10" regionRef="body"/>
<RegionRefIndexed index="2" regionRef="title"/></OrderedGroup></ReadingOrder>
<TextRegion id="body"><Coords points="10,40 190,40 190,90 10,90"/>
<TextLine custom="readingOrder {index:1;}"><Coords points="10,70 190,70 190,90 10,90"/>
<Word><TextEquiv><Unicode>bour</Unicode></TextEquiv></Word>
<Word><TextEquiv><Unicode>fee\ue8bf</Unicode></TextEquiv></Word></TextLine>
<TextLine custom="readingOrder {index:0;}"><Coords points="10,40 190,40 190,60 10,60"/>
<TextEquiv index="2"><Unicode>a worse guess</Unicode></TextEquiv>
<TextEquiv index="1"><Unicode>Dues &amp; har-</Unicode></TextEquiv></TextLine>
<TextEquiv><Unicode>an older text</Unicode></TextEquiv></TextRegion>
<SeparatorRegion><Coords points="0,35 200,35 200,36 0,36"/></SeparatorRegion>
<TextRegion id="title" custom="structure {type:heading;}"><Coords><Point x="10" y="10"/><Point x="100" y="30"/></Coords>
<TextLine><Coords points="10,10 100,10 100,30 10,30"/><TextEquiv><Unicode>Leith</Unicode></TextEquiv></TextLine>
</TextRegion></Page></PcGts>"""
HOCR = """<html><head><title/></head><body><div class='ocr_page' title='image "/tmp/a.png"; bbox 0 0 200 100'>
<p class='ocr_par' title='bbox 10 10 100 30'><span class='ocr_header' title='bbox 10 10 100 30'>
<span class='ocrx_word'><span class='ocrx_cinfo' title='x_bboxes 1 1 2 2'>Le</span>
<span class='ocrx_cinfo'>ith</span></span></span></p>
<p class='ocr_par' title='bbox 10 40 190 90'><span class='ocr_line' title='bbox 10 40 190 60; baseline 0 0'>
Dues &amp;&nbsp;<ins>har-</ins><del>bar-</del></span>
<span class='ocr_line' title='bbox 10 70 190 90'><span class='ocrx_word'><em>bour</em></span><span
class='ocrx_word'>fee\ue8bf</span></span></p></div></body></html>"""
FORMATS = {"alto": ("a.xml", ALTO), "page-xml": ("a.xml", PAGE), "hocr": ("a.hocr", HOCR)}


@pytest.mark.parametrize("adapter", FORMATS)
def test_one_page_gives_the_same_lines_regions_and_page_in_each_format(data, adapter):
    data.images("a.png", size=(200, 100))
    data.write(*FORMATS[adapter])
    data.write("mets.xml", "<mets/>")
    report = data.init()
    assert (data.setup.adapter, report.task_records["layout"]) == (adapter, 0)
    assert data.targets("text") == ["Leith", "Dues & har-", "bour fee\ue8bf"]
    assert data.table("regions")["bbox"].to_list() == [[10, 10, 100, 30], [10, 40, 190, 60], [10, 70, 190, 90]]
    assert report.repairs["private_use_U+E8BF"] == 1
    report = data.export(adapter, level="region", characters={"U+E8BF": "ſ"})
    assert (data.targets("text"), report.task_records["layout"]) == (["Leith", "Dues & har-\nbour feeſ"], 1)
    assert data.table("regions")["category"].to_list() == ["title", "text"]
    assert "private_use" not in report.repairs
    data.export(adapter, level="page", characters={"\ue8bf": "s"})
    assert data.targets("page") == ["# Leith\n\nDues & har-\nbour fees"]


def test_two_files_never_annotate_one_image(data):
    data.images("a.png", "b.png", size=(200, 100))
    for name in ("a.xml", "b.xml"):
        data.write(name, PAGE)
    with pytest.raises(OcrError, match=r"b\.xml: .*a\.xml is of the same image"):
        data.export("page-xml")


def test_an_hocr_paragraph_with_no_lines_is_read(data):
    data.images("a.png", size=(200, 100))
    data.write("a.hocr", HOCR.replace("class='ocr_header'", ""))
    data.export("hocr")
    assert data.targets("text")[0].replace(" ", "") == "Leith"


def test_a_flat_export_with_two_columns_of_text_is_a_question(data):
    data.images("a.png")
    row = {"id": 1, "annotator": 1, "annotation_id": 1, "image": "a.png", "text": "a guess", "corrected": "the truth"}
    data.write("export.json", [row])
    with pytest.raises(OcrError, match=r"any of \['text', 'corrected'\]"):
        data.init()
    data.init(columns={"label": "corrected"})
    assert data.targets("text") == ["the truth"]


def test_two_exports_of_one_page_are_read_once(data):
    data.images("a.png", size=(200, 100))
    data.write("page/a.xml", PAGE)
    data.write("alto/a.xml", ALTO)
    data.init()
    assert (data.setup.adapter, data.left()) == ("page-xml", {"alto/a.xml": "its labels are read from another file"})


def test_a_region_or_page_with_a_line_that_is_not_transcribed_is_no_label(data):
    data.images("a.png", size=(200, 100))
    data.write("a.xml", PAGE.replace("Dues &amp; har-", ""))
    assert data.export("page-xml").rejects == {"no_content": 1}
    assert data.export("page-xml", level="region").rejects == {"partly_transcribed": 1}
    with pytest.raises(OcrError, match="gives no"):
        data.export("page-xml", level="page")


def test_the_cells_of_a_page_xml_table_keep_their_places(data):
    data.images("a.png", size=(200, 100))
    cell = (
        '<TableCell row="{}" col="{}" colSpan="{}"><TextLine><Coords points="10,10 90,10 90,30 10,30"/>'
        "<TextEquiv><Unicode>{}</Unicode></TextEquiv></TextLine></TableCell>"
    )
    cells = "".join(cell.format(*own) for own in [(1, 1, 1, "&lt;4"), (0, 0, 2, "Dues")])
    table = f'<TableRegion><Coords points="0,0 200,100"/>{cells}</TableRegion>'
    data.write("a.xml", f'<PcGts><Page imageFilename="a.png">{table}</Page></PcGts>')
    data.export("page-xml", level="region")
    html = '<table><tr><td colspan="2">Dues</td></tr><tr><td></td><td>&lt;4</td></tr></table>'
    assert data.targets("table", "html") == [html]


@pytest.mark.parametrize(
    ("adapter", "change", "cause"),
    [
        (
            "page-xml",
            lambda text: '<!DOCTYPE a [<!ENTITY e SYSTEM "own.txt">]>' + text.replace("Leith", "&e;"),
            "entit",
        ),
        ("page-xml", lambda text: '<!DOCTYPE a SYSTEM "own.dtd">' + text.replace("Leith", "&e;"), "entit"),
        ("alto", lambda text: text.replace("<alto", '<!DOCTYPE a [<!ENTITY e "x">]><alto'), "entit"),
        ("page-xml", lambda text: text[:-30], "not valid XML.*line"),
        ("page-xml", lambda text: text.replace("<Word>", "<a>" * 300, 1), "256 levels"),
        ("page-xml", lambda text: text.replace("10,40 190", "10,4O 190"), "line 5: .* should be numbers"),
        ("page-xml", lambda text: text.replace('imageWidth="200"', 'imageWidth="100"'), "another shape"),
        ("alto", lambda text: text.replace(' WIDTH="2000" HEIGHT="1000"', ""), "mm10 needs a WIDTH"),
        ("hocr", lambda text: text[:-80], "cut off"),
        ("hocr", lambda text: text.replace("<em>", "<div>" * 3000), "levels"),
    ],
)
def test_a_page_that_could_be_misread_is_refused(data, adapter, change, cause):
    data.images("a.png", size=(200, 100))
    name, text = FORMATS[adapter]
    data.write(name, change(text))
    with pytest.raises(OcrError, match=rf"{name}.*{cause}"):
        data.export(adapter)


def crops(data):
    rows = data.view_rows()
    images = (Image.open(io.BytesIO(data.view.images.find(own[0]).read())) for own in rows["images"].to_list())
    return dict(zip(rows["label"], (np.asarray(image.convert("L")) for image in images), strict=True))


def test_a_lines_polygon_masks_its_neighbour(data):
    page = Image.new("L", (200, 100), 255)
    ImageDraw.Draw(page).rectangle((20, 45, 60, 50), fill=0)
    ImageDraw.Draw(page).rectangle((150, 75, 180, 85), fill=0)
    page.save(data.write("a.png", ""))
    data.write("a.xml", PAGE.replace("10,40 190,40 190,60 10,60", "10,40 190,40 190,60 50,60 10,90"))
    line = crops(data.init() and data)["Dues & har-"]
    assert (line.shape, line[:20].min(), line[25:].min()) == ((50, 180), 0, 255)


TILTED = [(60, 20), (180, 110), (156, 142), (36, 52)]
"""150 x 40 pixels, turned clockwise by 37 degrees."""


def label_studio_task(**more):
    box = {"x": 30, "y": 12.5, "width": 75, "height": 25, "rotation": 36.87}
    size = {"original_width": 200, "original_height": 160}
    results = [
        {"id": "r", "type": "rectangle", "value": box} | size,
        {"id": "r", "type": "textarea", "from_name": "words", "value": box | {"text": ["north, gate"]}} | size,
    ]
    older = {"result": [results[0]], "updated_at": "2024"}
    full = {
        "data": {"ocr": "/data/upload/1/0f3a9c2e-a.png"},
        "annotations": [{"result": results, "updated_at": "2025"}, older],
    }
    flat = {"id": 1, "annotator": 1, "annotation_id": 1, "ocr": "http://localhost:8080/data/local-files/?d=x/a.png"}
    return full, flat | {"bbox": [box | size], "transcription": "north, gate"} | more


def as_csv(*rows):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(
        {key: json.dumps(own) if isinstance(own, list) else own for key, own in row.items()} for row in rows
    )
    return text.getvalue()


def paddle_line(points):
    return "renamed/a.png\t" + json.dumps([{"transcription": "north, gate", "points": points}])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "60,20,180,110,156,142,36,52,north, gate\r\n1,1,9,1,9,9,1,9,###\r\n"),
        ("gt_a.txt", "\ufeff60,20,180,110,156,142,36,52,Latin,north, gate"),
        ("Label.txt", paddle_line(TILTED)),
        ("Label.txt", paddle_line(TILTED[2:] + TILTED[:2])),
        ("Label.txt", paddle_line(TILTED[::-1])),
        ("export.json", [label_studio_task()[0]]),
        ("export.json", [label_studio_task()[1]]),
        (
            "export.csv",
            as_csv(label_studio_task(updated_at="2025")[1], label_studio_task(updated_at="2024", transcription="x")[1]),
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_tilted_box_is_cut_out_straight(data, name, content):
    page = Image.new("L", (200, 160), 255)
    ImageDraw.Draw(page).polygon([(60, 20), (120, 65), (108, 81), (48, 36)], fill=0)  # the box's top left quarter
    page.save(data.write("a.png", ""))
    data.write(name, content)
    data.init()
    ((label, crop),) = crops(data).items()
    assert (label, crop.shape) == ("north, gate", (40, 150))
    assert (crop[3:17, 3:72].max(), crop[23:].min(), crop[:, 78:].min()) == (0, 255, 255)


def test_ppocrlabels_crops_are_cut_from_its_pages_once(data):
    data.images("a.png", size=(200, 160))
    data.images("crop_img/a_crop_0.jpg")
    data.write("Label.txt", paddle_line(TILTED))
    data.write("Cache.cach", paddle_line(TILTED).replace("north", "nort"))
    data.write("fileState.txt", "C:\\scans\\a.png\t1\n")
    data.write("rec_gt.txt", "crop_img/a_crop_0.jpg\tnorth, gate\n")
    assert (data.init().task_records["text"], len(data.sources)) == (1, 1)
    assert data.left().keys() == {"Cache.cach", "fileState.txt", "rec_gt.txt", "crop_img/a_crop_0.jpg"}


def test_icdars_two_corners_are_read_and_further_numbers_are_refused(data):
    data.images("a.png", size=(200, 160))
    data.write("a.txt", '10, 20, 90, 40, "5\\" disk"\n10 50 90 70 "1,000"\n')
    data.init()
    assert data.targets("text") == ['5" disk', "1,000"]
    data.write("a.txt", "60,20,180,110,156,142,36,52,1, north gate")
    with pytest.raises(OcrError, match="more than eight numbers"):
        data.export("icdar")


def test_a_flat_export_whose_texts_could_be_shifted_is_dropped_and_a_whole_image_is_read(data):
    data.images("a.png", "b.png", size=(200, 160))
    _, flat = label_studio_task()
    whole = {"id": 2, "annotator": 1, "annotation_id": 2, "image": "b.png", "transcription": "a whole line"}
    data.write("export.json", [flat | {"bbox": flat["bbox"] * 2}, whole])
    assert data.init().rejects == {"transcripts_unmatched": 1}
    assert data.labelled() == {"a whole line": "b.png"}


def test_a_docling_document_is_read_in_its_own_order_with_each_text_in_its_box(data):
    def item(name, label, *places, **more):
        boxes = [
            {
                "page_no": page,
                "bbox": {"l": 10, "t": top, "r": 90, "b": top - 20, "coord_origin": "BOTTOMLEFT"},
                "charspan": span,
            }
            for page, top, span in places
        ]
        return {"self_ref": f"#/{name}", "label": label, "prov": boxes} | more

    def refer(*names):
        return [{"$ref": f"#/{name}"} for name in names]

    pictures = (base64.b64encode(data.picture(seed, (200, 200))).decode() for seed in (1, 2))
    pages = {
        number: {"size": {"width": 100, "height": 100}, "image": {"uri": f"data:image/png;base64,{picture}"}}
        for number, picture in enumerate(pictures, 1)
    }
    cell = {"start_row_offset_idx": 0, "start_col_offset_idx": 1, "text": "a<b"}
    document = {
        "schema_name": "DoclingDocument",
        "body": {"children": refer("groups/0", "texts/0", "tables/0", "texts/3")},
        "groups": [item("groups/0", "list", children=refer("texts/1", "groups/0"))],
        "texts": [
            item("texts/0", "text", (1, 50, [0, 5]), (2, 90, [6, 10]), text="north gate"),
            item("texts/1", "list_item", (1, 90, [0, 8]), text="Leith", orig="1. Leith"),
            item("texts/2", "caption", (2, 40, [0, 4]), text="Dues"),
            item("texts/3", "formula", (2, 20, [0, 3]), text="", orig="x 2"),
        ],
        "tables": [item("tables/0", "table", (2, 65, [0, 0]), captions=refer("texts/2"), data={"table_cells": [cell]})],
        "pages": pages,
    }
    data.write("report.json", document)
    assert data.init().rejects == {"no_content": 1}
    assert data.targets("text") == ["1. Leith", "north", "gate", "Dues"]
    assert data.targets("table", "html") == ["<table><tr><td></td><td>a&lt;b</td></tr></table>"]
    regions = data.table("regions")
    assert regions["category"].to_list() == ["text", "text", "text", "table", "table_caption", "equation"]
    assert regions["bbox"][0].to_list() == [20, 20, 180, 60]

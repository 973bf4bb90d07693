import lxml.html
import pytest
from PIL import Image

import ocr_data
from ocr_data.html.pictures import embed
from ocr_data.inspect import excerpts
from ocr_schema import StoreError

SCRIPT = "<script>document.title = 'ran'</script>"
TABLE = '<table><tr><td colspan="2">Sales</td></tr><tr><td>\\(x^2\\)</td><td>&lt;script&gt;</td></tr></table>'


@pytest.fixture
def filled(root):
    wide, narrow = (0.05, 0.1, 0.95, 0.2), (0.1, 0.3, 0.2, 0.35)
    blocks = [root.block(f"An ordinary line of text, number {number}.", wide) for number in range(12)]
    blocks += [
        root.block(f"{SCRIPT} <img src=http://127.0.0.1:9/a>", wide),
        root.block("Total due now. " * 8, wide),
        root.block("Contents " + "." * 70 + " 7", wide),
        root.block("Far more words than so small a crop could ever hold, going on and on.", narrow),
        root.block("a", (0, 0.4, 1, 1)),
        root.block(r"\frac{a}{b", wide, "equation"),
        root.block(rf"\frac{{a}}{{b}} + \text{{{SCRIPT}}}", wide, "equation"),
        root.block(TABLE, wide, "table"),
        root.block("Use the <image> tag", wide),
    ]
    root.add("a", blocks, root.noise((400, 400)))
    root.export()
    root.export(dataset_name="S-2")
    root.build(include=[{"tasks": ["layout", "text", "table", "formula"]}])
    return root


def test_planted_faults_get_a_warning_and_nothing_else_does(filled, tmp_path):
    preview = ocr_data.write_preview("S", output=tmp_path / "s.html")
    assert preview.sampled_rows == 22
    assert preview.suspicious == {
        "looping": 1,
        "unbalanced markup": 1,
        "too long for the image": 1,
        "too short for the image": 1,
    }


def test_the_work_is_bounded_whatever_the_size(filled, tmp_path, monkeypatch):
    filled.build(shard_policy=1)
    monkeypatch.setattr(excerpts, "_ROW_GROUPS", 6)
    assert ocr_data.write_preview("v", output=tmp_path / "v.html").sampled_rows == 6


def test_a_lost_image_is_named_on_the_page(filled, tmp_path):
    (filled.pages / "a.png").unlink()
    assert "a.png" in ocr_data.write_preview("S", output=tmp_path / "s.html", samples=1).path.read_text()


def test_an_unknown_name_gets_a_suggestion(filled):
    with pytest.raises(StoreError, match="Did you mean 'S-2'"):
        ocr_data.write_preview("S_2")


def test_a_view_lists_what_its_source_dropped_and_says_when_it_cannot(data, tmp_path):
    data.pairs("a", "b")
    data.images("unlabelled.png")
    data.export(task="text")
    data.root.build()

    def dropped():
        page = lxml.html.parse(ocr_data.write_preview("v", output=tmp_path / "v.html").path)
        return " ".join(page.getroot().get_element_by_id("dropped").text_content().split())

    assert "1 no_label in the export of D unlabelled" in dropped()
    data.write("unlabelled.txt", "now labelled")
    data.export(task="text")
    assert "The source D has changed since this view was built" in dropped()
    (data.root.path / "canonical").rename(data.root.path / "elsewhere")
    assert "The source D is not here" in dropped()


def test_images_keep_their_pixels_unless_the_page_holds_many():
    sizes = [embed(lambda: Image.new("L", (1700, 2200)), one_of=count)[1:3] for count in (48, 2000)]
    assert sizes == [(1700, 2200), (879, 1138)]
    assert embed(lambda: Image.new("L", (20_000, 10)), one_of=1).width == 16_000

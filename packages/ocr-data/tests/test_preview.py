import json
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ocr_data
from ocr_data.html.markup import canonical_form, render_label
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


def test_planted_faults_are_doubted_and_nothing_else(filled, tmp_path):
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


class _Tags(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "a", "style", "iframe", "svg")
        assert not {name for name, _ in attributes} & {"href", "src", "onerror", "onclick"}


PIECES = [SCRIPT, "<img src=x onerror=1>", "[a](http://x)", "![a](http://x)", "<http://x>", r"\href{javascript:1}{a}"]
PIECES += [r"\(", r"\)", "$$", r"\text{", "}", "<table><tr><td onclick=1>", "</td></tr></table>", "<fcel>", "<nl>", "`"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=12))
def test_no_label_gets_its_own_markup_into_a_page(pieces):
    for task in ("text", "table", "formula", "page"):
        _Tags().feed(str(render_label("".join(pieces), task) or ""))


@pytest.mark.integration
def test_the_page_works_in_a_browser(filled, tmp_path, open_in_browser):
    written = json.loads(filled.run("preview", "v", "--output", tmp_path / "v.html", "--json").stdout)
    page, events = open_in_browser(tmp_path / "v.html")
    cards = page.locator("#samples article:visible")
    assert cards.count() == written["sampled_rows"] == 42
    assert page.title() == "View v"
    assert SCRIPT in page.inner_text("#samples")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("#rejects tr").first.inner_text().split()[:2] == ["reserved_token", "2"]
    assert page.locator("#samples .rendered td[colspan='2']").first.inner_text() == "Sales"
    top, bottom = (part.bounding_box() for part in page.locator("#samples mfrac").last.locator("> *").all())
    assert top["y"] + top["height"] <= bottom["y"]

    page.select_option("[data-filter=task]", "layout")
    page.select_option("[data-filter=source]", "S-2")
    assert cards.count() == page.locator("#counts tr[data-task]:visible").count() == 1
    image, box = cards.locator("img").bounding_box(), cards.locator("figure span").first.bounding_box()
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(0.05, abs=0.005)
    assert box["height"] / image["height"] == pytest.approx(0.1, abs=0.005)
    assert page.locator(".plot i:visible").first.bounding_box()["height"] > 100
    assert events == []


def test_an_otsl_answer_is_drawn_against_a_view_of_html_tables():
    row = {"extra_info": {"reward_profile": "table_teds_v1"}, "target_format": "table_html_v1"}
    drawn = render_label(canonical_form(row, "<fcel>a<lcel><nl>").text, "table")
    assert drawn == '<table><tr><td rowspan="1" colspan="2">a</td></tr></table>'

"""`ocr-train parse` against scripted servers. A page's shade tells the server which page it is."""

import base64
import json
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import typst
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import ocr_data
import ocr_train
from ocr_rewards.formats import Region
from ocr_rewards.formats.layout import LayoutBox, write_layout
from ocr_schema import BusyError, ConfigError, View, load_source_config, load_view_config
from ocr_schema.disk import hold_lock
from ocr_train.cli import app
from ocr_train.parsing.regions import filter_layout

needs_torch = pytest.mark.skipif(find_spec("verl") is None, reason="needs the cpu extra")

LAYOUT = write_layout(
    [
        LayoutBox(100, 0, 900, 100, "header"),
        LayoutBox(100, 100, 900, 200, "title"),
        LayoutBox(100, 200, 900, 400, "text"),
        LayoutBox(100, 400, 900, 500, "image"),
        LayoutBox(100, 500, 900, 700, "table"),
        LayoutBox(100, 700, 900, 800, "equation"),
    ]
)
LOOP = "and so on, " * 40


def page(shade, size=(200, 300)):
    return Image.new("L", size, shade)


def save(path, *shades):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *others = map(page, shades)
    first.save(path, **({"save_all": True, "append_images": others} if others else {}))
    return path


def front_matter(turn=0):
    facts = f"is_rotation_valid: {not turn}\nrotation_correction: {turn}\nis_table: False\nis_diagram: False"
    return f"---\nprimary_language: en\n{facts}\n---\n"


class Model:
    """It reads a page as its shade, unless `trouble` returns other text, or text and an ending, or a status."""

    def __init__(self):
        self.requests, self.trouble = [], lambda asked: None

    def __call__(self, request):
        parts = request["messages"][-1]["content"]
        file = base64.b64decode(next(one["image_url"]["url"] for one in parts if "image_url" in one).split(",")[1])
        image, prompt = Image.open(BytesIO(file)).convert("L"), "".join(one.get("text", "") for one in parts)
        shade = round(image.getpixel((image.width // 2, image.height // 2)), -1)
        self.requests.append(asked := request | {"shade": shade, "prompt": prompt, "image": image, "file": file})
        usual = {"Layout": LAYOUT, "Table": f"<fcel>a<fcel>{shade}<nl>", "Formula": f"\\[x^{{{shade}}}\\]"}
        text = next((text for word, text in usual.items() if f"{word} " in prompt), f"Page {shade}")
        if (reply := self.trouble(asked)) is None:
            reply = text
        if isinstance(reply, int):
            return reply, {}
        text, ending = (reply, "stop") if isinstance(reply, str) else reply
        return 200, {"choices": [{"message": {"content": text}, "finish_reason": ending}]}

    def temperatures(self, shade):
        return [one["temperature"] for one in self.requests if one["shade"] == shade]


@pytest.fixture
def model(serve):
    model = Model()
    model.url = serve(model)
    return model


@pytest.fixture
def parse(model, tmp_path):
    def parse(inputs="in", output="out", **options):
        options = {"servers": model.url, "profile": "default"} | options
        return ocr_train.parse(tmp_path / inputs, tmp_path / output, **options)

    return parse


def files_in(folder, pattern="*"):
    found = (path for path in folder.rglob(pattern) if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_document_gets_its_markdown_and_its_record_at_its_relative_path(parse, tmp_path):
    save(tmp_path / "in/books/v1.2.PDF", 10, 20)
    save(tmp_path / "in/fax.tif", 30, 40, 50)
    save(tmp_path / "in/[ü] scan.png", 60)
    save(tmp_path / "in/[ü] scan.jpg", 70)
    for other in ("notes.txt", "._fax.tif", "__MACOSX/a.pdf"):
        (tmp_path / "in" / other).parent.mkdir(exist_ok=True)
        (tmp_path / "in" / other).touch()
    (tmp_path / "in/books/back").symlink_to(tmp_path / "in")

    result = parse()

    assert files_in(tmp_path / "out", "*.md") == {
        "books/v1.2.md": "Page 10\n\nPage 20\n",
        "fax.md": "Page 30\n\nPage 40\n\nPage 50\n",
        "[ü] scan.png.md": "Page 60\n",
        "[ü] scan.jpg.md": "Page 70\n",
    }
    assert (result.documents, result.pages, result.answers, result.other_files) == (4, 7, 7, {".txt": 1})
    head, first, _ = records_in(tmp_path / "out/books/v1.2.pages.jsonl")
    assert (head["format_version"], head["source"], head["pages"]) == (1, "books/v1.2.PDF", 2)
    assert head["reading"]["model"] == "reader on a server, from /models/first"
    assert (first["outcome"], first["answers"][0]["text"], first["regions"]) == ("read", "Page 10", None)


def test_a_page_is_read_by_its_layout_and_then_its_crops(parse, model, tmp_path):
    save(tmp_path / "in/a.png", 10)
    continued = write_layout([LayoutBox(100, 800, 900, 900, "text")]) + "<|txt_contd_tgt|>"
    model.trouble = lambda asked: f"{LAYOUT}\n{continued}" if "Layout" in asked["prompt"] else None

    assert parse(profile="mineru2.5-pro").empty_regions == 0

    table = "<table><tr><td>a</td><td>10</td></tr></table>"
    assert (tmp_path / "out/a.md").read_text() == f"# Page 10\n\nPage 10 Page 10\n\n{table}\n\n\\[\nx^{{10}}\n\\]\n"
    regions = records_in(tmp_path / "out/a.pages.jsonl")[1]["regions"]
    assert [one["text"] for one in regions] == [*["Page 10"] * 3, None, table, "x^{10}", "Page 10"]
    assert regions[2]["box"] == [20, 60, 180, 120]


@pytest.mark.parametrize("profile", ["mineru2.5-pro", "olmocr-2", "granite-docling", "lightonocr"])
def test_a_model_gets_the_files_and_prompts_of_its_training_rows(parse, model, tmp_path, monkeypatch, profile):
    monkeypatch.setenv("OCR_DATA_ROOT", str(tmp_path))
    image = Image.effect_noise((500, 1000), 60).convert("RGB")
    (tmp_path / "in").mkdir()
    image.save(tmp_path / "in/a.png")
    kinds = {"text_block": [50, 200, 450, 207], "title": [50, 100, 450, 200]}
    blocks = [
        {"category_type": kind, "poly": [x0, y0, x1, y0, x1, y1, x0, y1], "order": at, "text": "Words", "anno_id": at}
        for at, (kind, (x0, y0, x1, y1)) in enumerate(kinds.items())
    ]
    facts = {"image_path": "a.png", "width": 500, "height": 1000, "page_no": 1, "page_attribute": {}}
    (tmp_path / "in/a.json").write_text(json.dumps([{"layout_dets": blocks, "page_info": facts}]))
    tasks = ["layout", "text"] if "mineru" in profile else ["page"]
    source = {"dataset_name": "S", "adapter": "omnidocbench", "data_file": "in/a.json"}
    view = {"view_root": "views/v", "stage": "eval", "prompt_profile": profile, "include": [{"tasks": tasks}]}
    view["split_policy"] = {"train_ratio": 0, "val_ratio": 0, "test_ratio": 1}
    for name, config in (("source", source), ("view", view)):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(config))
    ocr_data.export_source(load_source_config(tmp_path / "source.yaml"), workers=ocr_data.Workers(1))
    ocr_data.build_view(load_view_config(tmp_path / "view.yaml"), workers=ocr_data.Workers(1))
    layout = write_layout([LayoutBox(100, 200, 900, 207, "text"), LayoutBox(100, 100, 900, 200, "title")])
    model.trouble = lambda asked: layout if "Layout" in asked["prompt"] else None

    ocr_train.evaluate(None, View.open(tmp_path / "views/v").root, server=model.url)
    of_rows, model.requests = model.requests, []
    parse(profile=tmp_path / "views/v", attempts=1)

    assert len(of_rows) == (3 if "mineru" in profile else 1)
    assert Counter(json.dumps(one["messages"]) for one in model.requests) == Counter(
        json.dumps(one["messages"]) for one in of_rows
    )


@pytest.mark.parametrize("bad", [front_matter() + LOOP, (front_matter() + "Pa", "length"), "No front matter"])
def test_a_bad_response_is_asked_for_again_at_a_rising_temperature(parse, model, tmp_path, bad):
    save(tmp_path / "in/a.png", 10)
    model.trouble = lambda asked: bad if asked["temperature"] < 0.5 else front_matter() + "Good"

    result = parse(profile="olmocr-2")

    assert (model.temperatures(10), result.repeated_answers, result.failed_pages) == ([0, 0.2, 0.4, 0.6], 3, ())
    assert len({one["seed"] for one in model.requests[1:]}) == 3
    assert (tmp_path / "out/a.md").read_text() == "Good\n"


@pytest.mark.parametrize(
    "text", ["Name: " + "_" * 90, "Contents " + ". " * 60 + "7", "<tr><td>0.00</td></tr>" * 50, "| n/a | 0 |\n" * 50]
)
def test_what_repeats_on_real_pages_is_no_loop(parse, model, tmp_path, text):
    save(tmp_path / "in/a.png", 10)
    model.trouble = lambda _: text
    assert parse().answers == 1


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_page_that_the_model_calls_sideways_is_turned(parse, model, tmp_path, turn):
    upright = page(200)
    upright.paste(0, (0, 0, 40, 40))
    (tmp_path / "in").mkdir()
    upright.rotate(-turn, expand=True).save(tmp_path / "in/a.png")
    model.trouble = lambda one: front_matter(turn) + "?" if one["image"].getpixel((5, 5)) else front_matter() + "Good"

    parse(profile="olmocr-2")

    record = records_in(tmp_path / "out/a.pages.jsonl")[1]
    assert (record["markdown"], record["rotation"], model.temperatures(200)) == ("Good", turn, [0, 0])


def test_a_page_that_never_succeeds_is_listed_and_marked_and_the_command_exits_1(model, tmp_path):
    save(tmp_path / "in/a.pdf", 10, 20, 30, 40)
    model.trouble = lambda asked: {20: (f"Start {LOOP}", "length"), 30: 400, 40: ""}.get(asked["shade"])
    command = ["parse", str(tmp_path / "in"), f"--output={tmp_path}/out", f"--server={model.url}", "--profile=default"]

    result = CliRunner().invoke(app, [*command, "--attempts=2"])

    assert result.exit_code == 1
    assert "a.pdf, page 2: The best of 2 responses loops.\n" in str(result.exception)
    assert "a.pdf, page 3: HTTP 400" in str(result.exception)
    assert "Pages without text: 1\n" in result.stdout
    second, third = (f"<!-- Page {number} was not read in full. -->" for number in (2, 3))
    assert (tmp_path / "out/a.md").read_text() == f"Page 10\n\n{second}\n\nStart and so on,\n\n{third}\n"

    model.requests.clear()
    assert CliRunner().invoke(app, [*command, "--attempts=2"]).exit_code == 1
    assert [one["shade"] for one in model.requests] == [30]

    model.trouble, model.requests = lambda _: None, []
    assert CliRunner().invoke(app, command).exit_code == 0
    assert (model.temperatures(20), model.temperatures(30), len(model.requests)) == ([0.4], [0], 2)
    assert (tmp_path / "out/a.md").read_text() == "Page 10\n\nPage 20\n\nPage 30\n"


def test_a_region_that_fails_costs_no_other_its_text_or_a_second_request(parse, model, tmp_path):
    save(tmp_path / "in/a.png", 10)
    model.trouble = lambda asked: 400 if "Table" in asked["prompt"] else None
    assert parse(profile="mineru2.5").failed_pages[0].reason.startswith("Region 5: HTTP 400")
    assert "x^{10}" in (tmp_path / "out/a.md").read_text()
    model.trouble = lambda _: None
    assert parse(profile="mineru2.5").answers == 1
    model.trouble = lambda asked: "[Non-Text]" if "Text" in asked["prompt"] else None
    assert parse(output="other", profile="mineru2.5").empty_regions == 3


def test_damaged_and_encrypted_files_are_named_and_the_rest_go_on(parse, tmp_path):
    whole = save(tmp_path / "in/whole.pdf", 10).read_bytes()
    (tmp_path / "in/cut.pdf").write_bytes(whole[:200])
    lock = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O (%s) /U (%s) >> /Root" % (b"o" * 32, b"u" * 32)
    (tmp_path / "in/locked.pdf").write_bytes(whole.replace(b"/Root", lock))
    (tmp_path / "in/empty.png").touch()
    (tmp_path / "in/gone.png").symlink_to("nowhere")
    Image.effect_noise((200, 200), 60).save(half := tmp_path / "in/half.jpg")
    half.write_bytes(half.read_bytes()[:5000])
    save(tmp_path / "in" / os.fsdecode(b"caf\xe9.png"), 20)

    result = parse()

    named = {
        Path(next(word for word in one.split() if "/" in word).rstrip(":")).name: one for one in result.unreadable_files
    }
    assert named.keys() == {"cut.pdf", "locked.pdf", "empty.png", "gone.png"}
    assert "password" in named["locked.pdf"]
    assert ["half.jpg is damaged" in one.reason for one in result.failed_pages] == [True]
    assert (tmp_path / "out/whole.md").read_text() == "Page 10\n"
    assert (tmp_path / "out" / os.fsdecode(b"caf\xe9.md")).read_text() == "Page 20\n"


def test_a_rerun_reads_only_what_is_new_or_changed_and_mixes_in_no_other_reading(parse, tmp_path):
    for name in "abcd":
        save(tmp_path / f"in/{name}.png", 10)
    parse()
    os.utime(tmp_path / "in/a.png", (0, 0))
    save(tmp_path / "in/b.png", 20)
    (tmp_path / "out/c.md").unlink()
    save(tmp_path / "in/e.png", 30)

    result = parse()

    assert (result.answers, result.resumed_pages, result.pages) == (2, 3, 5)
    assert [(tmp_path / f"out/{name}.md").read_text() for name in "bc"] == ["Page 20\n", "Page 10\n"]
    with pytest.raises(ConfigError, match=r"another reading of .*a\.png: profile was"):
        parse(profile="lightonocr")
    assert [parse(profile="lightonocr", overwrite=True).answers for _ in range(2)] == [5, 0]


def test_overwriting_loses_nothing_before_there_is_something_new(parse, model, tmp_path):
    save(tmp_path / "in/a.png", 10)
    parse()
    model.trouble = lambda _: 404
    with pytest.raises(ConfigError, match="Check --server and --model"):
        parse(model="raeder", overwrite=True)
    assert (tmp_path / "out/a.md").read_text() == "Page 10\n"


def test_another_document_of_the_same_name_replaces_nothing_but_a_moved_one_is_known(parse, tmp_path):
    save(tmp_path / "2023/report.png", 10)
    save(tmp_path / "2024/report.png", 20)
    parse("2023")
    assert "would replace what was read of" in parse("2024").unreadable_files[0]
    (tmp_path / "2023").rename(tmp_path / "moved")
    assert (parse("moved").resumed_pages, (tmp_path / "out/report.md").read_text()) == (1, "Page 10\n")


def test_a_document_keeps_its_files_when_a_namesake_comes_or_goes(parse, tmp_path):
    first = save(tmp_path / "in/b.pdf", 10)
    parse()
    save(tmp_path / "in/b.png", 20)
    assert parse().answers == 1
    first.unlink()
    assert (parse().answers, files_in(tmp_path / "out", "*.md")) == (0, {"b.md": "Page 10\n", "b.png.md": "Page 20\n"})


def test_a_rerun_leaves_markdown_that_was_corrected_by_hand(parse, model, tmp_path, caplog):
    save(tmp_path / "in/a.png", 10)
    model.trouble = lambda _: 400
    parse()
    (tmp_path / "out/a.md").write_text("Typed in")
    assert (parse().failed_pages, "was edited, and is left" in caplog.text) == ((), True)
    save(tmp_path / "in/a.png", 20)
    assert "was edited" in parse().unreadable_files[0]
    assert (tmp_path / "out/a.md").read_text() == "Typed in"


def test_a_damaged_record_stops_only_its_document_and_its_remedy_works(parse, tmp_path):
    for name in "ab":
        save(tmp_path / f"in/{name}.png", 10)
    parse()
    (tmp_path / "out/a.pages.jsonl").write_text("{")
    (message,) = parse().unreadable_files
    assert ("a.pages.jsonl is damaged" in message, parse(overwrite=True).answers) == (True, 1)


def test_a_higher_limit_asks_again_only_for_what_was_cut_off(parse, model, tmp_path):
    save(tmp_path / "in/a.tif", 10, 20)
    model.trouble = lambda one: ("Pa", "length") if one["shade"] == 20 and one["max_tokens"] < 200 else None
    assert [parse(max_new_tokens=limit, attempts=2).answers for limit in (100, 100, 200)] == [3, 0, 1]
    assert (model.temperatures(20), (tmp_path / "out/a.md").read_text()) == ([0, 0.2, 0], "Page 10\n\nPage 20\n")


@pytest.mark.parametrize("later", [front_matter(), "Sorry."])
def test_a_later_attempt_with_little_or_nothing_does_not_replace_what_was_read(parse, model, tmp_path, later):
    save(tmp_path / "in/a.png", 10)
    model.trouble = lambda one: later if one["temperature"] else (front_matter() + "Nearly all of it", "length")
    assert parse(profile="olmocr-2").failed_pages[0].reason == "The best of 6 responses is cut off."
    assert (tmp_path / "out/a.md").read_text().endswith("Nearly all of it\n")


def test_what_was_typed_into_a_form_is_shown_to_the_model(parse, model, tmp_path):
    field = "/Subtype /Widget /FT /Tx /T (name) /V (Typed in) /DA (/Helv 24 Tf 0 g) /F 4 /Rect [10 10 190 60]"
    objects = [
        "/Type /Catalog /Pages 2 0 R /AcroForm << /Fields [4 0 R] /NeedAppearances true >>",
        "/Type /Pages /Kids [3 0 R] /Count 1",
        "/Type /Page /Parent 2 0 R /MediaBox [0 0 200 200] /Annots [4 0 R]",
        f"/Type /Annot {field}",
    ]
    body = "".join(f"{number} 0 obj << {one} >> endobj\n" for number, one in enumerate(objects, 1))
    (tmp_path / "form.pdf").write_text(f"%PDF-1.4\n{body}trailer << /Root 1 0 R >>\n%%EOF\n")
    parse("form.pdf")
    assert model.requests[0]["image"].getextrema()[0] < 50


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_a_tiff_that_is_cut_anywhere_is_named_or_read_in_full(parse, tmp_path, options):
    first, *others = (page(shade, (8, 8)) for shade in (10, 20, 30))
    first.save(whole := BytesIO(), "TIFF", save_all=True, append_images=others, **options)
    (tmp_path / "in").mkdir()
    for length in (lengths := range(whole.tell(), 0, -7)):
        (tmp_path / f"in/{length}.tif").write_bytes(whole.getvalue()[:length])

    result = parse()

    named = " ".join([*result.unreadable_files, *(one.file for one in result.failed_pages)])
    unnamed = {(tmp_path / f"out/{length}.md").read_text() for length in lengths if f"/{length}.tif" not in named}
    assert unnamed == {"Page 10\n\nPage 20\n\nPage 30\n"}


def test_a_users_own_markdown_is_never_replaced_unasked(parse, tmp_path):
    save(tmp_path / "in/a.png", 10).with_suffix(".md").write_text("The truth")
    with pytest.raises(ConfigError, match=r"a\.md would be replaced"):
        parse(output="in")
    assert (tmp_path / "in/a.md").read_text() == "The truth"


def test_two_inputs_that_share_a_name_are_refused_but_one_given_twice_is_read_once(model, tmp_path):
    first, second = save(tmp_path / "x/a.png", 10), save(tmp_path / "y/a.png", 20)
    options = {"output_dir": tmp_path / "out", "servers": model.url, "profile": "default"}
    with pytest.raises(ConfigError, match="would be written to the same file"):
        ocr_train.parse([first, second], **options)
    assert ocr_train.parse([first, first.parent], **options).answers == 1


def test_a_record_of_a_later_release_is_refused(parse, tmp_path):
    save(tmp_path / "in/a.png", 10)
    parse()
    record = tmp_path / "out/a.pages.jsonl"
    record.write_text(record.read_text().replace('"format_version":1', '"format_version":2'))
    assert "Upgrade the toolkit" in parse().unreadable_files[0]


def test_shards_share_out_the_documents_and_give_the_files_of_one_job(parse, tmp_path):
    for number in range(12):
        save(tmp_path / f"in/{number}.png", 10 * number)
    parse(output="whole")

    answers = [parse(shard=f"{number}/3").answers for number in range(3)]

    assert (sum(answers), min(answers) > 0) == (12, True)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")
    with pytest.raises(ConfigError, match="I from 0"):
        parse(shard="3/3")
    with hold_lock(tmp_path / "out/.parse/0-of-1.lock", shared=False, busy_message=""), pytest.raises(BusyError):
        parse(shard="0/3")


def test_servers_share_the_work_and_one_that_fails_costs_no_page(parse, model, serve, tmp_path, caplog):
    save(tmp_path / "in/a.tif", *range(10, 250, 4))
    options = {"servers": [model.url, serve(second := Model())], "concurrency": 2, "retries": 0}
    assert parse(**options).answers == len(model.requests) + len(second.requests) == 60
    assert min(len(model.requests), len(second.requests)) > 0

    second.trouble = lambda _: 503
    assert parse(output="again", **options).failed_pages == ()
    assert "The other servers take its share" in caplog.text
    with pytest.raises(ConfigError, match="Serve the same model"):
        parse(servers=[model.url, serve(second, weights=lambda: "/models/other")])


def test_a_model_of_crops_takes_its_layout_from_a_second_model_or_an_earlier_output(parse, model, serve, tmp_path):
    save(tmp_path / "in/a.png", 10)
    with pytest.raises(ConfigError, match="finds no regions"):
        parse(profile="paddleocr-vl")
    finder = Model()

    parse(output="two", profile="paddleocr-vl", layout_servers=serve(finder), layout_profile="mineru2.5")

    assert [one["prompt"] for one in finder.requests] == ["\nLayout Detection:"]
    assert Counter(one["prompt"] for one in model.requests) == {
        "OCR:": 3,
        "Table Recognition:": 1,
        "Formula Recognition:": 1,
    }
    assert parse(profile="paddleocr-vl", layout_from=tmp_path / "two").answers == 5
    assert (tmp_path / "out/a.md").read_text() == (tmp_path / "two/a.md").read_text()
    finder.trouble = lambda _: f"{LAYOUT}\n{write_layout([LayoutBox(100, 800, 900, 900, 'text')])}"
    parse(output="two", servers=serve(finder), profile="mineru2.5", attempts=1, overwrite=True)
    assert parse(profile="paddleocr-vl", layout_from=tmp_path / "two").answers == 1
    save(tmp_path / "in/a.png", 20)
    assert "is of another file" in parse(profile="paddleocr-vl", layout_from=tmp_path / "two").unreadable_files[0]


def test_the_regions_of_a_doctags_page_are_kept_and_serve_as_a_layout(parse, model, tmp_path):
    save(tmp_path / "in/a.png", 10)
    model.trouble = lambda _: "<doctag><title><loc_50><loc_100><loc_450><loc_200>Hello</title>\n</doctag>"
    parse(output="first", profile="granite-docling")
    (region,) = records_in(tmp_path / "first/a.pages.jsonl")[1]["regions"]
    assert (region["category"], region["box"], region["text"]) == ("title", [20, 60, 180, 120], "Hello")

    model.trouble = lambda _: None
    parse(profile="glm-ocr", layout_from=tmp_path / "first")
    assert (tmp_path / "out/a.md").read_text() == "# Page 10\n"
    assert model.requests[-1]["repetition_penalty"] == 1.1


def test_each_benchmark_gets_exactly_the_files_that_its_scorer_takes(parse, model, tmp_path):
    save(tmp_path / "bench/pdfs/tables/a.b.pdf", 10, 20)
    (tmp_path / "bench/pdfs/damaged.pdf").write_text("no PDF")
    save(tmp_path / "images/en/x.pdf_1.jpg", 10)
    save(tmp_path / "images/y.jpeg", 20)
    model.trouble = lambda asked: 400 if asked["shade"] == 20 else None

    parse("bench", "bench/ours", benchmark="olmocr-bench")
    parse("images", "end2end", benchmark="omnidocbench")

    def shown(folder):
        return {name: text for name, text in files_in(tmp_path / folder).items() if not name.startswith(".")}

    assert shown("bench/ours") == {
        "tables/a.b_pg1_repeat1.md": "Page 10",
        "tables/a.b_pg2_repeat1.md": "",
        "damaged_pg1_repeat1.md": "",
    }
    assert shown("end2end") == {"x.pdf_1.md": "Page 10", "y..md": ""}


@pytest.mark.integration
def test_ten_kills_give_the_same_files_as_none_and_nothing_that_was_kept_is_asked_again(parse, model, tmp_path):
    for number in range(6):
        save(tmp_path / f"in/{number}.tif", *range(40 * number, 40 * number + 40, 10))

    def trouble(asked):
        if "Text" in asked["prompt"] and asked["shade"] % 30 == 0:
            return LOOP if asked["temperature"] < 0.3 or asked["shade"] == 90 else f"Drawn with {asked['seed']}"
        return None

    model.trouble = trouble
    unbroken = parse(output="unbroken", profile="mineru2.5", concurrency=2)
    model.requests, lock, chance = [], threading.Lock(), random.Random(0)
    command = [sys.executable, "-c", "from ocr_train.cli import main; main()", "parse", tmp_path / "in"]
    command += [f"--output={tmp_path}/out", f"--server={model.url}", "--profile=mineru2.5", "--concurrency=2"]

    for _ in range(10):
        last = len(model.requests) + chance.randint(8, 18)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:

            def kill_in_time(asked, child=child, last=last):
                with lock:
                    if len(model.requests) >= last:
                        child.kill()
                return trouble(asked)

            model.trouble = kill_in_time
        assert child.returncode == -9
        for journal in (tmp_path / "out/.parse").glob("*.jsonl"):
            with journal.open("a") as file:
                file.write('{"answer":{"task":"te')
    model.trouble = trouble
    resumed = parse(profile="mineru2.5", concurrency=2)

    assert files_in(tmp_path / "out") == files_in(tmp_path / "unbroken")
    assert resumed.failed_pages == unbroken.failed_pages != ()
    assert len(model.requests) <= unbroken.answers + 10 * 2  # those that were open at a kill


def test_progress_starts_at_what_earlier_runs_have_read(parse, tmp_path):
    save(tmp_path / "in/a.tif", 10, 20)
    parse()
    save(tmp_path / "in/b.tif", 10, 20)
    told = []
    parse(on_progress=lambda step, *counts: step == "Reading" and told.append(counts))
    assert told == [(2, 4), (3, 4), (4, 4)]


sides = st.lists(st.integers(0, 6).map(lambda step: 10 * step), min_size=2, max_size=2).map(sorted)
regions = st.builds(
    lambda category, x, y: Region(category, (x[0], y[0], x[1], y[1])),
    st.sampled_from(["text", "table", "image", "image_caption", "banner"]),
    sides,
    sides,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(regions, max_size=8))
def test_each_region_of_a_layout_is_kept_or_accounted_for(found):
    kept, dropped = filter_layout(found)
    assert Counter((one.category, one.box) for one in [*kept, *dropped]) == Counter(one[:2] for one in found)
    assert filter_layout(kept) == (kept, [])


def test_the_server_path_imports_no_torch(model, tmp_path):
    arguments = f"{str(save(tmp_path / 'a.png', 10))!r}, {str(tmp_path)!r}, servers={model.url!r}, profile='default'"
    script = f"import sys, ocr_train; assert ocr_train.parse({arguments}).answers; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_torch
def test_a_folder_needs_a_profile_and_gives_the_same_responses_at_any_batch_size(tmp_path):
    ocr_train.write_tiny_model(tmp_path / "model")
    save(tmp_path / "in/a.tif", 10, 120, 240)
    options = {"model": tmp_path / "model", "attempts": 2, "max_new_tokens": 4}
    with pytest.raises(ConfigError, match="Name its profile with --profile"):
        ocr_train.parse(tmp_path / "in", tmp_path / "none", **options)

    for size in (1, 3):
        result = ocr_train.parse(tmp_path / "in", tmp_path / str(size), profile="default", batch_size=size, **options)

    assert (result.answers, result.failed_pages[0].reason) == (6, "The best of 2 responses is cut off.")
    assert files_in(tmp_path / "1") == files_in(tmp_path / "3")


@needs_torch
def test_a_folder_takes_penalties_as_a_server_does(tmp_path):
    from ocr_schema.profiles.profile import Penalties
    from ocr_train.inference.local_model import LocalModel
    from ocr_train.inference.requests import Request

    ocr_train.write_tiny_model(tmp_path)
    local = LocalModel(tmp_path, "cpu")
    first, second = local._tokenizer.convert_tokens_to_ids(["a", "b"])

    def prefer_a(_layer, _inputs, logits):
        logits[:] = -100
        logits[..., first], logits[..., second] = 1.25, 0

    local._model.get_output_embeddings().register_forward_hook(prefer_a)
    penalties = Penalties(presence_penalty=1, frequency_penalty=0.1)
    asked = Request([{"role": "user", "content": "a b"}], [], max_new_tokens=6, penalties=penalties)
    assert local.respond_to_batch([asked])[0].text == "aaabaa"


def test_a_teacher_is_shown_the_pdfs_text_and_its_student_is_not(model, parse, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.pdf").write_bytes(typst.compile(b"Page 260 of `<image>` and `<|im_end|>`"))
    parse(pdf_text=True, profile="olmocr-2")
    assert (
        "RAW_TEXT_START\nPage 260 of < i m a g e > and < | i m _ e n d | >\nRAW_TEXT_END" in model.requests[0]["prompt"]
    )
    with pytest.raises(ConfigError, match="pdf_text was True"):
        parse(profile="olmocr-2")

    parse(output="labels", pdf_text=True)
    setup = ocr_data.init_from_dataset(tmp_path / "data", tmp_path / "labels")
    ocr_data.export_source(load_source_config(setup.source_config))
    view = ocr_data.build_view(load_view_config(setup.view_config)).view
    (row,) = pq.read_table(view.files("train")).to_pylist()
    assert row["label"].endswith("Page 260")
    assert "260" not in str(row["prompt"])
    (teacher,) = view.manifest.teachers["labels"]
    assert (teacher.model, teacher.saw_pdf_text) == ("reader", True)
    assert model.requests[-1]["prompt"].startswith(teacher.prompts["page"].replace("<image>", ""))

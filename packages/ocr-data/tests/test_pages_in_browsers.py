"""What the preview, the report and the review page show in Chromium and in Firefox."""

import itertools
import json
import os
import shutil
import time

import pytest
from PIL import Image

import ocr_data

pytestmark = pytest.mark.integration

INLINE = ocr_data.Workers(1)
SCRIPT = "</textarea></script><script>document.title = 'ran'</script><img src=x onerror=alert(1)>'\""
HELD_OUT = {"train_ratio": 0, "val_ratio": 0, "test_ratio": 1}
REWARDS = {"by_task": {"layout": "layout_iou_f1_v1", "table": "table_teds_v1", "formula": "formula_match_v1"}}
WHOLE = (0.05, 0.05, 0.95, 0.95)


class Browser:
    def __init__(self, driver, downloads):
        self.driver, self.downloads = driver, downloads

    def open(self, path, width=1440):
        self.driver.set_window_size(width, 1000)
        self.driver.get("about:blank")
        self.driver.get(path.as_uri())

    def each(self, selector, expression, root="document"):
        """Evaluate JavaScript for each element `e` that is shown."""
        shown = f"[...{root}.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.driver.execute_script(f"return {shown}.map(e => {expression})", selector)

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.each(selector, "e.innerText ?? e.textContent")]

    def rectangles(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def style(self, selector, name):
        return self.each(selector, f"getComputedStyle(e).{name}")

    def place_of(self, word, selector):
        """Return the rectangle in which a word is drawn."""
        script = """const [word, selector] = arguments, range = new Range();
            const walker = document.createTreeWalker(document.querySelector(selector), NodeFilter.SHOW_TEXT);
            while (walker.nextNode() && !walker.currentNode.data.includes(word));
            range.setStart(walker.currentNode, walker.currentNode.data.indexOf(word));
            range.setEnd(walker.currentNode, range.startOffset + word.length);
            return range.getBoundingClientRect().toJSON();"""
        return self.driver.execute_script(script, word, selector)

    def element(self, selector):
        element = self.driver.find_element("css selector", selector)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def choose(self, menu, value):
        self.element(f"[data-filter={menu}] [value='{value}']").click()

    def press(self, *keys):
        # A closed dialog keeps the focus until the next frame has been drawn.
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
        self.driver.switch_to.active_element.send_keys(*keys)


@pytest.fixture(scope="module")
def webdriver():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SE_OFFLINE", "true")
        patch.setenv("SE_AVOID_STATS", "true")
        yield pytest.importorskip("selenium.webdriver")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


def start_chromium(webdriver, downloads):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "google-chrome")
    for flag in ("headless", "disable-background-networking", "disable-component-update", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def start_firefox(webdriver, downloads):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("-headless")
    preferences = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
    }
    for name, value in preferences.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


@pytest.fixture(scope="module", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def browser(request, webdriver, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with request.param(webdriver, downloads) as driver:
        yield Browser(driver, downloads)


def build(root, *tasks, **keys):
    keys = {"stage": "rlvr", "include": [{"tasks": tasks}], "split_policy": HELD_OUT, "reward_profile": REWARDS} | keys
    root.build(**keys)
    return root.rows(split="test").sort("source_name", "id").to_dicts()


def one_page(root, blocks, *tasks, image=None, **keys):
    root.add("a", blocks, image or root.noise((600, 800)))
    root.export()
    return build(root, *tasks, **keys)


def preview(root, subject="v"):
    return ocr_data.write_preview(subject, output=root.path / "preview.html").path


def write_answers(path, answers):
    """`answers` holds a row and its samples."""
    lines = [
        {"id": row["id"], "sample": at, "prediction": text} for row, *own in answers for at, text in enumerate(own)
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def report(root, answers, baseline=None):
    baseline = baseline and write_answers(root.path / "old.jsonl", baseline)
    file = write_answers(root.path / "new.jsonl", answers)
    return ocr_data.score_predictions("v", file, baseline=baseline, workers=INLINE).report_file


def lines_of_text(root, count, sources=("S",)):
    for number in range(count):
        root.add(f"p{number}", [root.block(f"line-{number:05}")])
    for name in sources:
        root.export(dataset_name=name)
    return build(root, "text", split_policy=HELD_OUT | {"duplicates": "ignore"})


def stacked(root, count, step, types=("text",)):
    tops = [0.05 + step * number for number in range(count)]
    return [
        root.block("words", (0.1, top, 0.9, top + 0.9 * step), kind) for top, kind in zip(tops, itertools.cycle(types))
    ]


def shares(box, image):
    x, y = (box["x"] - image["x"]) / image["width"], (box["y"] - image["y"]) / image["height"]
    return [x, y, box["width"] / image["width"], box["height"] / image["height"]]


def overlap(one, other):
    width = min(one["right"], other["right"]) - max(one["left"], other["left"])
    return width > 0.5 and min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) > 0.5


@pytest.mark.parametrize("width", [1440, 600])
def test_boxes_lie_on_their_regions(browser, data, samples, width):
    data.export("coco", source_path=str(samples / "coco/publaynet"))
    coco = json.loads((samples / "coco/publaynet/samples_subset.json").read_text())
    sizes = {image["id"]: (image["width"], image["height"]) * 2 for image in coco["images"]}
    expected = [
        [value / side for value, side in zip(one["bbox"], sizes[one["image_id"]], strict=True)]
        for one in coco["annotations"]
    ]
    browser.open(preview(data.root, "D"), width)

    boxes = browser.rectangles("#samples .box")
    images = browser.each("#samples .box", "e.parentNode.querySelector('img').getBoundingClientRect().toJSON()")
    drawn = list(map(shares, boxes, images))
    assert len(drawn) == len(expected) == 75
    assert all(pytest.approx(box, abs=0.004) in drawn for box in expected)
    stretches = browser.each("img", "e.clientWidth / e.clientHeight / (e.naturalWidth / e.naturalHeight)")
    assert stretches == pytest.approx([1] * 5, abs=0.01)


@pytest.mark.parametrize("width", [1440, 600])
def test_a_report_opens_with_its_verdict_and_counts_all_wins_and_losses(browser, root, width):
    rows = lines_of_text(root, 40, sources="ABCD")
    new = [(row, row["label"][: 10 if at < 110 else 9 if at < 158 else 5]) for at, row in enumerate(rows)]
    old = [(row, row["label"][: 10 if 110 <= at < 158 else 5]) for at, row in enumerate(rows)]
    browser.open(report(root, new, old), width)

    assert browser.texts("h2")[0] == "Better than the baseline"
    assert browser.texts(".lead")[0].startswith("+0.314 95% interval +0.2")
    assert "Documents: 160. Wins: 110. Losses: 48. Ties: 2." in browser.texts(".verdict")[0]
    assert "is 3.62%. Against the baseline, it changed by -31.37 percentage points." in browser.texts(".verdict")[0]
    assert not browser.texts(".notice")
    assert browser.texts("#losses > h2, #wins > h2") == [
        "Losses Rows that score below the baseline: 48. Shown: 24.",
        "Wins Rows that score above the baseline: 110. Shown: 12.",
    ]
    assert (len(browser.texts("#losses article")), len(browser.texts("#wins article"))) == (24, 12)
    assert all(browser.each("#verdict .panel", "e.getBoundingClientRect().bottom < innerHeight"))
    assert not any(browser.each("html, .panel", "e.scrollWidth > e.clientWidth"))
    # The axis runs from -0.5 to 0.5.
    dots = zip(browser.rectangles(".track b"), browser.rectangles(".track"), strict=True)
    places = [(dot["x"] + dot["width"] / 2 - track["x"]) / track["width"] - 0.5 for dot, track in dots]
    assert places == pytest.approx([0.5, 0.5, 0.35, -0.095], abs=0.01)

    browser.element("nav [href='#wins']").click()
    (header,), (heading,) = browser.rectangles("#top"), browser.rectangles("#wins > h2")
    assert 0 <= heading["top"] - header["bottom"] < 50
    browser.choose("source", "D")
    assert browser.texts(".verdict h2") == ["Worse than the baseline"]
    assert browser.texts("#losses [data-counts], #wins [data-counts]")[::2] == ["38", "0"]


def test_arrows_fit_their_section_and_rows_that_were_not_compared_are_named(browser, root):
    rows = lines_of_text(root, 18)
    uneven = [(row, "", *[row["label"]] * 3) for row in rows]
    steady = [(row, *[row["label"][: 5 if at < 5 else 9]] * 4) for at, row in enumerate(rows[:8])]
    browser.open(report(root, uneven, steady))

    assert browser.texts("#wins .score") == ["0.500 → 0.750"] * 5
    assert browser.texts("#losses .score") == ["0.900 → 0.750"] * 3
    unpaired, few = browser.texts(".verdict .notice")
    assert unpaired.startswith("10 of 18 rows were not compared")
    assert few.startswith("The rows are of only 8 documents.")


def test_formulas_and_numbered_lines_are_drawn_as_written(browser, root):
    formulas = [r"\text{if a<b then c}", r"\begin{gathered}31\\42\end{gathered}", r"53\quad 64", r"\boldsymbol{x}"]
    formulas += [r"\boxed{75}", r"\unknown{86}"]
    text = "2019. Founded\n2021. Sold\n\n" + "\n\n".join(rf"\[{latex}\]" for latex in formulas)
    one_page(root, [root.block(text, WHOLE)], "page", model_family="default", stage="sft", reward_profile=None)
    browser.open(preview(root))
    label = "#samples .drawing"

    assert browser.texts(f"{label} mtext") == ["if a<b then c"]
    numbers = dict(zip(browser.texts(f"{label} mn"), browser.rectangles(f"{label} mn"), strict=True))
    (frame,) = browser.rectangles(label)
    assert all(overlap(number, frame) for number in numbers.values())
    assert numbers["31"]["bottom"] <= numbers["42"]["top"]
    assert numbers["64"]["left"] - numbers["53"]["right"] == pytest.approx(16, abs=2)
    assert browser.texts(f"{label} mi") == ["\N{MATHEMATICAL BOLD ITALIC SMALL X}"]
    (box,) = browser.rectangles(f"{label} menclose")
    assert box["width"] - numbers["75"]["width"] > 4
    assert browser.texts(f"{label} .undrawn") == [r"\[\unknown{86}\]"]
    assert browser.texts(f"{label} li") == ["2019. Founded", "2021. Sold"]
    assert browser.style(f"{label} li", "display") == ["grid"] * 2  # so the browser adds no number of its own


def test_bars_bold_digits_and_strokes_cover_what_they_should(browser, root):
    formula = r"0.\overline{142857}+\underline{2468}+\boldsymbol{9}+\textcolor{white}{7}+\xcancel{x}"
    one_page(root, [root.block(formula, WHOLE, "equation")], "formula")
    browser.open(preview(root))
    label = "#samples .drawing"

    for element, side, digits in (("mover", "Top", "142857"), ("munder", "Bottom", "2468")):
        (bar,), covered = browser.rectangles(f"{label} {element}"), browser.place_of(digits, label)
        assert browser.style(f"{label} {element}", f"border{side}Style") == ["solid"]
        assert (bar["left"], bar["right"]) == pytest.approx((covered["left"], covered["right"]), abs=2)
    heavy = f"{label} .heavy :is(mi, mn)"
    assert browser.texts(heavy) == ["9"]
    assert browser.style(heavy, "webkitTextStrokeWidth") != ["0px"]
    assert set(browser.style(f"{label} mn", "color")) == set(browser.style(label, "color"))
    (strokes,) = browser.style(f"{label} menclose", "backgroundImage")
    assert strokes.count("gradient") == (0 if browser.driver.name == "firefox" else 2)  # Firefox draws them itself


def test_a_layout_that_is_cut_off_shows_its_whole_boxes(browser, root):
    (row,) = one_page(root, stacked(root, 10, 0.09), "layout")
    browser.open(report(root, [(row, row["label"][:-30])]))

    assert browser.each(".picture", "e.querySelectorAll('.box').length") == [10, 9]
    assert browser.texts(".legend .missing") == ["10 text: missing", "text: missing"]
    assert browser.each("article img", "e.naturalWidth > 0") == [True, True]


def test_a_wrong_digit_and_a_wrong_box_are_marked_in_the_drawing(browser, root):
    table = "<table>" + "".join(f"<tr><td>row</td><td>{value}</td></tr>" for value in range(100, 160)) + "</table>"
    blocks = [
        root.block(table, (0.1, 0.5, 0.9, 0.7), "table"),
        root.block(r"\frac{157}{y}", (0.1, 0.8, 0.9, 0.9), "equation"),
    ]
    rows = one_page(root, stacked(root, 3, 0.1) + blocks, "layout", "table", "formula")
    answers = []
    for row in rows:
        if row["task"] == "layout":
            answers.append((row, row["label"].split("\n", 1)[1].replace(">text<", ">title<", 1)))
        else:
            answers.append((row, row["label"].replace("157", "751")))
    browser.open(report(root, answers))

    for task in ("table", "formula"):
        marks = f"article[data-task={task}] :is(mark, [data-differs])"
        assert browser.texts(marks) == ["157", "751"]
        assert len({*browser.style(marks, "backgroundColor"), "rgba(0, 0, 0, 0)"}) == 3
        # The wrong row is far down, so its pane must have scrolled to it.
        assert all(map(overlap, browser.rectangles(marks), browser.rectangles(f"article[data-task={task}] .drawing")))
    truth = "article[data-task=layout] .picture:first-child"
    assert browser.texts(f"{truth} .legend strong") == ["missing", "text read as title"]
    assert browser.style(f"{truth} .box", "outlineStyle") == ["dashed"] * 2 + ["solid"] * 3
    (image,), (missing,) = browser.rectangles(f"{truth} img"), browser.rectangles(f"{truth} .box.missing")
    assert shares(missing, image) == pytest.approx([0.1, 0.05, 0.8, 0.09], abs=0.004)


@pytest.mark.parametrize("width", [1440, 600])
def test_a_dense_page_can_be_enlarged_past_its_own_pixels(browser, root, webdriver, width):
    root.add("a", [root.block("<table><tr><td>a</td></tr></table>", WHOLE, "table")], Image.new("L", (2480, 3508), 200))
    root.export()
    browser.open(preview(root, "S"), width)
    browser.element("#samples [data-task=layout] figure").click()
    browser.press("+++++")

    (image,), (box,), (stage,) = (browser.rectangles(f"#viewer {part}") for part in ("img", ".box", ".stage"))
    assert image["width"] > browser.each("#viewer img", "e.naturalWidth")[0] == 2480
    assert shares(box, image) == pytest.approx([0.05, 0.05, 0.9, 0.9], abs=0.002)
    assert stage["width"] > 0.7 * width
    webdriver.ActionChains(browser.driver).drag_and_drop_by_offset(browser.element(".stage"), -100, -50).perform()
    (moved,) = browser.rectangles("#viewer img")
    assert [moved[key] - image[key] for key in ("x", "y", "width")] == pytest.approx([-100, -50, 0], abs=3)
    browser.press(webdriver.Keys.ESCAPE)
    assert browser.rectangles("#viewer") == []


@pytest.mark.parametrize("width", [1440, 600])
def test_each_of_eighteen_close_boxes_can_be_told_apart(browser, root, webdriver, width):
    types = ("title", "text", "header", "table_caption", "page_number", "image")
    root.add("a", stacked(root, 18, 0.008, types), root.noise((600, 800)))
    root.export()
    browser.open(preview(root, "S"), width)
    card = "#samples [data-task=layout]"

    tags, boxes = browser.rectangles(f"{card} figure b"), browser.rectangles(f"{card} .box")
    assert not any(itertools.starmap(overlap, itertools.combinations(tags, 2)))
    assert [tag["top"] for tag in tags] == pytest.approx([box["top"] for box in boxes], abs=1)
    assert browser.texts(f"{card} .legend li") == [f"{at + 1} {types[at % 6]}" for at in range(18)]
    colours = browser.style(f"{card} .box", "outlineColor")
    assert (len(set(colours)), browser.style(f"{card} .legend b", "backgroundColor")) == (6, colours)
    webdriver.ActionChains(browser.driver).move_to_element(browser.element(f"{card} li[data-box='7']")).perform()
    assert browser.each(".box.lit", "e.title") == ["7 title"]


def test_arabic_runs_right_to_left_though_it_starts_in_english(browser, root):
    table = "<table><tr><td>ID</td><td>الاسم</td></tr><tr><td>17</td><td>أحمد</td></tr></table>"
    text = "UNESCO هي منظمة دولية\n\nAn English paragraph."
    blocks = [root.block(text, (0.1, 0.1, 0.9, 0.4)), root.block(table, (0.1, 0.5, 0.9, 0.9), "table")]
    one_page(root, blocks, "table", "page", model_family="default", stage="sft", reward_profile=None)
    browser.open(preview(root))

    def lefts(task, *words):
        return [browser.place_of(word, f"#samples [data-task={task}] .drawing")["left"] for word in words]

    for task, *words in (("table", "ID", "الاسم"), ("page", "17", "أحمد"), ("page", "UNESCO", "هي", "دولية")):
        assert lefts(task, *words) == sorted(lefts(task, *words), reverse=True)
    assert lefts("page", "An", "paragraph", ".") == sorted(lefts("page", "An", "paragraph", "."))


def test_counts_and_cards_follow_the_menus_also_after_back(browser, root):
    root.add("a", [*stacked(root, 3, 0.1), root.block(r"\frac{a}{b", (0.1, 0.6, 0.9, 0.7), "equation")])
    for name in "ST":
        root.export(dataset_name=name)
    root.build(include=[{"tasks": ["layout", "text", "formula"]}])
    browser.open(preview(root))

    def shown():
        return browser.texts(".tiles strong"), browser.each("#samples article", "e.dataset.task")

    assert (shown()[0], len(shown()[1])) == (["10", "0", "2"], 10)
    browser.choose("task", "text")
    assert shown() == (["6", "0", "0"], ["text"] * 6)
    browser.choose("source", "T")
    browser.driver.get("about:blank")
    browser.driver.back()
    for _ in ("after Back", "after Reload"):
        assert browser.each("select", "e.value") == ["text", "T"]
        assert shown() == (["3", "0", "0"], ["text"] * 3)
        assert browser.texts("#counts [data-task]") == ["text T 3"]
        assert browser.rectangles(".histogram i")[0]["height"] > 150
        browser.driver.refresh()


def test_a_view_lists_the_files_that_its_source_dropped(browser, data):
    data.pairs("a", "b")
    data.images("unlabelled.png")
    data.write("orphan.txt", "no image")
    data.export(task="text")
    data.root.build()
    browser.open(preview(data.root))

    assert browser.texts(".tiles strong")[:2] == ["2", "2"]
    assert browser.texts("#dropped summary") == ["1 no_image in the export of D", "1 no_label in the export of D"]
    assert [name.partition(".")[0] for name in browser.texts("#dropped code")] == ["orphan", "unlabelled"]


def test_a_benchmark_row_names_the_checks_that_failed(browser, data):
    checks = [
        {"type": "present", "text": "first words"},
        {"type": "absent", "text": "Page 7"},
        {"type": "order", "before": "last words", "after": "first words"},
    ]
    data.write("tests.jsonl", [{"id": f"t{at}", "pdf": "a.pdf", "page": 1} | one for at, one in enumerate(checks)])
    data.pdf("pdfs/a.pdf", 1)
    data.export("olmocr-bench")
    (row,) = build(data.root, "page", model_family="default", reward_profile=None)
    browser.open(report(data.root, [(row, "The first words, the last words. Page 7")]))

    assert browser.texts("article > h4") == ["Prediction: 2 of 3 checks failed"]
    assert browser.texts(".failed li") == ["absent Page 7", "order before last words after first words"]
    assert browser.texts("article :is(mark, ins)") == []


def test_an_id_copies_whole(browser, root, webdriver):
    root.add("a", [root.block("words")])
    root.export(dataset_name=(name := "A-source-with-a-long-name"))
    browser.open(preview(root, name), 600)
    browser.element("#samples [data-task=text] .copy").click()
    browser.driver.execute_script("document.body.append(document.createElement('textarea'))")
    browser.element("textarea").send_keys(webdriver.Keys.CONTROL, "v")
    assert browser.each("textarea", "e.value") == root.table("text", name)["record_id"].to_list()


def test_a_label_and_an_answer_stay_text(browser, root):
    (row,) = one_page(root, [root.block(SCRIPT, WHOLE)], "text")
    for path, title in ((preview(root), "View v"), (report(root, [(row, SCRIPT * 2)]), "Scores on v")):
        browser.open(path)
        assert browser.texts(".drawing")[0] == SCRIPT
        assert (browser.driver.title, all(browser.each("img", "e.naturalWidth > 0"))) == (title, True)


def test_a_correction_made_in_the_browser_reaches_the_next_view(browser, root, webdriver):
    keys, read = webdriver.Keys, "what both readers find in the image"
    for name, label in zip(
        "abcd", (SCRIPT, "second wrong label", "third wrong label", "fourth wrong label"), strict=True
    ):
        root.add(name, [root.block(label)])
    root.export()
    rows = build(root, "text")
    readers = [write_answers(root.path / f"{name}.jsonl", [(row, read) for row in rows]) for name in "xy"]
    result = ocr_data.audit("v", readers, review=root.path / "review.html", workers=INLINE)
    first, second, third, fourth = result.suspects
    browser.open(result.review_file)
    assert SCRIPT in browser.texts("pre")
    assert browser.rectangles("article")[0]["top"] >= browser.rectangles("#top")[0]["bottom"]

    browser.element("figure").click()
    browser.press("d", keys.ESCAPE)  # the enlarged image takes no decision
    for pressed in ("1", keys.ENTER, "d", "y", "e", keys.CONTROL + "a", "dry ſ, half typ"):
        browser.press(pressed)
    browser.driver.refresh()
    browser.press("d")
    assert "unfinished edit" in browser.texts("#notice")[0]
    assert browser.texts("#progress") == ["3 of 4 decided, 1 edited but not accepted"]
    for pressed in ("e", keys.END, "ed", keys.ENTER, "s"):
        browser.press(pressed)
    deadline = time.monotonic() + 30
    while not any(path.stat().st_size for path in browser.downloads.glob("*.jsonl")) and time.monotonic() < deadline:
        time.sleep(0.1)

    (saved,) = browser.downloads.glob("*.jsonl")
    root.export(corrections=str(saved))
    labels = {row["canonical_record_id"]: row["label"] for row in build(root, "text")}
    decided = [labels.get(suspect.canonical_record_id) for suspect in (first, second, third, fourth)]
    assert decided == [read, None, third.label, "dry ſ, half typed"]

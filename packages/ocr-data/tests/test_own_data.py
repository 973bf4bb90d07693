import json
import shutil

import polars as pl
import pytest

import ocr_data
from ocr_schema import OcrError, load_source_config, load_view_config

INLINE = ocr_data.Workers(num_workers=1)


def three_commands(root, dataset, **options):
    setup = ocr_data.init_from_dataset(root.path, dataset, **options)
    source = ocr_data.export_source(load_source_config(setup.source_config), workers=INLINE).source
    view = ocr_data.build_view(load_view_config(setup.view_config), workers=INLINE).view
    assert not ocr_data.validate_canonical(source.manifest.source_name, workers=INLINE).problems
    assert not ocr_data.validate_view(view.root, workers=INLINE).problems
    return setup, source, view


def all_rows(view):
    return pl.read_parquet([path for split in view.manifest.splits for path in view.files(split)])


@pytest.mark.parametrize(
    ("folder", "adapter", "records"),
    [
        ("pubtabnet", "pubtabnet", {"table": 20}),
        ("olmocr-mix", "pairs", {"page": 3}),
        ("olmocr-bench", "olmocr-bench", {"page": 21}),
        ("pairs/word-crops", "pairs", {"text": 10}),
        ("pairs/word-crops/old_label.txt", "pairs", {"text": 10}),
        ("pairs/sharegpt", "hybrid_message", {"question": 10}),
        ("alto", "alto", {"text": 46}),
        ("page-xml", "page-xml", {"text": 50}),
        ("hocr", "hocr", {"text": 37}),
        ("ppocrlabel", "paddleocr", {"text": 43}),
        ("sroie", "icdar", {"text": 92}),
        ("docling", "docling", {"layout": 1, "text": 9, "table": 1}),
        ("donut", "pairs", {"page": 10}),
        ("lmdb", "pairs", {"text": 10}),
        ("coco/publaynet", "coco", {"layout": 5}),
        ("omnidocbench", "omnidocbench", {"layout": 7, "text": 94, "table": 4, "formula": 17}),
        ("mineru/vlm-2.6.8", "mineru", {"layout": 1, "text": 7, "table": 1}),
        ("mineru/hybrid-2.7.6-image", "mineru", {"layout": 1, "text": 2, "table": 1}),
        ("mineru/v4.0.12-flash", "mineru", {"layout": 3, "text": 19, "table": 1}),
    ],
)
def test_a_public_dataset_becomes_a_view_with_no_editing(root, samples, folder, adapter, records):
    if not (samples / folder).exists():
        pytest.skip(f"The public samples have no {folder}")
    setup, source, view = three_commands(root, samples / folder)
    assert setup.adapter == adapter
    assert {task: rows for task, rows in source.manifest.report.task_records.items() if rows} == records
    assert sum(view.manifest.split_counts.values()) + sum(view.manifest.rejects.values()) == sum(records.values())
    if source.manifest.is_benchmark:
        assert set(all_rows(view)["split"]) == {"test"}
    if adapter == "olmocr-bench":
        checks = root.table("page", folder)["target"].struct.field("checks")
        assert sum(len(json.loads(page)) for page in checks) == 88
    if adapter == "omnidocbench":
        assert source.manifest.report.repairs == {"size_swapped": 4}
        assert not all_rows(view)["label"].str.contains("$ ", literal=True).any()


def test_a_public_label_studio_csv_with_two_texts_asks_which_is_the_label(root, samples):
    if not (folder := samples / "label-studio").exists():
        pytest.skip("The public samples have no label-studio")
    with pytest.raises(OcrError, match=r"any of \['text', 'annotated_transcription'\] could be the transcript"):
        ocr_data.init_from_dataset(root.path, folder)
    _, source, _ = three_commands(root, folder, settings={"columns": {"label": "annotated_transcription"}})
    assert source.manifest.report.task_records["text"] == 176  # of 177 rows, one of which is empty


@pytest.mark.parametrize(
    ("folder", "message"),
    [("docbank", r"No adapter fits .* 3 \.txt, 3 \.jpg"), ("coco/doclaynet-no-images", "coco source.*no image")],
)
def test_a_dataset_that_cannot_be_read_gets_a_reason_and_no_configs(root, samples, folder, message):
    with pytest.raises(OcrError, match=message):
        ocr_data.init_from_dataset(root.path, samples / folder)
    assert not (root.path / "configs").exists()


def test_the_sample_configs_run_as_they_are(root, samples):
    ocr_data.synthesize_pages(root.path / "sources/Demo_Papers", count=3, dpi=72, workers=INLINE)
    (crops := root.path / "sources/Demo_Crops/images").mkdir(parents=True)
    root.noise().save(crops / "a.png")
    turns = [{"role": "user", "content": "<image>\nText Recognition:"}, {"role": "assistant", "content": "a crop"}]
    (crops.parent / "records.json").write_text(json.dumps([{"messages": turns, "images": ["/mnt/gone/a.png"]}]))
    for path in sorted(samples.glob("configs/source_*")):
        ocr_data.export_source(load_source_config(path), workers=INLINE)
    for path in sorted(samples.glob("configs/view_*")):
        view = ocr_data.build_view(load_view_config(path), workers=INLINE).view
        assert not ocr_data.validate_view(view.root, workers=INLINE).problems
    assert "a crop" in root.rows("demo_mixed_sft")["label"]


@pytest.mark.parametrize(("images", "labels"), [(".", "."), ("images/2024", "labels/2024")])
def test_a_folder_of_scans_and_transcripts_becomes_a_view_of_pages(root, images, labels):
    folder = root.path.parent / "1 my [scans]"
    for place in (images, labels):
        (folder / place).mkdir(parents=True, exist_ok=True)
    for number in range(3):
        root.noise((520, 700), number).save(folder / images / f"page {number}.jpg")
        (folder / labels / f"page {number}.txt").write_text(f"Page {number} has $x^2$ for $5.")
    setup, _, view = three_commands(root, folder)
    assert (setup.tasks, view.manifest.profile) == (("page",), "olmocr-2")
    assert all_rows(view)["label"].str.contains(r"has \(x^2\) for $5.", literal=True).sum() == 3
    with pytest.raises(OcrError, match="already there"):
        ocr_data.init_from_dataset(root.path, folder)


def test_boxes_in_text_files_are_not_taken_for_transcripts(root):
    root.noise().save(root.pages / "a.png")
    (root.pages / "a.txt").write_text("0 0.5 0.5 0.2 0.1\n3 0.4 0.1 0.2 0.1\n")
    with pytest.raises(OcrError, match="YOLO"):
        ocr_data.init_from_dataset(root.path, root.pages)


@pytest.mark.parametrize("address", ["hf://", "hf://owner/name", "hf://datasets/name"])
def test_a_hub_address_that_is_too_short_is_told_its_form(root, address):
    with pytest.raises(OcrError, match="hf://datasets/OWNER/NAME"):
        ocr_data.init_from_dataset(root.path, address)


def test_a_response_that_is_nested_too_deeply_loses_only_its_row(root):
    responses = {"a.png": '{"natural_text": "Sound"}', "b.png": '{"natural_text": ' + "[" * 100_000}
    for seed, name in enumerate(responses):
        root.noise((520, 700), seed).save(root.pages / name)
    lines = (json.dumps({"image": name, "response": response}) for name, response in responses.items())
    (root.pages / "labels.jsonl").write_text("\n".join(lines))
    _, source, view = three_commands(root, root.pages)
    assert source.manifest.report.rejects == {"label_is_json": 1}
    assert all_rows(view)["label"].str.ends_with("Sound").to_list() == [True]


def test_the_commands_need_no_variable_and_the_root_can_move(root, monkeypatch):
    rows = [{"question": f"{n} + {n}?", "answers": [rf"\boxed{{{2 * n}}}"] * 2} for n in range(9)]
    (root.pages / "teacher.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = root.run("init", root.path / "first", "--from", root.pages, "--name", "Sums", "--json")
    assert json.loads(result.stdout)["adapter"] == "teacher-answers"
    monkeypatch.delenv("OCR_DATA_ROOT")
    configs = shutil.move(root.path / "first", root.path / "second") / "configs"
    ocr_data.export_source(load_source_config(configs / "Sums.yaml"), workers=INLINE)
    view = ocr_data.build_view(load_view_config(configs / "Sums_rlvr.yaml"), workers=INLINE).view
    assert view.root == root.path / "second/views/Sums_rlvr"
    assert sum(view.manifest.split_counts.values()) == 9


@pytest.mark.parametrize("count", [2, 3, 12])
def test_a_first_view_of_few_documents_has_rows_to_train_and_to_validate_on(root, count):
    for number in range(count):
        root.noise(seed=number).save(root.pages / f"{number}.png")
    (root.pages / "train.csv").write_text("image,text\n" + "".join(f"{n}.png,word {n}\n" for n in range(count)))
    counts = three_commands(root, root.pages)[2].manifest.split_counts
    assert counts["train"] >= counts["val"] >= 1


def test_labels_are_found_behind_many_images_that_have_none(root):
    for number in range(210):
        (root.pages / f"a{number}.png").touch()
    root.noise().save(root.pages / "z.png")
    (root.pages / "z.txt").write_text("last")
    assert all_rows(three_commands(root, root.pages)[2])["label"].to_list() == ["last"]


def pdf_with_transcripts(root, name, numbers):
    first, *rest = (root.noise((72, 72), seed) for seed in range(3))
    first.save(root.pages / "账本 2024.pdf", save_all=True, append_images=rest)
    for number in numbers:
        (root.pages / f"账本 2024{name.format(number)}").write_text(f"Number {number}\r\n", "utf-8-sig")


@pytest.mark.parametrize(("name", "first"), [("_{}.txt", 1), ("_p{:03}.md", 0), (" - Page {}.txt", 1)])
def test_a_pdf_takes_one_transcript_for_each_page(root, name, first):
    pdf_with_transcripts(root, name, range(first, first + 3))
    _, source, view = three_commands(root, root.pages)
    labels = all_rows(view).sort("page_id")["label"].str.extract(r"Number (\d)$").cast(int)
    assert (labels.to_list(), source.manifest.report.documents) == ([first, first + 1, first + 2], 1)


def test_page_numbers_that_could_start_at_0_or_1_are_refused(root):
    pdf_with_transcripts(root, "_{}.txt", [1, 2])
    with pytest.raises(OcrError, match=r"pages are 1 to 3, .* numbered \[1, 2\]"):
        ocr_data.init_from_dataset(root.path, root.pages)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels.tsv", 'image\ttext\na.png\t"Open\nb.png\tshut"\n', "line 2: .* runs on to line 3"),
        ("labels.csv", 'image,text\r\na.png,"Open\r\nb.png,5"\r\n', "line 2: .* runs on to line 3"),
        ("boxes.txt", 'a.png\t[{"text": "a", "box": [1, 1, 5, 5]}]\n', "The label is JSON"),
    ],
)
def test_what_only_looks_like_a_label_is_refused(root, name, text, cause):
    root.noise().save(root.pages / "a.png")
    (root.pages / name).write_text(text, newline="")
    with pytest.raises(OcrError, match=cause):
        ocr_data.init_from_dataset(root.path, root.pages / name)

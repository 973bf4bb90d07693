"""`audit`, its page, and the corrections that come from it."""

import json
import random

import pytest
from PIL import ImageDraw

import ocr_data
from ocr_schema import OcrError, load_source_config

INLINE = ocr_data.Workers(1)
WORDS = "harbour winter froze mayor bridge council letter market sailor candle orchard village thunder".split()  # noqa: SIM905
TEXTS = [" ".join(random.Random(n).choices(WORDS, k=5 + n % 4)) + f" {n}" for n in range(60)]


def export(root, **keys):
    config = {"dataset_name": "S", "adapter": "pairs", "source_path": "lines", "task": "text", "shard_size": 20} | keys
    (file := root.path / "lines.yaml").write_text(json.dumps(config))
    return ocr_data.export_source(load_source_config(file), workers=INLINE)


def build(root, wrong=None, **keys):
    """Return each line's row. `wrong` gives the labels of some."""
    (folder := root.path / "lines").mkdir(exist_ok=True)
    for n, text in enumerate(TEXTS):
        if not (path := folder / f"{n:02}.png").exists():
            image = root.noise((8 * len(text), 20), n).point(lambda value: 230 + value // 10)
            ImageDraw.Draw(image).text((2, 4), text, "black")
            image.save(path)
        path.with_suffix(".txt").write_text((wrong or {}).get(n, text))
    export(root, **keys)
    root.build(
        model_family="default",
        include=[{"task": "text"}],
        split_policy={"train_ratio": 1, "val_ratio": 0, "duplicates": "ignore"},
    )
    rows = root.rows().join(root.table("assets"), left_on="canonical_image_asset_id", right_on="asset_id")
    return {int(row["path"][:2]): row for row in rows.to_dicts()}


def misread(text, seed, share=0.04):
    draw = random.Random(seed)
    return "".join(draw.choice("xqz") if draw.random() < share else letter for letter in text)


def readers(root, rows, special=None, count=2):
    files = [root.path / f"reader{at}.jsonl" for at in range(count)]
    for at, file in enumerate(files):
        answers = {n: (special or {}).get((n, at), misread(TEXTS[n], f"{n}:{at}")) for n in rows}
        file.write_text("".join(json.dumps({"id": rows[n]["id"], "prediction": answers[n]}) + "\n" for n in rows))
    return files


def audit(root, files=(), **options):
    return ocr_data.audit("v", files, review=root.path / "review.html", workers=INLINE, **options)


def reasons(result, rows):
    numbers = {row["id"]: n for n, row in rows.items()}
    return {numbers[suspect.id]: suspect.reason for suspect in result.suspects}


def decide(root, *decisions, name="c.jsonl"):
    lines = [
        {
            "format_version": 1,
            "record_id": row["canonical_record_id"],
            "image": row["path"],
            "label_before": row["label"],
        }
        | more
        for row, more in decisions
    ]
    (root.path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return name


def test_each_kind_of_wrong_label_is_told_from_a_hard_image(root):
    wrong = {3: TEXTS[40], 40: TEXTS[3], 10: TEXTS[11], 11: TEXTS[12], 12: TEXTS[13], 13: TEXTS[10]}
    wrong |= {20: TEXTS[20][:20], 30: "eighteen" + TEXTS[30][6:]}
    rows = build(root, wrong)
    hard = {(50, at): misread(TEXTS[50], at, 0.6) for at in range(2)}
    result = audit(root, readers(root, rows, hard))
    expected = {3: "swapped", 40: "swapped", 20: "stops_early", 30: "readers_agree"} | dict.fromkeys(
        range(10, 14), "shifted"
    )
    found = reasons(result, rows)
    assert dict(list(found.items())[:8]) == expected
    assert 50 not in found
    assert (result.rows, result.hard_images, result.answered) == (60, 1, {"reader0": 60, "reader1": 60})
    assert next(one.other_id for one in result.suspects if one.id == rows[3]["id"]) == rows[40]["id"]
    assert audit(root, readers(root, rows, hard), top=3).suspects == result.suspects[:3]


def test_with_one_reader_or_none_it_does_what_it_can(root):
    rows = build(root, {3: TEXTS[40], 40: TEXTS[3], 20: TEXTS[20][:15], 21: TEXTS[21] + " " + TEXTS[22]})
    assert {n: reason for n, reason in reasons(audit(root), rows).items() if n not in (3, 40)} == {
        20: "too_short",
        21: "too_long",
    }
    assert set(list(reasons(audit(root, readers(root, rows, count=1)), rows))[:4]) == {3, 40, 20, 21}


def test_labels_that_repeat_are_not_taken_for_a_shift(root):
    rows = build(root, dict.fromkeys(range(6), "yes") | dict.fromkeys(range(6, 12), "no"))
    answers = {(n, at): "no" if n < 6 else "yes" for n in range(12) for at in range(2)}
    found = reasons(audit(root, readers(root, rows, answers)), rows)
    assert {found[n] for n in range(12)} == {"readers_agree"}


def test_a_cut_off_or_failed_answer_blames_no_label(root):
    rows = build(root)
    lines = [
        {"id": rows[0]["id"], "prediction": "so so so", "finish_reason": "length"},
        {"id": rows[1]["id"], "error": "503"},
    ]
    lines.append({"id": rows[2]["id"], "prediction": TEXTS[2].upper().replace("S", "ſ")})
    for name in "ab":
        (root.path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = audit(root, [root.path / "a.jsonl", root.path / "b.jsonl"])
    assert (result.suspects, result.answered) == ((), {"a": 1, "b": 1})


def test_the_command_takes_several_files_after_one_flag_and_names_bad_ones(root):
    rows = build(root, {20: TEXTS[20][:20]})
    files = readers(root, rows)
    command = "audit", "--view", "v", "--review", root.path / "r.html", "--num-workers", 1, "--predictions"
    assert json.loads(root.run(*command, *files, "--json").stdout)["suspects"][0]["id"] == rows[20]["id"]
    assert "stops_early" in root.run(*command, *files).stdout
    files[1].write_text('{"id": "stranger", "prediction": "x"}')
    for given, message in ((files, "no whole response"), (files[:1] * 2, "one file twice")):
        with pytest.raises(OcrError, match=message):
            audit(root, given)


def test_decisions_reach_the_next_view_and_leave_the_users_files_alone(root):
    wrong = {1: "wrong", 2: "junk"}
    rows = build(root, wrong)
    file = decide(
        root,
        (rows[0], {"decision": "keep"}),
        (rows[1], {"decision": "correct", "label": " right\r\n"}),
        (rows[2], {"decision": "drop"}),
    )
    after = build(root, wrong, corrections=[file, file])
    assert (after[0]["label"], after[1]["label"], 2 in after) == (TEXTS[0], "right", False)
    assert (root.path / "lines/01.txt").read_text() == "wrong"
    correction = ocr_data.trace(after[1]["id"]).correction
    assert (correction["label_before"], correction["label"], correction["place"]) == (
        "wrong",
        "right",
        "c.jsonl, line 2",
    )
    with pytest.raises(OcrError, match=r"dropped in a review, by c\.jsonl, line 3"):
        ocr_data.trace(rows[2]["canonical_record_id"])
    assert not ocr_data.validate_canonical("S", workers=INLINE).problems
    assert audit(root).passed_over == {"reviewed": 2}
    assert build(root, wrong)[1]["label"] == "wrong"


def test_a_later_file_revises_an_earlier_one_and_one_of_another_source_is_named(root, caplog):
    rows = build(root)
    first = decide(root, (rows[0], {"decision": "correct", "label": "rihgt"}), (rows[1], {"decision": "drop"}))
    second = decide(
        root, (rows[0], {"decision": "correct", "label": "right"}), (rows[1], {"decision": "keep"}), name="d.jsonl"
    )
    after = build(root, corrections=[first, second])
    assert (after[0]["label"], after[1]["label"]) == ("right", TEXTS[1])
    export(root, corrections=first, dataset_name="Renamed")
    assert "changes nothing in Renamed: its decisions are for S" in caplog.text


def test_corrected_code_keeps_its_indentation(root):
    root.add("a", [root.block("  x = 1", type="code")])
    root.export()
    row = {"canonical_record_id": root.table("text")["record_id"][0], "path": "a.png", "label": "  x = 1"}
    root.export(corrections=decide(root, (row, {"decision": "correct", "label": "  x = 7\n"})))
    assert root.labels() == ["  x = 7"]


def test_only_the_unit_of_a_corrected_row_is_exported_again(root):
    file = decide(root, (build(root)[0], {"decision": "drop"}))
    result = export(root, corrections=file)
    assert result.reused_units == result.units - 1 > 0


def test_a_decision_on_what_has_since_changed_is_reported_and_not_applied(root, caplog):
    rows = build(root)
    gone = rows[3] | {"canonical_record_id": f"text:S:page_S_{'0' * 16}_0000"}
    file = decide(
        root,
        *((row, {"decision": "correct", "label": "mine"}) for row in (rows[1], rows[2] | {"path": "other.png"}, gone)),
    )
    assert "mine" not in [row["label"] for row in build(root, {1: "edited since"}, corrections=file).values()]
    assert export(root, corrections=file).source.manifest.report.repairs["correction_not_applied"] == 3
    for cause in ("has another label", "is now of another image", "is no longer in the source"):
        assert cause in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        {"decision": "correct"},
        {"decision": "keep", "label": "new"},
        {"decision": "delete"},
        {"decision": "drop", "record_id": "view:v:0123"},
        {"decision": "drop", "format_version": 2},
    ],
)
def test_a_bad_line_is_named(root, line):
    with pytest.raises(OcrError, match=r"c\.jsonl, line 1"):
        export(root, corrections=decide(root, (build(root)[0], line)))


def test_a_composed_page_is_dropped_through_its_layout(root):
    for name in "ab":
        root.add(name, [root.block(f"{name} is a whole page")])
    root.export()
    root.build(model_family="default", include=[{"task": "page"}])
    first, second = root.rows().to_dicts()
    (answers := root.path / "a.jsonl").write_text(json.dumps({"id": first["id"], "prediction": "nothing like it"}))
    audit(root, [answers])
    line = json.loads((root.path / "review.html").read_text().split("data-row='")[1].split("'")[0])["line"]
    (root.path / "c.jsonl").write_text(json.dumps(line | {"decision": "drop"}))
    root.export(corrections="c.jsonl")
    root.build(model_family="default", include=[{"task": "page"}])
    assert root.rows()["id"].to_list() == [second["id"]]


def test_answers_that_were_all_cut_off_are_not_blamed_on_the_view(root):
    root.add("a")
    root.export()
    root.build()
    file = root.path / "cut.jsonl"
    file.write_text(json.dumps({"id": root.rows()["id"][0], "prediction": "a", "finish_reason": "length"}))
    with pytest.raises(ocr_data.DataError, match="each failed or was cut off"):
        ocr_data.audit("v", [file], review=root.path / "r.html")


def test_a_composed_page_is_decided_through_its_layout_when_both_are_flagged(root):
    root.add("a", [root.block("a whole page")])
    root.export()
    root.build(include=[{"tasks": ["layout", "page"]}], target_serialization={"page": "page_markdown_v1"})
    lines = [json.dumps({"id": row_id, "prediction": "nothing like it"}) for row_id in root.rows()["id"]]
    (answers := root.path / "a.jsonl").write_text("\n".join(lines))
    audit(root, [answers])
    cards = (root.path / "review.html").read_text().split("data-row='")[1:]
    record_ids = [json.loads(card.split("'")[0])["line"]["record_id"] for card in cards]
    assert record_ids == root.table("layout")["record_id"].to_list() * 2

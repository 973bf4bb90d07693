import itertools
import json

import lxml.html
import polars as pl
import pytest

from ocr_data import Workers, score_predictions
from ocr_data.predictions import Prediction, read_predictions
from ocr_data.scoring import score
from ocr_rewards.evaluation import run_checks, score_answer
from ocr_schema import OcrError, View

TABLE = "<table><tr><td>a</td><td>b</td></tr></table>"
HOSTILE = "</pre><script>document.title='taken'</script><img src=http://127.0.0.1:9/x onerror=alert(1)>"


@pytest.fixture
def rows(root):
    for name in ("abcd", "efgh", "ijkl", "mnop"):
        root.add(name, [root.block(name), root.block(TABLE, (0.1, 0.6, 0.9, 0.9), "table")])
    root.export()
    root.build(stage="rlvr")
    return root.rows().sort("task", "label", "id", descending=[True, False, False]).to_dicts()


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def answers(rows, change=str):
    return [{"id": row["id"], "prediction": change(row["label"])} for row in rows]


def test_missing_unknown_and_failed_rows_are_reported_and_never_scored(root, rows, tmp_path):
    lines = answers(rows[:-1])
    lines[0] |= {"prediction": "ab", "finish_reason": "length"}
    lines[1] |= {"prediction": "", "error": "timeout"}
    file = write(tmp_path / "p.jsonl", [*lines, {"id": "stranger", "prediction": ""}])

    result = root.run("score-predictions", "--view", "v", "--predictions", file, "--json", "--require-all")

    scores = json.loads(result.stdout)
    assert (result.returncode, scores["missing_ids"], scores["unknown_ids"]) == (1, [rows[-1]["id"]], ["stranger"])
    assert (scores["tasks"]["text"]["score"], scores["tasks"]["table"]["score"]) == (pytest.approx(2.5 / 3), 1)
    assert (scores["sources"]["S"]["rows"], scores["overall"]["failed"], scores["errors"]) == (6, 1, {"timeout": 1})
    assert scores["versions"]["table"]["rewards"] == [rows[-1]["extra_info"]["reward_profile"]]
    scored = {row["canonical_record_id"]: row for row in pl.read_parquet(tmp_path / "p.scored.parquet").to_dicts()}
    assert [scored[row["canonical_record_id"]]["score"] for row in rows[:3]] == [0.5, None, 1]


def test_parquet_scores_as_jsonl_does_in_any_order_and_any_units(rows, tmp_path, monkeypatch):
    lines = [line | {"sample": cut} for cut in (0, 1) for line in answers(rows, lambda label, cut=cut: label[cut:])]
    first = score_predictions("v", write(tmp_path / "a.jsonl", lines))
    pl.DataFrame(lines[::-1]).write_parquet(tmp_path / "b.parquet")
    monkeypatch.setattr(score, "_ROWS_PER_UNIT", 3)
    second = score_predictions("v", tmp_path / "b.parquet", workers=Workers(1))

    assert (first.breakdown, first.tasks["text"].score, first.tasks["text"].best) == (second.breakdown, 0.875, 1)
    assert first.scored_file.read_bytes() == second.scored_file.read_bytes()


def test_two_files_are_compared_on_the_rows_that_both_answer(rows, tmp_path):
    baseline = write(tmp_path / "old.jsonl", answers(rows[:3], lambda label: label[:3]))
    comparison = score_predictions("v", write(tmp_path / "new.jsonl", answers(rows)), baseline=baseline).comparison
    assert (comparison.overall.rows, comparison.overall.difference, comparison.overall.verdict) == (3, 0.25, "better")


def test_dropped_special_tokens_and_kept_end_tokens_are_pointed_out(rows, tmp_path, caplog):
    score_predictions("v", write(tmp_path / "p.jsonl", answers(rows, lambda label: "ab<|im_end|>")))
    assert "special tokens dropped" in caplog.text
    assert "8 responses" in caplog.text


def test_another_views_predictions_and_an_output_over_the_input_are_refused(rows, tmp_path):
    pl.DataFrame({"id": ["view:other:1"], "prediction": ["a"]}).write_parquet(file := tmp_path / "p.parquet")
    with pytest.raises(OcrError, match=r"its first is 'view:other:1', and the view's is 'view:v:"):
        score_predictions("v", file)
    with pytest.raises(OcrError, match="would overwrite the predictions"):
        score_predictions("v", file, output=file)


def test_a_file_from_windows_and_a_retry_after_a_failure_read_as_a_clean_file(tmp_path):
    text = '\ufeff{"id": "a", "error": "busy"}\r\n\r\n{"id": "a", "prediction": "x\u2028é", "sample": 0.0, "more": 1}'
    (tmp_path / "p").write_bytes(text.encode())
    assert read_predictions(tmp_path / "p") == {"a": {0: Prediction("x\u2028é", None, None)}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"id": "a", "prediction": "x"}\n' * 2, "line 2: a is answered twice"),
        (b'{"id": "a", "prediction": 1.50}', "line 1: `prediction` is 1.5"),
        (b'{"id": "a", "text": "x"}', "has no `prediction`, only: id, text"),
        (b'[{"id": "a", "prediction": "x"}]', "is no JSON object"),
        (b"id,prediction\na,x", "line 1, is not JSON"),
        (b"[" * 100_000, "is not JSON"),
        ('{"id": "a"}'.encode("utf-16"), "Save it as UTF-8"),
        (b"PAR1 cut short", "is damaged"),
        (b"\n", "holds no prediction"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_where_and_why(tmp_path, content, message):
    (tmp_path / "p").write_bytes(content)
    with pytest.raises(OcrError, match=message):
        read_predictions(tmp_path / "p")


def cards(scoring, section="worst"):
    return lxml.html.parse(scoring.report_file).xpath(f"//section[@id='{section}']/article")


def texts(element, path):
    return [" ".join(found.text_content().split()) for found in element.xpath(path)]


def test_the_report_holds_only_the_wrong_rows_and_an_answer_stays_text(rows, tmp_path):
    lines = answers(rows)
    lines[0]["prediction"], lines[-1]["prediction"] = HOSTILE, f"<fcel>{HOSTILE}<fcel>b<nl>"
    scoring = score_predictions("v", write(tmp_path / "p.jsonl", lines))
    page = scoring.report_file.read_text()
    assert (page.count("<article"), page.count("<img"), page.count("<script")) == (2, 2, 1)
    assert sorted(texts(card, ".//mark") for card in cards(scoring)) == [["a", HOSTILE], ["abcd", HOSTILE]]


def test_a_section_counts_all_its_rows_and_its_arrows_are_of_mean_scores(rows, tmp_path):
    def sampled(name, *lengths):
        lines = [
            line | {"sample": at} for at, n in enumerate(lengths) for line in answers(rows[:4], lambda t, n=n: t[:n])
        ]
        return write(tmp_path / name, lines)

    scoring = score_predictions("v", sampled("new", 0, 4, 4, 4), baseline=sampled("old", 2, 2, 2, 1), worst=4)
    (card,) = cards(scoring, "wins")
    assert texts(card, "../h2") == ["Wins Rows that score above the baseline: 4. Shown: 1."]
    assert texts(card, ".//h3") == ["0.438 → 0.750"]
    assert texts(card, ".//h4")[2:] == [
        "Baseline: sample 3, the lowest of 4, scores 0.250",
        "Prediction: sample 1, the highest of 4, scores 1.000",
    ]


def test_reasoning_is_not_marked_and_an_error_that_no_drawing_shows_opens_the_source(root, tmp_path):
    root.add("a", [root.block("one two three")])
    root.export()
    root.build(stage="rlvr")
    lines = answers(root.rows().to_dicts(), lambda label: "<think>Hm.</think>" + label.replace(" ", "\n", 1))
    (card,) = cards(score_predictions("v", write(tmp_path / "p.jsonl", lines)))
    assert (texts(card, ".//mark"), len(card.xpath("details[@open]"))) == ([], 1)


def test_the_failed_checks_are_those_that_the_reward_counted(data, samples):
    data.export("olmocr-bench", source_path=str(samples / "olmocr-bench"))
    all_held_out = {"train_ratio": 0, "val_ratio": 0, "test_ratio": 1}
    data.root.build(stage="rlvr", model_family="default", include=[{"task": "page"}], split_policy=all_held_out)
    outputs = sorted((samples / "olmocr-bench/olmocr_pipeline").rglob("*.md"))
    rows = data.root.rows(split="test").to_dicts()
    for row, answer in itertools.product(rows, ["", *(path.read_text() for path in outputs)]):
        verdicts = run_checks(row, answer)
        fails_baseline = any(check["type"] == "baseline" and not passes for check, passes in verdicts)
        expected = 0 if fails_baseline else sum(passes for _, passes in verdicts) / len(verdicts)
        assert score_answer(row, answer).score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([{"error": float("nan"), "finish_reason": float("nan")}], Prediction("x", None, None)),
        ([{"finish_reason": "MAX_TOKENS"}], Prediction("x", "length", None)),
        ([{"finish_reason": "abort"}, {"finish_reason": "stop"}], Prediction("x", "stop", None)),
        ([{"finish_reason": "timeout"}], Prediction("x", "timeout", "The response ended with 'timeout'.")),
    ],
)
def test_other_tools_ways_to_say_how_a_request_ended_are_understood(tmp_path, lines, expected):
    file = write(tmp_path / "p", [{"id": "a", "prediction": "x"} | line for line in lines])
    assert read_predictions(file) == {"a": {0: expected}}


def test_an_error_rate_is_not_taken_for_a_failed_request(tmp_path):
    with pytest.raises(OcrError, match=r"line 1 has a response, and `error` is 0\.12"):
        read_predictions(write(tmp_path / "p", [{"id": "a", "prediction": "x", "error": 0.12}]))


def test_rows_that_only_the_baseline_lacks_are_reported(root, rows, tmp_path):
    new, old = write(tmp_path / "new.jsonl", answers(rows)), write(tmp_path / "old.jsonl", answers(rows[3:]))
    result = root.run("score-predictions", "--view", "v", "--predictions", new, "--baseline", old, "--require-all")
    assert (result.returncode, "not compared: 3" in " ".join(result.stderr.split())) == (1, True)


def test_answers_to_other_splits_are_not_unknown(root, tmp_path):
    for number in range(12):
        root.add(f"page{number}", [root.block(f"text {number}")])
    root.export()
    root.build(stage="rlvr", split_policy={"train_ratio": 0.5, "val_ratio": 0, "test_ratio": 0.5})
    rows = pl.read_parquet(View.open("v").root / "*/part-*.parquet").to_dicts()
    scoring = score_predictions("v", write(tmp_path / "p.jsonl", answers(rows)), split="test")
    assert (scoring.unknown_ids, 0 < scoring.overall.rows < len(rows)) == ((), True)


def test_an_evaluation_of_another_build_or_of_shuffled_images_is_pointed_out(rows, tmp_path, caplog):
    (tmp_path / "request.json").write_text('{"format_version": 1, "view": "earlier", "shuffled_rows": 8}')
    scoring = score_predictions("v", write(tmp_path / "predictions.jsonl", answers(rows)))
    for shown in (caplog.text, scoring.report_file.read_text()):
        assert "another build of this view" in shown
        assert "--shuffle-images" in shown


def test_error_rates_and_confusions_are_of_text_rows_and_fold_what_is_asked(root, rows, tmp_path):
    file = write(tmp_path / "p.jsonl", answers(rows, lambda label: label.replace("a", "A").replace("e", "ſ")))
    plain = score_predictions("v", file)
    assert (list(plain.error_rates.tasks), plain.error_rates.overall.cer, plain.error_rates.overall.wer) == (
        ["text"],
        2 / 16,
        0.5,
    )
    assert [(one.truth, one.read_as) for one in plain.confusions] == [("a", "A"), ("e", "ſ")]
    assert "<td>e</td><td>ſ</td>" in plain.report_file.read_text()

    flags = "--fold", "case", "--replace", "ſ=e", "--json"
    folded = json.loads(root.run("score-predictions", "--view", "v", "--predictions", file, *flags).stdout)
    assert (folded["error_rates"]["overall"]["cer"], folded["overall"]["score"]) == (0, plain.overall.score)


def test_several_predictions_give_one_table_against_the_first(root, rows, tmp_path):
    changes = {"half": lambda label: label[:2], "most": lambda label: label[:3], "all": str}
    flags = [f"--predictions={write(tmp_path / f'{name}.jsonl', answers(rows, own))}" for name, own in changes.items()]

    printed = root.run("score-predictions", "--view", "v", *flags).stdout

    lines = [" ".join(line.split()[2:]) for line in printed.splitlines() if line.startswith("text")]
    assert lines == [
        "4 0.500 50.00% 100.00%",
        "4 0.750 +0.250 +0.250 to +0.250 better 25.00% -25.00% -25.00% to -25.00% 100.00%",
        "4 1.000 +0.500 +0.500 to +0.500 better 0.00% -50.00% -50.00% to -50.00% 0.00%",
    ]
    pl.DataFrame(answers(rows)).write_parquet(tmp_path / "all.parquet")
    refused = root.run("score-predictions", "--view", "v", *flags, "--predictions", tmp_path / "all.parquet")
    assert "would share one scored file" in refused.stderr


def test_the_verdict_says_when_its_error_rate_is_of_more_rows_than_were_compared(rows, tmp_path):
    baseline = write(tmp_path / "b.jsonl", answers(rows[:1]))
    scoring = score_predictions("v", write(tmp_path / "p.jsonl", answers(rows)), baseline=baseline)
    assert "is 0.00%, on all 4 text rows of the prediction." in scoring.report_file.read_text()


@pytest.mark.parametrize(("documents", "is_warned"), [(1, False), (2, True), (19, True), (20, False)])
def test_the_terminal_and_the_report_both_warn_of_too_few_documents(root, tmp_path, documents, is_warned):
    for number in range(20):
        root.add(f"page{number}", [root.block(f"text {number}")])
    root.export()
    root.build(stage="rlvr")
    lines = answers(root.rows().to_dicts())
    new, old = write(tmp_path / "new.jsonl", lines), write(tmp_path / "old.jsonl", lines[:documents])

    result = root.run("score-predictions", "--view", "v", "--predictions", new, "--baseline", old)

    warning = f"The rows are of only {documents} documents. With fewer than 20, the interval is too narrow"
    assert (warning in result.stderr, warning in new.with_suffix(".report.html").read_text()) == (is_warned, is_warned)


def test_too_few_documents_do_not_fail_require_all(root, rows, tmp_path):
    file = write(tmp_path / "p.jsonl", answers(rows))
    result = root.run("score-predictions", "--view", "v", "--predictions", file, "--require-all")
    assert (result.returncode, "only 4 documents" in result.stderr) == (0, True)

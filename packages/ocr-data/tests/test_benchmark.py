import json

import pytest

from ocr_data import DataError, score_olmocr_bench


@pytest.fixture
def bench(tmp_path):
    def present(name, pdf, text, page=1):
        return json.dumps({"id": name, "pdf": pdf, "page": page, "type": "present", "text": text}) + "\n"

    files = {
        "pdfs/a.pdf": "",
        "pdfs/old/b.pdf": "",
        "first.jsonl": present("1", "a.pdf", "one") + present("2", "a.pdf", "two", 2) + present("3", "a.pdf", "six"),
        "second.jsonl": present("4", "old/b.pdf", "most") + present("5", "old/b.pdf", "half", 2),
        "ours/a_pg1_repeat1.md": "one page",
        "ours/a_pg2_repeat1.md": "two pages",
        **{f"ours/old/b_pg1_repeat{at}.md": text for at, text in enumerate(["most", "most", "never"], 1)},
        **{f"ours/old/b_pg2_repeat{at}.md": text for at, text in enumerate(["half", "never"], 1)},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_overall_is_the_mean_of_the_groups_and_a_test_needs_most_repeats(bench):
    score = score_olmocr_bench(bench, bench / "ours")
    counts = {name: (one.passed, one.tests) for name, one in score.groups.items()}
    assert counts == {"baseline": (2, 2), "first.jsonl": (2, 3), "second.jsonl": (1, 2)}
    assert (score.overall, score.failed_tests) == (pytest.approx((1 + 2 / 3 + 1 / 2) / 3), ("3", "5"))
    assert score.interval[0] < score.overall < score.interval[1]


def test_an_empty_file_of_tests_gives_no_score(bench):
    (bench / "second.jsonl").write_text("")
    with pytest.raises(DataError, match=r"second\.jsonl holds no test"):
        score_olmocr_bench(bench, bench / "ours")


def test_a_page_with_no_file_gives_no_score(bench):
    (bench / "ours/a_pg2_repeat1.md").unlink()
    with pytest.raises(DataError, match=r"no response for 1 of 4 pages, such as a_pg2_repeat1\.md"):
        score_olmocr_bench(bench, bench / "ours")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{", "line 4"),
        ('{"id": "9", "pdf": "a.pdf", "page": 1, "type": "colour"}', "line 4: Check 9: the type 'colour'"),
        ('{"id": "1", "pdf": "a.pdf", "page": 1, "type": "baseline"}', "line 4: the id 1 comes twice"),
        ('{"id": "9", "pdf": "a.pdf", "page": "1", "type": "baseline"}', "`page` as a whole number"),
        ('{"id": "9", "pdf": "c.pdf", "page": 1, "type": "baseline"}', "such as c.pdf"),
    ],
)
def test_a_bad_test_is_named_and_never_left_out(bench, line, message):
    with (bench / "first.jsonl").open("a") as file:
        file.write(line + "\n")
    with pytest.raises(DataError, match=message):
        score_olmocr_bench(bench, bench / "ours")


def test_the_samples_candidate_gets_its_official_score(root, samples):
    data = samples / "olmocr-bench"
    result = root.run("score-benchmark", "olmocr-bench", "--data", data, "--predictions", data / "olmocr_pipeline")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["overall", "93.9"] in lines
    assert lines[1:4] == [["baseline", "18", "94.4"], ["blanks.jsonl", "1", "100.0"], ["dataset.jsonl", "87", "87.4"]]

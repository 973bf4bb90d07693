"""Score a candidate's folder with olmOCR-bench's own arithmetic."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ocr_data.errors import DataError
from ocr_data.sources.data_files import DataFile
from ocr_data.sources.files.text import open_text
from ocr_data.sources.rows import read_rows
from ocr_data.units.workers import Workers, map_units
from ocr_rewards import RewardError, check_page, read_check

_ANSWER = re.compile(r"(.+)_pg[0-9]+_repeat[0-9]+\.md", re.DOTALL)
_RESAMPLES = 10_000
_PAGES_PER_UNIT = 200


@dataclass(frozen=True)
class PassRate:
    passed: int
    tests: int
    score: float
    """From 0 to 1."""


@dataclass(frozen=True)
class BenchmarkScore:
    predictions: Path
    overall: float
    """The plain mean of the groups, from 0 to 1."""
    interval: tuple[float, float]
    """95%, from resampling the tests of each group."""
    groups: dict[str, PassRate]
    """One for each file of tests, and `baseline`."""
    types: dict[str, PassRate]
    failed_tests: tuple[str, ...]


class _Test(NamedTuple):
    id: str
    group: str
    values: dict[str, Any]


_Page = tuple[list[Path], list[_Test]]


def score_olmocr_bench(data: Path, predictions: Path, *, workers: Workers | None = None) -> BenchmarkScore:
    """`data` holds `pdfs/` and the `*.jsonl` tests. `predictions` holds `<pdf>_pg<N>_repeat<M>.md` for each page."""
    data, predictions = Path(data), Path(predictions)
    pages = _with_answers(_tests_by_page(data), predictions)
    units = [pages[start : start + _PAGES_PER_UNIT] for start in range(0, len(pages), _PAGES_PER_UNIT)]
    by_group, by_type, failed = defaultdict(list), defaultdict(list), []
    for verdicts in map_units(workers or Workers(), _run_unit, units, total=len(units), step=f"scoring {predictions}"):
        for test, passed in verdicts:
            by_group[test.group].append(passed)
            by_type[test.values["type"]].append(passed)
            if not passed:
                failed.append(test.id)
    groups, random = _rates(by_group), np.random.default_rng(0)
    # To resample passes and failures is to draw from a binomial.
    drawn = [random.binomial(one.tests, one.score, _RESAMPLES) / one.tests for one in groups.values()]
    low, high = map(float, np.quantile(np.mean(drawn, axis=0), [0.025, 0.975]))
    overall = fmean(one.score for one in groups.values())
    return BenchmarkScore(predictions, overall, (low, high), groups, _rates(by_type), tuple(sorted(failed)))


def _rates(verdicts: dict[str, list[bool]]) -> dict[str, PassRate]:
    return {name: PassRate(sum(own), len(own), fmean(own)) for name, own in sorted(verdicts.items())}


def _names(folder: Path, pattern: str) -> list[str]:
    """As the official scorer finds them: through links, and none that is hidden."""
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207


def _tests_by_page(data: Path) -> dict[tuple[str, int], list[_Test]]:
    files, pdfs = _names(data, "*.jsonl"), _names(data / "pdfs", "**/*.pdf")
    if not files or not pdfs:
        lacking = "no PDF under pdfs/" if files else "no *.jsonl"
        raise DataError(f"{data} has {lacking}. Give --data the folder that holds both pdfs/ and the tests.")
    tests = [test for name in files for test in _read_tests(DataFile(str(data / name), name))]
    have_baseline = {test.values["pdf"] for test in tests if test.values["type"] == "baseline"}
    baseline = {"page": 1, "type": "baseline"}
    tests += [_Test(f"{pdf}_baseline", "baseline", baseline | {"pdf": pdf}) for pdf in pdfs if pdf not in have_baseline]
    pages = defaultdict(list)
    for test in tests:
        pages[test.values["pdf"], test.values["page"]].append(test)
    if absent := sorted({pdf for pdf, _ in pages} - set(pdfs)):
        raise DataError(f"{data / 'pdfs'} lacks {len(absent):,} PDFs that have tests, such as {absent[0]}. Copy them.")
    return pages


def _read_tests(file: DataFile) -> Iterator[_Test]:
    seen = set()
    for number, row in enumerate(read_rows(file), 1):
        values, place = row.values, f"{file.path}, {row.place}"
        if row.fault:
            raise DataError(f"{place}: {row.fault}")
        try:
            read_check(values, number)
        except RewardError as error:
            raise DataError(f"{place}: {error}") from None
        if [type(values.get(key)) for key in ("id", "pdf", "page")] != [str, str, int]:
            raise DataError(f"{place}: a test needs `id` and `pdf` as text, and `page` as a whole number. Correct it.")
        if values["id"] in seen:
            raise DataError(f"{place}: the id {values['id']} comes twice. Remove or rename one test.")
        seen.add(values["id"])
        yield _Test(values["id"], file.name, values)
    if not seen:
        raise DataError(f"{file.path} holds no test, so the score would lack its group. Restore or remove it.")


def _with_answers(tests: dict[tuple[str, int], list[_Test]], folder: Path) -> list[_Page]:
    if not folder.is_dir():
        raise DataError(f"There is no folder {folder}. Give the --output of `ocr-train parse --for olmocr-bench`.")
    files = defaultdict(list)
    for name in _names(folder, "**/*.md"):
        if match := _ANSWER.fullmatch(name):
            files[match[1]].append(folder / name)
    pages, missing = [], []
    for (pdf, page), own in tests.items():
        stem = os.path.splitext(pdf)[0]  # noqa: PTH122
        # Anywhere in the name, as the official scorer has it.
        answers = [path for path in files[stem] if f"_pg{page}_" in path.name]
        pages.append((answers, own))
        if not answers:
            missing.append(f"{stem}_pg{page}_repeat1.md")
    if missing:
        raise DataError(
            f"{folder} has no response for {len(missing):,} of {len(pages):,} pages, such as {missing[0]}. "
            "The benchmark then gives no score. Write an empty file for a page that failed."
        )
    return pages


def _run_unit(pages: list[_Page]) -> list[tuple[_Test, bool]]:
    verdicts = []
    for paths, tests in pages:
        repeats = []
        for path in paths:
            with open_text(str(path)) as file:
                repeats.append(check_page(file.read(), [test.values for test in tests], compat=True))
        verdicts += [(test, 2 * sum(own) > len(own)) for test, *own in zip(tests, *repeats, strict=True)]
    return verdicts

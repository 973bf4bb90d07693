"""Time ocr-rewards beside its peers, and exit 1 if a goal is missed. docs/benchmarks.md has the method and figures.

The rows on public samples need OCR_SAMPLES_DIR, and are skipped without it.
"""

import gc
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean, median
from typing import Any

from docling_metrics_table.docling_metrics_table import TableMetric, TableMetricHTMLInputSample, TableMetricKind
from olmocr.bench.tests import load_single_test
from rapidfuzz.distance import Levenshtein

from ocr_rewards import check_page, levenshtein_similarity, score, teds

ROUNDS = 7
ROUND_SECONDS = 0.05
GROUP_SIZE = 8
WORDS = "Total Net Gross Rate Mean Sample Control Dose Week Region North South Revenue Margin Index Age Score Cost"

Job = Callable[[], object]
Rows = list[list[str]]

CACHES = [
    value
    for name, module in list(sys.modules.items())
    if name.startswith("ocr_rewards")
    for value in vars(module).values()
    if hasattr(value, "cache_clear")
]


@dataclass(frozen=True)
class Comparison:
    name: str
    ours: float
    theirs: float
    goal: float | None = None
    """The least speed-up that passes."""

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours

    @property
    def missed(self) -> bool:
        return self.goal is not None and self.speedup < self.goal

    def __str__(self) -> str:
        verdict = "" if self.goal is None else f"goal {self.goal:.2f}x {'MISSED' if self.missed else 'met'}"
        return f"  {self.name:<34}{self.ours * 1e3:>10.3f}{self.theirs * 1e3:>10.3f}{self.speedup:>9.2f}x  {verdict}"


def cpu_seconds(jobs: list[Job], *, keep_caches: bool = False) -> float:
    """Return the mean CPU time of a job. Caches are cleared before each one or, if kept, before the first."""
    gc.collect()
    spent, count = 0.0, 0
    while spent < ROUND_SECONDS:
        for index, job in enumerate(jobs):
            for cache in () if keep_caches and index else CACHES:
                cache.cache_clear()
            start = time.process_time()
            job()
            spent += time.process_time() - start
        count += len(jobs)
    return spent / count


def compare(name: str, ours: Callable[[], float], theirs: Callable[[], float], goal: float | None) -> Comparison:
    """Take turns, so that both sides meet the same load, and drop the first round, which pays for imports."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS + 1)][1:]
    return Comparison(name, median(pair[0] for pair in rounds), median(pair[1] for pair in rounds), goal)


def race(name: str, ours: list[Job], theirs: list[Job], goal: float | None) -> Comparison:
    return compare(name, partial(cpu_seconds, ours), partial(cpu_seconds, theirs), goal)


def draw_rows(height: int, width: int, random: Random) -> Rows:
    def cell() -> str:
        number, spread = random.uniform(0, 1000), random.uniform(0, 9)
        words = " ".join(random.choices(WORDS.split(), k=random.randint(1, 3)))
        return random.choice([words, f"{number:.0f}", f"{number:.2f}", f"{number / 10:.1f} ± {spread:.2f}"])

    return [[cell() for _ in range(width)] for _ in range(height)]


def mistype(text: str, random: Random) -> str:
    place = random.randrange(len(text))
    return text[:place] + random.choice("l08e") + text[place + 1 :]


def misread(rows: Rows, random: Random) -> Rows:
    """Put a typo in a tenth of the cells, and drop one row."""
    rows = [[mistype(cell, random) if random.random() < 0.1 else cell for cell in row] for row in rows]
    del rows[random.randrange(1, len(rows))]
    return rows


def to_html(rows: Rows) -> str:
    head, *body = ("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<html><body><table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table></body></html>"


def read_golden(name: str, source: str) -> list[dict[str, Any]]:
    if not (samples := os.environ.get("OCR_SAMPLES_DIR")):
        print(f"  skipped: the {source} samples need OCR_SAMPLES_DIR")
        return []
    with Path(samples, "golden", name).open(encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if row["source"].startswith(source)]


def table_shapes() -> Iterator[tuple[str, list[tuple[str, str]]]]:
    if real := read_golden("teds.jsonl", "PubTabNet"):
        yield "real", [(row["pred"], row["truth"]) for row in real]
    random = Random(0)
    for height, width in ((10, 5), (30, 10), (60, 15)):
        rows = draw_rows(height, width, random)
        yield f"{height}x{width}", [(to_html(misread(rows, random)), to_html(rows))]
    yield "unrelated", [(to_html(draw_rows(60, 15, random)), to_html(draw_rows(60, 15, random)))]
    rows = draw_rows(30, 10, random)
    start = misread(rows, random)[:15]
    yield "loop", [(to_html(start + start[-1:] * 285), to_html(rows))]


def time_teds() -> Iterator[Comparison]:
    peer = TableMetric([TableMetricKind.TEDS])
    shapes = []
    for name, pairs in table_shapes():
        samples = [TableMetricHTMLInputSample(id=name, html_a=ours, html_b=truth) for ours, truth in pairs]
        ours: list[Job] = [partial(teds, *pair, compat=True) for pair in pairs]
        shapes.append(race(name, ours, [partial(peer.evaluate_sample, sample) for sample in samples], goal=1))
        yield shapes[-1]
    ours_mean, theirs_mean = (geometric_mean(getattr(row, side) for row in shapes) for side in ("ours", "theirs"))
    yield Comparison(f"geometric mean of {len(shapes)}", ours_mean, theirs_mean, goal=2)


def time_checks() -> Iterator[Comparison]:
    """We are given JSON objects and validate them on the clock. olmOCR's tests are loaded beforehand."""
    pages = defaultdict(list)
    for row in read_golden("unit_tests.jsonl", "olmOCR"):
        if row["test"]["type"] != "math":
            pages[row["output"]].append(row["test"])
    if not pages:
        return

    def run_all(output: str, tests: list[Any]) -> list[object]:
        return [test.run(output) for test in tests]

    theirs: list[Job] = [partial(run_all, page, list(map(load_single_test, tests))) for page, tests in pages.items()]
    count = f"{sum(map(len, pages.values()))} checks, {len(pages)} pages"
    for mode, goal in (("compat", 15), ("default", None)):
        ours: list[Job] = [partial(check_page, *page, compat=mode == "compat") for page in pages.items()]
        yield race(f"{mode}, {count}", ours, theirs, goal)


def time_levenshtein() -> Iterator[Comparison]:
    random = Random(1)
    truth = prediction = " ".join(cell for row in draw_rows(40, 10, random) for cell in row)[:3000]
    for _ in range(60):
        prediction = mistype(prediction, random)
    bare: list[Job] = [partial(Levenshtein.normalized_similarity, prediction, truth)]
    yield race("levenshtein_similarity", [partial(levenshtein_similarity, prediction, truth)], bare, 1 / 1.5)
    yield race("its profile", [partial(score, "normalized_levenshtein_v1", prediction, truth)], bare, 1 / 1.5)


def time_groups() -> Iterator[Comparison]:
    random = Random(2)
    rows = draw_rows(30, 10, random)
    for mode in ("compat", "default"):
        group: list[Job] = [
            partial(teds, to_html(misread(rows, random)), to_html(rows), compat=mode == "compat")
            for _ in range(GROUP_SIZE)
        ]
        warm, cold = partial(cpu_seconds, group, keep_caches=True), partial(cpu_seconds, group)
        yield compare(f"{mode} TEDS, 30x10", warm, cold, goal=None)


def time_import() -> Iterator[Comparison]:
    def seconds(modules: str) -> float:
        code = f"import time; start = time.process_time(); import {modules}; print(time.process_time() - start)"
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # or its idle threads count against numpy
        return float(subprocess.check_output([sys.executable, "-c", code], env=one_thread))

    dependencies = "lxml.etree, numpy, rapidfuzz"
    yield compare("import ocr_rewards", partial(seconds, "ocr_rewards"), partial(seconds, dependencies), goal=1)


def main() -> int:
    print(f"  {'CPU milliseconds':<34}{'ours':>10}{'peer':>10}{'speed-up':>10}")
    missed = False
    for title, benchmark in {
        "compat TEDS, a pair, against docling-metrics-table": time_teds,
        "Page checks without math, a page, against olmOCR": time_checks,
        "Edit similarity, 3,000 characters, against bare rapidfuzz": time_levenshtein,
        f"A group of {GROUP_SIZE} with its truth parsed once, against every time": time_groups,
        "Import, against importing the dependencies": time_import,
    }.items():
        print(title)
        for comparison in benchmark():
            print(comparison, flush=True)
            missed |= comparison.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

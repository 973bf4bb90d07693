"""Count how often our verdict on a math test differs from olmOCR-bench's, which draws both formulas in Chromium.

It needs OCR_SAMPLES_DIR, and `chromium` on PATH.
"""

import json
import os
import random
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partialmethod
from pathlib import Path

os.environ["HOME"] = tempfile.mkdtemp()  # olmOCR keeps its drawings there

from figures import Figure, report
from olmocr.bench.tests import ValidationError, load_single_test
from playwright.sync_api import BrowserType

from ocr_rewards import check_page
from ocr_rewards.formats.latex import find_formulas

FORMULAS = 60
CHANGES = {
    "spelled otherwise": [
        (r"\\(left|right)(?![a-z])", ""),
        (r"([_^])(\w)", r"\1{\2}"),
        (r"\\frac", r"\\dfrac"),
        ("=", r"\\,="),
    ],
    "font lost": [(r"\\(?:math(?:bf|cal|rm|bb)|boldsymbol|text|operatorname)\s*", "")],
    "one glyph misread": [(r"(?<![\\a-zA-Z])[a-z0-9](?![a-zA-Z])", "Q")],
    "one glyph lost": [(r"(?<![\\a-zA-Z_^])[-+=,]", "")],
    "one script lost": [(r"[_^]", " ")],
    "one script moved": [("_", "^")],
    "more around it": [(r"\A", r"y = "), (r"\Z", r", \\quad (1)")],
}


def real_formulas(samples: Path) -> list[str]:
    truth = json.loads(next((samples / "omnidocbench").glob("*.json")).read_text())
    pages = [
        block.get("latex") or ""
        for page in truth
        for block in page["layout_dets"]
        if "equation" in block["category_type"]
    ]
    pages += [path.read_text() for path in sorted((samples / "olmocr-bench/olmocr_pipeline").rglob("*.md"))]
    found = {
        re.sub(r"\A(\$+|\\[(\[])|(\$+|\\[)\]])\Z", "", one).strip() for page in pages for one in find_formulas(page)
    }
    fitting = sorted(one for one in found if 15 <= len(one) <= 250)
    return random.Random(0).sample(fitting, min(FORMULAS, len(fitting)))


def math_verdicts(_: Path) -> Iterator[Figure]:
    BrowserType.launch = partialmethod(BrowserType.launch, executable_path=shutil.which("chromium"))
    cases, differences = Counter(), Counter()
    for formula in real_formulas(Path(os.environ["OCR_SAMPLES_DIR"])):
        test = {"pdf": "a.pdf", "page": 1, "id": "a", "type": "math", "math": formula}
        try:
            official = load_single_test(test)
        except ValidationError:
            continue
        for kind, changes in CHANGES.items():
            answer = formula
            for pattern, replacement in changes:
                answer = re.sub(pattern, replacement, answer, count=int(kind.startswith("one")))
            if answer != formula:
                ours, theirs = check_page(f"\\[{answer}\\]", [test], compat=True)[0], official.run(f"\\[{answer}\\]")[0]
                cases[kind] += 1
                differences[kind, ours] += ours != theirs
    for kind, count in cases.items():
        ours, theirs = differences[kind, True], differences[kind, False]
        print(f"  {kind:<20}{count:4} answers, of which only we pass {ours}, and only they {theirs}")
    share, detail = differences.total() / cases.total(), f"{differences.total()} of {cases.total()}"
    yield Figure("Percent of math verdicts that differ", 100 * share, detail=detail)


if __name__ == "__main__":
    report(math_verdicts)

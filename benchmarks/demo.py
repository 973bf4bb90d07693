"""Time examples/demo.py against the first release, one after the other, and exit 1 unless it takes half as long.

It needs the git history, and an idle machine: the demo waits as well as computes, so this is the time on the clock.
"""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, report

RELEASE = "e70eba9"
CHECKOUT = Path(__file__).resolve().parents[1]


def demo(work: Path) -> Iterator[Figure]:
    before, now = (
        seconds_by_command(python, work / name) for name, python in (("a", released(work)), ("b", sys.executable))
    )
    for command in before:
        print(f"  {command:<24}{before[command]:5.0f} s, now {now[command]:4.0f} s")
    detail = f"{now['all']:.0f} s against {before['all']:.0f} s"
    yield Figure(f"The demo's time over that of {RELEASE}", now["all"] / before["all"], at_most=0.5, detail=detail)


def released(work: Path) -> Path:
    """Install the release as its own lock file says, and return its Python."""
    subprocess.run(["git", "clone", "-q", "--no-checkout", CHECKOUT, source := work / "release"], check=True)
    subprocess.run(["git", "checkout", "-q", RELEASE], cwd=source, check=True)
    sync = ["uv", "sync", "-q", "--frozen", "--no-default-groups", "--all-packages", "--extra=cpu"]
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(work / "python")}
    subprocess.run([*sync, f"--python={sys.executable}"], cwd=source, env=environment, check=True)
    return work / "python/bin/python"


def seconds_by_command(python: str | Path, folder: Path) -> Counter[str]:
    """Both run today's demo, and neither is timed compiling its bytecode."""
    libraries = subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0])"], text=True)
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", libraries.strip()], capture_output=True, check=False)
    started = time.monotonic()
    output = subprocess.check_output([python, CHECKOUT / "examples/demo.py", folder], text=True)
    seconds = Counter({"all": time.monotonic() - started})
    for command, taken in re.findall(r"^\$ (ocr-data|ocr-\w+ \S+).*\n +(\d+) s,", output, re.MULTILINE):
        seconds[command] += int(taken)
    return seconds


if __name__ == "__main__":
    report(demo)

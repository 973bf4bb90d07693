"""Time examples/demo.py against the first release, and exit 1 unless it takes half as long.

It needs the git history, and an idle machine: the demo waits as well as computes, so this is the time on the clock.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, report

RELEASE = "e70eba9"
CHECKOUT = Path(__file__).resolve().parents[1]

sys.path.insert(0, str(CHECKOUT / "examples"))

from demo import run_demo  # noqa: E402
from shell import Shell, console, empty_folder  # noqa: E402


class BothReleases(Shell):
    """Runs each command in the release and then in the checkout, since a machine's speed drifts within minutes."""

    def __init__(self, work: Path) -> None:
        super().__init__(empty_folder(work / "now"))
        self.release, python = Shell(empty_folder(work / "before")), released(work)
        self.release.programs = python.parent
        for one in (python, sys.executable):
            compile_libraries(one)
        self.before, self.now = Counter(), Counter()

    def run(self, command: str) -> str:
        for config in self.folder.glob("*.yaml"):
            shutil.copy(config, self.release.folder)
        name = re.match(r"ocr-data|\S+ \S+", command)[0]
        for run, seconds in ((self.release.run, self.before), (super().run, self.now)):
            started = time.monotonic()
            output = run(command)
            seconds[name] += time.monotonic() - started
        return output


def demo(work: Path) -> Iterator[Figure]:
    console.quiet = True
    run_demo(both := BothReleases(work), seed=0)
    for command, seconds in both.before.items():
        print(f"  {command:<24}{seconds:5.0f} s, now {both.now[command]:4.0f} s")
    before, now = both.before.total(), both.now.total()
    detail = f"{now:.0f} s against {before:.0f} s"
    yield Figure(f"The demo's time over that of {RELEASE}", now / before, at_most=0.5, detail=detail)


def released(work: Path) -> Path:
    """Install the release as its own lock file says, and return its Python."""
    subprocess.run(["git", "clone", "-q", "--no-checkout", CHECKOUT, source := work / "release"], check=True)
    subprocess.run(["git", "checkout", "-q", RELEASE], cwd=source, check=True)
    sync = ["uv", "sync", "-q", "--frozen", "--no-default-groups", "--all-packages", "--extra=cpu"]
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(work / "python")}
    subprocess.run([*sync, f"--python={sys.executable}"], cwd=source, env=environment, check=True)
    return work / "python/bin/python"


def compile_libraries(python: str | Path) -> None:
    libraries = subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0])"], text=True)
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", libraries.strip()], capture_output=True, check=False)


if __name__ == "__main__":
    report(demo)

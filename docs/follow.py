"""Follow a page of the manual word for word, and report where its stated output differs from the real one.

    python docs/follow.py PAGE FOLDER

contributing.md describes how a page marks its files, its output, and the blocks that need more than a CPU.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
END_OF_BLOCK = "=== end of block ==="


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    introduction: str
    """The prose between the previous block and this one."""

    @property
    def file_name(self) -> str | None:
        saved = re.match(r"# Save as: (\S+)", self.code)
        return saved[1] if saved else None

    @property
    def needs_more(self) -> bool:
        return self.code.startswith("# Needs: ")

    def as_shell(self) -> str | None:
        """Return what a reader does with this block, or None if it is only there to be read."""
        if self.file_name:
            path = Path(self.file_name)
            return f"mkdir -p {path.parent}\nprintf %s {shlex.quote(self.code)} > {path}"
        if self.needs_more:
            return None
        if self.language == "python":
            return f"python -c {shlex.quote(self.code)}"
        return self.code if self.language == "bash" else None


def read_blocks(page: Path) -> list[Block]:
    pieces = re.split(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    return list(map(Block, pieces[1::3], pieces[2::3], pieces[::3]))


def missing_lines(stated: Block, output: str) -> list[str]:
    """List the stated lines that the output lacks, in their order. `...` stands for any text."""
    numbers_vary = "similar to" in stated.introduction

    def simplify(text: str) -> str:
        text = " ".join(text.replace("─", " ").split())
        return re.sub(r"[-+]?\d+([.,]\d+)*", "0", text) if numbers_vary else text

    output, position, missing = simplify(output), 0, []
    for line in stated.code.splitlines():
        pattern = ".*?".join(re.escape(piece.strip()) for piece in simplify(line).split("..."))
        if match := re.compile(pattern).search(output, position):
            position = match.end()
        else:
            missing.append(line)
    return missing


def follow(blocks: list[Block], folder: Path, environment: Mapping[str, str]) -> tuple[str, list[str]]:
    """Run the blocks in one shell. Return all that they print, and what differs from the page."""
    script = "".join(f"{block.as_shell() or ''}\necho {END_OF_BLOCK}\n" for block in blocks)
    path = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])
    # install.md sets TOOLKIT. In a narrow table, a long path would be folded.
    variables = {"PATH": path, "TOOLKIT": str(CHECKOUT), "COLUMNS": "250"}
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env={**environment, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    outputs = result.stdout.split(END_OF_BLOCK)
    if result.returncode:
        return result.stdout, [f"This block failed:\n{blocks[len(outputs) - 1].code}\n{outputs[-1][-4000:]}"]
    differences = []
    for command, output, stated in zip(blocks, outputs, blocks[1:], strict=False):
        if stated.language == "console" and command.as_shell() and (lines := missing_lines(stated, output)):
            differences.append("\n".join(["The page states:", *lines, "The real output is:", output[-4000:]]))
    return result.stdout, differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("page", type=Path)
    parser.add_argument("folder", type=Path, help="holds what the page's skipped blocks would have made")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    output, differences = follow(read_blocks(options.page), options.folder, os.environ)
    print(output)
    if differences:
        sys.exit("\n\n".join(differences))


if __name__ == "__main__":
    main()

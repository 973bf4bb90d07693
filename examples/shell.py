"""Runs an example's commands in a folder of its own, offline unless it needs a published model."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

from rich.console import Console

ENVIRONMENT = {
    "OCR_DATA_ROOT": "data",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_OFFLINE": "1",
}
# Nothing else is inherited: a TRAIN_FILE or RAY_ADDRESS left in the shell belongs to a real run.
INHERITED = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "TMPDIR", "PYTHONPATH", "PYTHONPYCACHEPREFIX")
FOR_DOWNLOADS = (
    "HF_",
    "HOME",
    "XDG_CACHE_HOME",
    "SSL_CERT_",
    "REQUESTS_CA_BUNDLE",
    "HTTP",
    "NO_PROXY",
    "CUDA_",
    "OMP_",
)
MARKER = ".ocr-demo"

console = Console(markup=False, highlight=False, soft_wrap=True)


class Shell:
    """Runs commands in the example's folder, printing each and keeping what it says in a log."""

    def __init__(self, folder: Path, *, downloads: bool = False) -> None:
        self.folder, self.programs = folder, Path(sysconfig.get_path("scripts"))
        self.environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.environment |= ENVIRONMENT | {"HOME": str(folder / "home")}
        if downloads:
            del self.environment["HF_HUB_OFFLINE"]
            self.environment |= {
                name: value for name, value in os.environ.items() if name.upper().startswith(FOR_DOWNLOADS)
            }
        self.commands_run = len(list((folder / "logs").iterdir()))
        console.print(f"$ cd {shlex.quote(str(folder))}", style="bold")
        console.print(
            "$ export",
            *(f"{name}={ENVIRONMENT[name]}" for name in ENVIRONMENT if name in self.environment),
            style="bold",
        )

    def run(self, command: str) -> str:
        program, *arguments = shlex.split(command)
        self.commands_run += 1
        log = self.folder / "logs" / f"{self.commands_run:02}-{arguments[0]}.log"
        console.print(f"$ {command}", style="bold")
        started = time.monotonic()
        with log.open("w") as errors, console.status(f"Writing {log.name}"):
            result = subprocess.run(
                [self.programs / program, *arguments],
                cwd=self.folder,
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                check=False,
            )
        with log.open("a") as file:
            file.write(result.stdout)
        if result.returncode:
            last_lines = log.read_text(errors="replace").splitlines()[-20:]
            sys.exit("\n".join([*last_lines, f"That command failed. All of its output is in {log}."]))
        console.print(f"  {time.monotonic() - started:.0f} s, logs/{log.name}", style="dim")
        return result.stdout

    def json(self, command: str) -> Any:
        return json.loads(self.run(f"{command} --json"))


def empty_folder(folder: Path) -> Path:
    """Make the output folder, deleting only what an earlier example made."""
    if (folder / MARKER).exists():
        shutil.rmtree(folder)
    return own_folder(folder)


def own_folder(folder: Path) -> Path:
    """Make the output folder, or go on in one that an example made."""
    if (folder / MARKER).exists():
        return folder
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        sys.exit(f"{folder} holds files that no example wrote. Name a new or empty folder.")
    (folder / "logs").mkdir(parents=True)
    (folder / "home").mkdir()
    (folder / MARKER).touch()
    return folder

"""The container image of a job: tagged with our version and git commit, and built from exactly that commit."""

import logging
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

from ocr_schema import ConfigError

_CONTAINER_FILES = {"cuda": "containers/cuda.Dockerfile", "npu": "containers/ascend.Dockerfile"}

_logger = logging.getLogger(__name__)


def plan_image(name: str, *, device: str, skip_build: bool) -> tuple[str, str | None]:
    """Return the image's reference, and any shell commands that build and push it."""
    if "://" in name or name.endswith(".sqsh") or ":" in name.rpartition("/")[2]:
        return name, None
    if device not in _CONTAINER_FILES:
        raise ConfigError(f"There is no container file for the {device}. Give an image with its tag.")
    checkout = _find_checkout(_CONTAINER_FILES[device])
    commit = _git(checkout, "rev-parse", "--short=12", "HEAD")
    if _git(checkout, "status", "--porcelain", "--", "packages", "containers"):
        _logger.warning("%s has uncommitted changes. The image holds the commit %s without them.", checkout, commit)
    reference = f"{name}:{version('ocr-train').replace('+', '_')}-{commit}-{device}"
    if skip_build:
        return reference, None
    archive = ["git", "-C", str(checkout), "archive", commit]
    build = ["docker", "build", f"--file={_CONTAINER_FILES[device]}", f"--tag={reference}", "-"]
    push = ["docker", "push", reference]
    return reference, f"{shlex.join(archive)} | {shlex.join(build)} && {shlex.join(push)}"


def _find_checkout(container_file: str) -> Path:
    for folder in (*Path(__file__).resolve().parents, Path.cwd(), *Path.cwd().parents):
        if (folder / container_file).is_file() and (folder / ".git").exists():
            return folder
    raise ConfigError("An image is tagged and built from a git checkout of this toolkit. Run in one, or give a tag.")


def _git(checkout: Path, *arguments: str) -> str:
    result = subprocess.run(["git", "-C", checkout, *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        raise ConfigError(f"git cannot read {checkout}: {result.stderr.strip()} Give an image with its tag.")
    return result.stdout.strip()

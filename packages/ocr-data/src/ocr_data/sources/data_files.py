"""Find the files that `data_file` names, on disk or on the Hugging Face Hub."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ocr_data.sources.files.tree import matching, pattern_of
from ocr_data.sources.splits import split_in_path
from ocr_schema import ConfigError
from ocr_schema.configs import DatasetConfig

_HUB_ADDRESS = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/convert/\w+|refs/pr/\d+|[^/]+))?/(.+)")


class DataFile(NamedTuple):
    path: str
    name: str
    """Its path inside the dataset, which stays the same when the dataset moves."""
    encoding: str | None = None

    @property
    def split(self) -> str | None:
        return split_in_path(self.name)

    @property
    def dataset_folder(self) -> str:
        return self.path.removesuffix(self.name).rstrip("/") or "/"


def data_files(config: DatasetConfig, default: str) -> list[DataFile]:
    """List the config's files or, where it names none, those that match `default` under `source_path`."""
    patterns: Sequence[Path | str] = config.data_file
    if not patterns:
        if config.source_path is None:
            raise ConfigError(f"The source {config.dataset_name} names no files. Set source_path or data_file.")
        patterns = [config.source_path / default]
    files: dict[str, DataFile] = {}
    for pattern in patterns:
        for file in _on_hub(pattern) if isinstance(pattern, str) else _on_disk(pattern, config):
            if not pattern_of(*config.ignore).match(file.name):
                files.setdefault(file.path, file._replace(encoding=config.encoding))
    return list(files.values())


def _on_disk(pattern: Path, config: DatasetConfig) -> list[DataFile]:
    folder = next(parent for parent in pattern.parents if "*" not in str(parent))
    if config.source_path and pattern.is_relative_to(config.source_path) and pattern != config.source_path:
        folder = config.source_path
    if not (files := _matching(folder, str(pattern.relative_to(folder)), with_archives=config.archives)):
        raise ConfigError(f"There is no file {pattern}. Correct source_path or data_file.")
    return files


def _matching(folder: Path, pattern: str, *, with_archives: bool = False) -> list[DataFile]:
    return [DataFile(f"{folder}/{name}", name) for name in matching(str(folder), pattern, with_archives=with_archives)]


def _on_hub(address: str) -> list[DataFile]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    if not (parts := _HUB_ADDRESS.fullmatch(address)):
        raise ConfigError(f"{address} is no file on the Hub. Write it as hf://datasets/OWNER/NAME[@REVISION]/PATH.")
    repository, revision, pattern = parts[1], parts[2] and unquote(parts[2]), parts[3]
    # Parquet holds its images. Those of any other file lie beside it or below it.
    wanted = pattern if pattern.endswith(".parquet") else os.path.join(os.path.dirname(pattern), "*")
    wanted = wanted.replace("**/", "*")  # the Hub's * crosses folders, and its **/ needs one
    try:
        folder = snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=wanted)
        if files := _matching(Path(folder), pattern):
            return files
        cause = "no such file was found"
    except (OSError, ValueError, HfHubHTTPError) as error:
        cause = str(error).strip().split("\n")[0].split(". ")[0]
    command = ["hf", "download", repository, "--repo-type", "dataset", "--include", wanted]
    raise ConfigError(
        f"{address} is not in the Hub cache ({cause}). Check the address, or fetch it on a machine that is online:\n"
        f"  {shlex.join(command + (['--revision', revision] if revision else []))}"
    )

"""The flags that several commands share."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ocr_schema import DataRoots
    from ocr_schema.configs import ProcessingConfig


class Executor(StrEnum):
    local = "local"
    ray = "ray"


ViewName = Annotated[str, typer.Argument(metavar="VIEW", help="A view's folder, views/<name>, or its name.")]
ViewFlag = Annotated[str, typer.Option(help="A view's folder, views/<name>, or its name.")]
Processing = Annotated[Path | None, typer.Option("--config", help="A YAML file of roots and worker counts.")]
CanonicalRoot = Annotated[Path | None, typer.Option(help="The store, if not canonical/ under OCR_DATA_ROOT.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON for a program to read.")]
NumWorkers = Annotated[int | None, typer.Option(min=1, help="Worker processes.", show_default="the cores available")]
ExecutorFlag = Annotated[Executor, typer.Option(help="ray runs on the cluster at RAY_ADDRESS, over a shared disk.")]
Progress = Annotated[bool, typer.Option(help="Show progress on stderr.")]
LogEvery = Annotated[int | None, typer.Option(min=0, help="Off a terminal, print a line at least every N units.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
Ignored = Annotated[int | None, typer.Option(hidden=True)]
"""Accepted so that existing scripts run. Work is cut by unit and schemas are fixed, so it tunes nothing."""


def read_processing(path: Path | None) -> "ProcessingConfig":
    from ocr_schema.configs import ProcessingConfig, load_config

    return load_config(ProcessingConfig, path) if path else ProcessingConfig()


def data_roots(config: Path | None, canonical_root: Path | None = None) -> "DataRoots":
    roots = read_processing(config).roots()
    return replace(roots, canonical_root=canonical_root.absolute()) if canonical_root else roots

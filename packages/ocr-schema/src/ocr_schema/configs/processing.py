"""The processing file that `--config` names: roots and worker counts for one machine."""

from pydantic import PositiveInt

from ocr_schema.configs.fields import ConfigPath, Section
from ocr_schema.roots import DataRoots


class _Paths(Section):
    dataset_root: ConfigPath | None = None
    """The data root. It replaces `OCR_DATA_ROOT`."""
    source_root: ConfigPath | None = None
    """The folder that `sources/` stands for, if that is not under the data root."""
    canonical_root: ConfigPath | None = None
    """The folder that `canonical/` stands for, if that is not under the data root."""
    view_root: ConfigPath | None = None
    """The folder that `views/` stands for, if that is not under the data root."""


class _ViewBuild(Section):
    # Work is cut by unit and schemas are fixed, so these two tune nothing.
    note_keys = frozenset({"worker_batch_size", "schema_sample_size"})

    num_workers: PositiveInt | None = None
    """The number of worker processes for `build-view`. It overrides `execution.num_workers`."""


class Execution(Section):
    note_keys = frozenset({"deterministic", "log_level"})

    num_workers: PositiveInt | None = None
    """The number of worker processes. The default is one for each available core."""
    view_build: _ViewBuild = _ViewBuild()
    """Settings that apply only to `build-view`."""

    @property
    def view_workers(self) -> int | None:
        return self.view_build.num_workers or self.num_workers


class ProcessingConfig(Section):
    # A config never makes us import code, so the classes under `registries` are not loaded.
    note_keys = frozenset({"registries", "description", "notes"})

    paths: _Paths = _Paths()
    """Where the data is."""
    execution: Execution = Execution()
    """How the work is run."""

    def roots(self) -> DataRoots:
        return DataRoots(
            self.paths.dataset_root or DataRoots.from_environment().dataset_root,
            source_root=self.paths.source_root,
            canonical_root=self.paths.canonical_root,
            view_root=self.paths.view_root,
        )

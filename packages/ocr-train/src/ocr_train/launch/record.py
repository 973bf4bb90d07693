"""A launch's `run.json`: enough to tell later what was trained, on what, and how."""

from datetime import datetime
from pathlib import Path
from typing import Any, Self

from ocr_schema import View
from ocr_schema.configs import ClosedModel
from ocr_schema.stored import Stored, read_stored
from ocr_train.settings import AnyRun, Method

# These say where a run happens and what it reports. They differ between the nodes and the restarts of one run.
_NOT_HASHED = {
    *("ckpts_dir", "ray_address", "node_rank", "master_addr", "master_port", "network_interface", "node_wait_seconds"),
    *("train_files", "val_files", "project_root", "resume_mode", "resume_from", "max_checkpoints", "data_workers"),
    *("wandb_project", "wandb_entity", "run_name", "loggers", "logged_answers", "profile_steps", "save_every_steps"),
    *("validate_every_steps", "validate_first", "use_validation", "max_val_rows"),
    *("check_rows", "check_rows_per_file", "allow", "cache_only", "device_memory"),
    *("fill_passes", "encode_images_once", "image_cache_gib", "trained_logits_only", "lean_tower", "fused_optimizer"),
    *("export_dir", "evaluate_view", "evaluate_split", "max_evaluate_rows", "push_to"),
}

ADDED_SETTINGS: dict[str, Any] = {"drop_flat_groups": False, "augment": [], "augment_probability": 0.5}
"""Settings that an older record lacks, with the value that its run had. At that value they leave a hash as it was."""


class RecordedView(ClosedModel):
    name: str
    path: str
    fingerprint: str
    sources: dict[str, str]
    """The fingerprint of each source that the view was built from."""

    @classmethod
    def of(cls, view: View) -> Self:
        manifest = view.manifest
        return cls(name=manifest.name, path=str(view.root), fingerprint=manifest.fingerprint, sources=manifest.sources)


class RunRecord(Stored):
    """A launch's `run.json`: what was trained, on which data, and with which settings and versions."""

    format_version: int = 1
    method: Method
    started_at: datetime
    config_hash: str
    """Covers the settings that shape the weights, the recipe's VERL values, and the training rows."""
    settings: dict[str, Any]
    origins: dict[str, str] = {}
    """Where each value came from that is not the recipe's."""
    model_reference: str | None = None
    """The reference, such as `NAME:best`, that `model_path` was resolved from."""
    views: tuple[RecordedView, ...]
    data_fingerprint: str | None = None
    """A hash of the training rows. It does not depend on where their files are."""
    wandb_run_id: str | None = None
    command: tuple[str, ...]
    environment: dict[str, str]
    """The variables that the launcher added."""
    versions: dict[str, str]
    git_commit: str | None = None
    """The commit of `project_root` or the working directory, with `-dirty` if tracked files had changed."""

    @property
    def trained(self) -> bool:
        """False for a launch that only validated, or only filled a cache."""
        return not (self.settings.get("validate_only") or self.settings.get("cache_only"))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a `run.json`. Raise `StoreError` if it is damaged, or from a newer release."""
        return read_stored(cls, path, remedy="Move it away, or give the run another folder.")


def record_beside(path: Path | None) -> RunRecord | None:
    """Return the record of the run that saved a `global_step_N` folder, or of the launch that wrote a log."""
    return RunRecord.read(path.parent / "run.json") if path and (path.parent / "run.json").is_file() else None


def hashed_settings(run: AnyRun) -> dict[str, Any]:
    """Return the settings that shape the weights, as a record holds them."""
    return run.model_dump(mode="json", exclude=_NOT_HASHED)

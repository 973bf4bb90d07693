"""`NAME:latest`, `NAME:best` and `NAME:step-N`, and the ancestry of what they name."""

import logging
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import from_json

from ocr_ckpt.catalog import (
    ROOT_VARIABLE,
    RecordedCheckpoint,
    checkpoint_roots,
    home_of,
    locate,
    record_of,
    records_in,
    related_records,
    scan_roots,
)
from ocr_ckpt.layout import absolute
from ocr_ckpt.ranking import rankings
from ocr_ckpt.record import Generation
from ocr_schema import ConfigError, StoreError
from ocr_schema.configs import did_you_mean

_logger = logging.getLogger(__name__)

_REFERENCE = re.compile(r"(.+):(latest|best|step-\d{1,18})")


@dataclass(frozen=True)
class Ancestor:
    """An ancestor of a checkpoint: what its descendant's record says of it, and where it is now."""

    generation: Generation
    found: RecordedCheckpoint | None
    """None if its own record is deleted, or lies outside the checkpoint root and has moved."""


def is_reference(text: str | Path) -> bool:
    """Tell `NAME:latest`, `NAME:best` and `NAME:step-N` from a path or a Hub id."""
    return _REFERENCE.fullmatch(str(text)) is not None and not os.path.exists(text)  # noqa: PTH110 (Path's may raise)


def resolve(reference: str | Path, *, metric: str | None = None) -> RecordedCheckpoint:
    """Return the checkpoint that a reference names. NAME is a run's name under the checkpoint root, or its folder.

    A step's or a model's folder means itself, and a run alone means its latest step. `latest` and `best` choose among
    the steps whose weights are left. `metric` is `KEY`, `min:KEY` or `max:KEY`.
    """
    match = _REFERENCE.fullmatch(str(reference)) if is_reference(reference) else None
    name, selector = match.groups() if match else (str(reference), "latest")
    found = None if match else record_of(Path(name))
    if found:
        return found
    steps = _steps_of(name)
    if selector.startswith("step-"):
        wanted = [step for step in steps if step.record.global_step == int(selector.removeprefix("step-"))]
        if not wanted:
            recorded = ", ".join(str(number) for number in sorted({step.record.global_step for step in steps}))
            raise StoreError(f"{name} has no record of {selector}. Choose from the steps {recorded}.")
        return next(filter(_has_weights, reversed(wanted)), wanted[-1])
    order = steps[::-1] if selector == "latest" else _best_first(name, steps, metric)
    chosen = next(filter(_has_weights, order), order[0])
    if chosen is not order[0]:
        _logger.warning(
            "%s is the %s step, but it is %s. Taking %s.",
            *(order[0].record.reference, selector, order[0].state, chosen.record.reference),
        )
    return chosen


def resolve_model(reference: str | Path, *, metric: str | None = None) -> Path:
    """Return the Hugging Face folder of the checkpoint that a reference names."""
    found = resolve(reference, metric=metric)
    if folder := found.model_folder():
        return folder
    require_present(found)
    command = shlex.join(["ocr-train", "export", str(found.folder), str(found.default_export_folder)])
    raise StoreError(f"{found.record.reference} has not been exported. Run: {command}")


def ancestry(checkpoint: RecordedCheckpoint) -> list[Ancestor]:
    """List a checkpoint's ancestors, the parent first, each with the place where it is now."""
    related = related_records([checkpoint]).readable() if checkpoint.record.ancestors else []
    return [Ancestor(generation, locate(generation, related)) for generation in checkpoint.record.ancestors]


def require_present(found: RecordedCheckpoint) -> None:
    if found.state == "gone":
        raise StoreError(f"{found.record.reference} is gone from {found.folder}. `ocr-ckpt list` shows what is left.")
    if found.state == "damaged":
        raise StoreError(f"{found.folder} differs from its record. `ocr-ckpt verify` names the files.")


def _best_first(name: str, steps: list[RecordedCheckpoint], metric: str | None) -> list[RecordedCheckpoint]:
    order, *earlier = rankings(steps, metric)
    if any(earlier):
        _logger.warning(
            "%s was started afresh or validated on other views, so the steps from before that are not compared.", name
        )
    if not order:
        since = " since its last fresh start or change of validation views" if earlier else ""
        raise StoreError(
            f"No step that {name} saved{since} was validated, so none is the best. "
            f"Use {name}:latest, or --metric train/loss."
        )
    return order


def _has_weights(step: RecordedCheckpoint) -> bool:
    return step.state == "present" or step.model_folder() is not None


def _steps_of(name: str) -> list[RecordedCheckpoint]:
    folder = absolute(Path(name).expanduser())
    if steps := records_in(folder):
        return steps
    scan, roots = scan_roots(), checkpoint_roots()
    steps = [found for found in scan.found if found.record.name == name]
    homes = {step.home for step in steps}
    for path, error in scan.unreadable.items():
        if home_of(path) in homes or name in (home_of(path).name, _name_left_in(path)):
            raise StoreError(f"Cannot tell which checkpoint of {name} is meant: {error}")
    names = {found.record.name for found in scan.readable()}
    steps = steps or [found for root in roots for found in records_in(root / name)]
    runs = sorted({str(step.home) for step in steps if step.record.kind == "step"})
    if len(runs) > 1:
        raise ConfigError(
            f"{len(runs)} runs are named {name}: {', '.join(runs)}. Write the folder in place of the name."
        )
    if steps:
        return steps if runs else sorted(steps, key=lambda export: export.record.saved_at)
    if ":" in name:
        raise ConfigError(f"{name} is no folder, and no reference. Write NAME:latest, NAME:best or NAME:step-N.")
    if folder.is_dir():
        raise StoreError(f"{folder} has no record. Use `ocr-ckpt sync` for a run of ours, else `register-checkpoint`.")
    hint = did_you_mean(name, names) if names else f"Set {ROOT_VARIABLE}, or write the run's folder."
    raise StoreError(f"There is no run named {name} under {' or '.join(map(str, roots))}. {hint}")


def _name_left_in(record_path: Path) -> object:
    """A record that is cut off, or of a newer release, still begins with its name."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return from_json(record_path.read_bytes(), allow_partial=True)["name"]
    return None

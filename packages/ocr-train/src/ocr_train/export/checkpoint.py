"""Merge the shards of a step into a Hugging Face folder that is known to load, and that keeps its lineage."""

import fcntl
import logging
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import ocr_ckpt
from ocr_ckpt import Checkpoint, find_checkpoint, is_reference, record_export
from ocr_schema import OcrError
from ocr_train.export.base_files import BASE_FILES, model_overrides, write_base_files
from ocr_train.export.staging import staged_model_folder
from ocr_train.installation import require_verl
from ocr_train.launch.history import needs_export
from ocr_train.launch.record import RunRecord
from ocr_train.models.loading import TIE_FLAG, hides_tie_flag
from ocr_train.models.registry import config_values
from ocr_train.settings.hydra import parse_override

_logger = logging.getLogger(__name__)


def export_model(
    checkpoint_dir: str | Path,
    output_dir: Path,
    *,
    step: int | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
) -> Checkpoint:
    """Write a step to `output_dir` in bfloat16, with any LoRA folded in, and return the step that was taken.

    `checkpoint_dir` is a step's folder, a reference such as `NAME:best`, or a run's folder, where `step` defaults to
    the last finished one. All files but the weights are the base model's own, so the export loads where that does.
    """
    if is_reference(checkpoint_dir):
        if step is not None:
            raise OcrError(f"{checkpoint_dir} already names a step. Leave --step out.")
        checkpoint_dir = ocr_ckpt.resolve(checkpoint_dir).folder
    checkpoint = find_checkpoint(Path(checkpoint_dir), step)
    if checkpoint.layout == "huggingface":
        raise OcrError(f"{checkpoint.folder} is already a Hugging Face folder. Use it as it is.")
    if checkpoint.layout == "megatron":
        raise OcrError(f"{checkpoint.folder} is a Megatron checkpoint. Merge it with `python -m verl.model_merger`.")
    if output_dir.resolve().is_relative_to(checkpoint.folder.resolve()):
        raise OcrError(f"{output_dir} is inside the checkpoint, which VERL may rotate away. Choose another folder.")
    if checkpoint.folder.resolve().is_relative_to(output_dir.resolve()):
        raise OcrError(f"{output_dir} holds the checkpoint, which an export would replace. Choose another folder.")
    require_verl("export")
    with staged_model_folder(output_dir, overwrite=overwrite) as folder, TemporaryDirectory() as base_files:
        _gather_base_files(checkpoint.folder.parent, Path(base_files))
        saved = config_values(checkpoint.weights_folder / "huggingface")
        if hides_tie_flag(config_values(base_files)) and saved.get(TIE_FLAG) is False:
            raise OcrError(
                f"{checkpoint.folder} was trained with a random output layer, by an earlier release. Train it again. "
                f'To export it all the same, write "{TIE_FLAG}": false twice in the config.json of its base: '
                "at the top, and in text_config."
            )
        _merge(checkpoint, folder, base_files, trust_remote_code)
    record_export(output_dir, checkpoint)
    return checkpoint


def model_folder_of(step: ocr_ckpt.RecordedCheckpoint, *, trust_remote_code: bool) -> Path:
    """Return the step's Hugging Face folder. If it has none, it is first exported into its run's folder."""
    if not needs_export(step):
        return ocr_ckpt.resolve_model(step.folder)
    folder = step.default_export_folder
    folder.parent.mkdir(exist_ok=True)
    # Every node of a run gets here at once, and one export serves them all.
    with folder.with_name(".lock").open("ab") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not step.model_folder():
            export_model(step.folder, folder, overwrite=True, trust_remote_code=trust_remote_code)
    return step.model_folder() or folder


def _gather_base_files(run_folder: Path, target: Path) -> None:
    """A run of the first release kept none, so its base model is looked for where it was."""
    if (run_folder / BASE_FILES).is_dir():
        shutil.copytree(run_folder / BASE_FILES, target, dirs_exist_ok=True)
        return
    try:
        record = RunRecord.read(run_folder / "run.json")
        overridden = {one.key_or_group: one.value() for one in map(parse_override, record.settings["overrides"])}
        write_base_files(record.settings["model_path"], model_overrides(overridden), target)
    except (OcrError, OSError):
        for file in target.iterdir():
            file.unlink()
    if not any(target.iterdir()):
        _logger.warning(
            "The base model of %s is not found, so the export gets its files as transformers 5 writes them, which "
            "transformers 4 can misread. To avoid that, copy the base's files, without weights, into %s.",
            *(run_folder, run_folder / BASE_FILES),
        )


def _merge(checkpoint: Checkpoint, folder: Path, base_files: str, trust_remote_code: bool) -> None:
    arguments = [str(checkpoint.weights_folder), str(folder), base_files]
    flags = ["--trust-remote-code"] if trust_remote_code else []
    command = [sys.executable, "-m", "ocr_train.verl_ext.merger", *arguments, *flags]
    merger = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False)
    if merger.returncode and "trust_remote_code" in merger.stderr.rpartition("Error: ")[2]:
        raise OcrError(
            f"The model in {checkpoint.folder} brings its own code. If you trust it, pass --trust-remote-code."
        )
    if merger.returncode:
        last_line = merger.stderr.strip().rpartition("\n")[2]
        raise OcrError(
            f"{checkpoint.weights_folder} did not give a model that loads (status {merger.returncode}), and nothing "
            f"was written. If the step is damaged, export another. The merger ended with:\n{last_line}"
        )

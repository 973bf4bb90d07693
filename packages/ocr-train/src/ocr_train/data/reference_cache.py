"""The log-probabilities that DPO's reference gives each pair, kept under a hash of all that they depend on."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ocr_schema import OcrError, ids
from ocr_schema.disk import write_atomically
from ocr_train.data.files import content_hashes, views_of

_logger = logging.getLogger(__name__)

_FORMAT_FOLDER = "reference-v1"
# Weights, configs, tokenizers, templates and a model's own code.
_MODEL_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
# It changes whenever a run starts from the model.
_LINEAGE_FILE = "ocr-checkpoint.json"

LogProbs = NDArray[np.float32]
"""A row for each pair: the chosen response's, then the rejected one's. NaN where not yet computed."""


def model_hashes(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.iterdir() if file.suffix in _MODEL_SUFFIXES and file.name != _LINEAGE_FILE)
    return {file.name: content for file, content in zip(files, content_hashes(files), strict=True)}


def pin_reference(run_folder: Path, files: object, *, resuming: bool) -> None:
    """Note the reference's file hashes and, in a run that resumes, raise if they are not those that it began with."""
    note, content = run_folder / _FORMAT_FOLDER / "model.json", json.dumps(files, sort_keys=True).encode()
    if resuming and note.is_file() and note.read_bytes() != content:
        raise OcrError(
            f"The model's files are not those that {run_folder} began with, so DPO's reference would change. "
            f"Restore them or, to go on against the new ones, delete {note}."
        )
    write_atomically(note, content)


@dataclass(frozen=True)
class ReferenceCache:
    copies: tuple[Path, ...]
    rows: int

    @classmethod
    def of(cls, folders: Sequence[str], files: Sequence[Path], rows: int, model: Mapping[str, object]) -> Self:
        """`model` describes the weights and the tokenisation. Where the files lie makes no difference."""
        # A view's rows only name their images, but a changed image changes its source's fingerprint.
        sources = [view.manifest.sources for view in views_of(files)]
        key = ids.fingerprint([model, content_hashes(files), sources])
        return cls(tuple(Path(folder, _FORMAT_FOLDER, f"{key[:32]}.npy") for folder in folders), rows)

    def read(self) -> LogProbs:
        """Return all that any copy knows."""
        known = np.full((self.rows, 2), np.nan, np.float32)
        for copy in filter(Path.is_file, self.copies):
            try:
                known = np.where(np.isnan(known), np.load(copy).reshape(known.shape), known)
            except (OSError, ValueError, EOFError):
                _logger.warning("%s is damaged, and is written again.", copy)
        return known

    def write(self, log_probs: LogProbs) -> None:
        content = BytesIO()
        np.save(content, log_probs)
        for copy in self.copies:
            write_atomically(copy, content.getvalue())

"""What a vision tower made of each image: the latest in this process's memory, and the first in a shared folder."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from safetensors.torch import load, save

from ocr_schema.disk import replacing

_logger = logging.getLogger(__name__)

_MEMORY_BYTES = 2**30
_SHARE_OF_FREE_DISK = 0.1  # checkpoints need the rest

# One for the process, so that GRPO's policy and its reference share it.
_latest: LRUCache[str, torch.Tensor] = LRUCache(_MEMORY_BYTES, getsizeof=lambda features: features.nbytes)


class FeatureCache:
    """A full folder takes no more. Epochs are shuffled, so no newer entry would be of more use than an older one."""

    def __init__(self, folder: Path | None, folder_bytes: int, *, writers: int) -> None:
        self._folder, self._room = folder, 0
        if folder:
            with suppress(OSError):
                folder.parent.mkdir(parents=True, exist_ok=True)
                self._room = int(min(folder_bytes, shutil.disk_usage(folder.parent).free * _SHARE_OF_FREE_DISK))
        self._room //= writers

    def get(self, key: str) -> torch.Tensor | None:
        features: torch.Tensor | None = _latest.get(key)
        if features is None and self._folder:
            with suppress(OSError, SafetensorError):
                features = load((self._folder / key[-2:] / key).read_bytes())["features"]
        return features

    def put(self, key: str, features: torch.Tensor) -> None:
        features = features.to("cpu", copy=True).contiguous()
        if features.nbytes <= _MEMORY_BYTES:
            _latest[key] = features
        if self._folder and features.nbytes <= self._room:
            self._room -= features.nbytes
            try:
                # Whole or not at all, for the other ranks. The next launch starts afresh, so no step waits for a sync.
                with replacing(self._folder / key[-2:] / key) as file:
                    file.write(save({"features": features}))
            except OSError as error:
                self._room = 0
                _logger.warning("%s takes no more images: %s. Training goes on.", self._folder, error.strerror)

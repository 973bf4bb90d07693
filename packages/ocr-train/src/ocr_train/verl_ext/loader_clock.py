"""Times how long each step waits for its batch."""

import time
from collections.abc import Iterator
from typing import Any

import torch
from verl.utils.device import get_device_id


class ClockedLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self.wait_seconds: float | None = None
        """Of the latest batch, on the rank that waited longest: the others then wait for that one."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        asked = time.perf_counter()
        for batch in self._loader:
            waited = torch.tensor(time.perf_counter() - asked, device=get_device_id())
            torch.distributed.all_reduce(waited, torch.distributed.ReduceOp.MAX)
            self.wait_seconds = waited.item()
            yield batch
            asked = time.perf_counter()

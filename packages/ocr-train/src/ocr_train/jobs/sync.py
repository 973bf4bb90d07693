"""Copy a job's views to a node before it trains."""

import fcntl
import shutil
from pathlib import Path

from ocr_schema import OcrError, View
from ocr_train.cluster.children import path_with_our_commands, run_to_end
from ocr_train.jobs.order import Order


def sync_views(order: Order) -> None:
    """Every node calls this. Nodes that share a disk take turns, and only the first of them copies."""
    for sync in order.syncs:
        if not (program := shutil.which("ocr-data", path=path_with_our_commands())):
            raise OcrError("The job syncs data, but this node has no `ocr-data`. Install it, or use our image.")
        folder = Path(sync.to)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{folder.name}.synced").open("a+", encoding="utf-8") as receipt:
            fcntl.flock(receipt, fcntl.LOCK_EX)
            receipt.seek(0)
            # A restart must not copy again either: the view may have been rebuilt since the job's checkpoints.
            if order.id in receipt.read().split() and (folder / View.MANIFEST).is_file():
                continue
            if status := run_to_end([program, "sync", "--", sync.view, sync.to], {}):
                raise OcrError(f"Copying {sync.view} to {sync.to} ended with status {status}. The cause is above.")
            receipt.write(f"{order.id}\n")

"""The child process that mirrors the records named as its arguments. It prints only why it failed."""

import sys
from pathlib import Path

from ocr_ckpt.catalog import RecordedCheckpoint
from ocr_ckpt.mirror import mirror_to_wandb
from ocr_ckpt.record import CheckpointRecord
from ocr_schema import OcrError


def main() -> None:
    try:
        for path in map(Path, sys.argv[1:]):
            found = RecordedCheckpoint(CheckpointRecord.read(path), path)
            if found.record.mirror_to:
                mirror_to_wandb(found, found.record.mirror_to)
    except OcrError as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main()

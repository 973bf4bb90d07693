"""The speed-ups of a launch. They reach VERL's processes in a variable, since its configs take no keys of ours."""

import math
import os
from pathlib import Path
from typing import Self

from ocr_schema.configs import ClosedModel
from ocr_train.settings import AnyRun

VARIABLE = "OCR_SPEED_UPS"


class SpeedUps(ClosedModel):
    pass_tokens: int | None = None
    """Passes of one row are filled up to this."""
    pass_image_tokens: int = 0
    encode_images_once: bool = False
    image_cache: str | None = None
    image_cache_bytes: int = 0
    trained_logits_only: bool = False
    lean_tower: bool = False

    @classmethod
    def of(cls, run: AnyRun) -> Self:
        if run.engine != "fsdp2":
            return cls()
        sees_rows_again = (run.epochs or (math.inf if run.steps else 1)) > 1 and not run.augment
        return cls(
            pass_tokens=run.filled_tokens if run.fill_passes else None,
            pass_image_tokens=run.filled_image_tokens,
            encode_images_once=run.encode_images_once,
            image_cache=str(image_cache_of(run)) if sees_rows_again and run.image_cache_gib else None,
            image_cache_bytes=int(run.image_cache_gib * 2**30),
            trained_logits_only=run.trained_logits_only,
            lean_tower=run.lean_tower,
        )

    @classmethod
    def of_this_process(cls) -> Self:
        return cls.model_validate_json(os.environ.get(VARIABLE, "{}"))


def image_cache_of(run: AnyRun) -> Path:
    """All nodes share the run's folder, and a row comes to another rank in each epoch."""
    return Path(run.ckpts_dir, "image-features")

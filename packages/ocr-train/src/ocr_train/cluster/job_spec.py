"""What `submit` sends to the nodes. Each scheduler starts `ocr-train cluster run`, which finds it in a variable."""

import json
from typing import Any, Literal, Self

from pydantic import ValidationError

from ocr_schema import ConfigError
from ocr_schema.configs import ClosedModel
from ocr_train.settings import RUN_TYPES, AnyRun, Method

JOB_SPEC_VARIABLE = "OCR_TRAIN_JOB"
NODE_COMMAND = "ocr-train cluster run"

# Linux passes on no variable longer than 128 KiB.
_MOST_CHARACTERS = 120_000


class Sync(ClosedModel):
    view: str
    """The folder or `s3://` address of the view to copy."""
    to: str
    """The folder on the nodes that receives the copy. The run's data files should be in it."""


class JobSpec(ClosedModel):
    format_version: Literal[1] = 1
    id: str
    method: Method
    settings: dict[str, Any]
    """The resolved run. Nothing in a node's environment changes it."""
    origins: dict[str, str] = {}
    """Where each setting came from, so that messages on the nodes name it as it was written."""
    syncs: tuple[Sync, ...] = ()
    secrets: tuple[str, ...] = ()
    """The names of the variables that each node must have."""
    start_timeout_seconds: float
    ray_port: int
    restarts: int = 0
    """How often to resume after losing a node, where the scheduler does not."""

    def run(self, **changes: object) -> AnyRun:
        try:
            return RUN_TYPES[self.method].model_validate(self.settings | changes, context=self.origins)
        except ValidationError as error:
            raise ConfigError(f"This node cannot read the run. Give it the submitter's ocr-train. ({error})") from None

    def as_text(self) -> str:
        """Return JSON without a `$`, which Kubernetes and Ray would expand in a variable."""
        text = json.dumps(self.model_dump(mode="json")).replace("$", r"\u0024")
        if len(text) > _MOST_CHARACTERS:
            raise ConfigError(
                f"The run's settings take {len(text):,} characters, and a job can carry {_MOST_CHARACTERS:,}. "
                "Name data by its folder or a pattern, not file by file."
            )
        return text

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ConfigError(
                f"{JOB_SPEC_VARIABLE} holds no job that this ocr-train can read. Send one with `ocr-train submit`, "
                f"of the same release. ({error.errors()[0]['msg']})"
            ) from None

"""What a profile holds, and the file in which views and exports carry theirs."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue, PositiveInt

from ocr_schema.configs.closed_model import ClosedModel
from ocr_schema.configs.fields import TaskName
from ocr_schema.configs.images import ImageTransform
from ocr_schema.stored import Stored, read_stored
from ocr_schema.tasks import Task

PROFILES_FILE = "ocr_profiles.json"
MEDIA_TOKENS = ("<image>", "<video>", "<audio>")
"""VERL looks for a picture, film or sound behind each of these, in every turn."""

_Words = tuple[Annotated[str, Field(min_length=1)], ...]


class _CropLimits(ClosedModel):
    max_edge_ratio: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None
    """A crop whose long side is more than this many times its short side is padded with white."""
    min_edge: Annotated[int, Field(ge=1, le=1024)] | None = None
    """A smaller crop is scaled up until its short side has this many pixels."""


class _Decoding(ClosedModel):
    max_new_tokens: PositiveInt | None = None
    """The longest response that `evaluate` and `parse` wait for, in tokens. A lower `--max-new-tokens` still
    applies."""


class Penalties(ClosedModel):
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    """This is subtracted once from the logit of each token that the response already holds."""
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    """This is subtracted from a token's logit for each time that the response already holds the token."""
    repetition_penalty: Annotated[float, Field(gt=0, le=10)] = 1
    """The logit of each token in the prompt or the response is divided by this."""
    no_repeat_ngram_size: PositiveInt | None = None
    """No sequence of this many tokens may occur twice. vLLM needs the model maker's logits processor for this."""


class Profile(ClosedModel):
    """A key that a profile's file leaves out comes from the profile that it extends."""

    note_keys = frozenset({"name", "description", "notes"})

    extends: str | None = None
    """The built-in or installed profile that this one inherits from. If your own file leaves it out, it is the view's
    `model_family`, or `default`."""
    model_types: _Words = ()
    """The `model_type`, in config.json, of the weights that the profile was made for. An empty list means any."""
    weights: _Words = ()
    """The Hub ids of the weights that the profile was made for."""
    image_placeholder: Literal["<image>"] = "<image>"
    """What marks the image's place in a prompt. VERL knows only `<image>`, and the chat template turns it into the
    model's own tokens."""
    system_prompt: str | None = None
    """The system turn of each row. Write `null` for none. If you leave the key out, it is inherited, and `default` has
    one."""
    task: dict[Task | Literal["default"], str] = {}
    """For each task, the user's turn, as a sandboxed Jinja template of `image_placeholder`, `task`, `question` and
    `boxed`."""
    target_serialization: dict[Task, str] = {}
    """For each task, the name of its label format."""
    label_template: dict[TaskName, str] = {}
    """For each task, plain text around the label, with `{{ label }}` in the label's place. Scoring removes it again."""
    crop: _CropLimits = _CropLimits()
    """Limits on the shape of every crop."""
    image_transform: dict[Task, ImageTransform] = {}
    """For each task, how its image is resized."""
    processor: dict[TaskName, dict[str, JsonValue]] = {}
    """For each task, the options of the model's processor, as vLLM takes them in `mm_processor_kwargs`."""
    decoding: dict[TaskName, _Decoding] = {}
    """For each task, the limit on a response's length."""
    penalties: dict[TaskName, Penalties] = {}
    """For each task, the repetition penalties that `parse` asks for. `evaluate` and training use none."""
    reads_pages: Literal["whole", "by_layout"] = "whole"
    """Whether the model reads a page in one response, or reads each crop of a layout. It finds that layout itself if
    the profile has the task `layout`."""
    layout_types: dict[str, str | None] = {}
    """The model's own name for a category, where that differs. `null` leaves such blocks out of a layout."""
    chat_tokens: _Words = ()
    """The tokens of the model's chat template. No question and no label may contain them."""
    layout_tokens: _Words = ()
    """The model's markup that is allowed only in a layout."""
    reserved_tokens: _Words = ()
    """The model's markup that no transcript may contain."""


class StoredProfiles(Stored):
    format_version: int = 1
    by_view: dict[str, Profile]


def stored_profiles(folder: Path) -> dict[str, Profile]:
    """Return the profiles that a model was trained with, by the name of their view. Other models have none."""
    path = Path(folder) / PROFILES_FILE
    if not path.is_file():
        return {}
    return read_stored(StoredProfiles, path, remedy="Build the view again, or export the model again.").by_view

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
    """Pad a longer crop with white, down to this ratio."""
    min_edge: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Scale a smaller crop up until its short side is this long."""


class _Decoding(ClosedModel):
    max_new_tokens: PositiveInt | None = None
    """The longest answer that `evaluate` and `parse` wait for. A lower `--max-new-tokens` still holds."""


class Penalties(ClosedModel):
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    """Taken from the score of each token that the answer already holds."""
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] = 0
    """The same, for each time that it holds it."""
    repetition_penalty: Annotated[float, Field(gt=0, le=10)] = 1
    """Divides the score of each token of the prompt or the answer."""
    no_repeat_ngram_size: PositiveInt | None = None
    """No run of so many tokens may come twice. vLLM needs the model maker's logits processor for it."""


class Profile(ClosedModel):
    """A key that a profile's file leaves out comes from the profile that it extends."""

    note_keys = frozenset({"name", "description", "notes"})

    extends: str | None = None
    """A built-in or installed profile. Unset in a file of your own, it is the view's `model_family`, or `default`."""
    model_types: _Words = ()
    """The `model_type`, in config.json, of the weights that it was made for. Empty means any."""
    weights: _Words = ()
    """The Hub ids of those weights."""
    image_placeholder: Literal["<image>"] = "<image>"
    """VERL knows no other; the model's chat template turns it into the model's own."""
    system_prompt: str | None = None
    """Write `null` for rows with no system turn. Left out, it is inherited, and `default` has one."""
    task: dict[Task | Literal["default"], str] = {}
    """The user turn, as a sandboxed Jinja template of `image_placeholder`, `task`, `question` and `boxed`."""
    target_serialization: dict[Task, str] = {}
    """Each task's label format."""
    label_template: dict[TaskName, str] = {}
    """Plain text around a task's label, with `{{ label }}` in its place. Scoring takes it off again."""
    crop: _CropLimits = _CropLimits()
    image_transform: dict[Task, ImageTransform] = {}
    processor: dict[TaskName, dict[str, JsonValue]] = {}
    """By task, the options of the model's processor, as vLLM takes them in `mm_processor_kwargs`."""
    decoding: dict[TaskName, _Decoding] = {}
    """By task."""
    penalties: dict[TaskName, Penalties] = {}
    """By task, what `parse` asks for against repeats. `evaluate` and training use none."""
    reads_pages: Literal["whole", "by_layout"] = "whole"
    """Whether the model reads a page in one answer, or each crop of a layout: its own, if it has that task."""
    layout_types: dict[str, str | None] = {}
    """The model's name for a category, where it has another. `null` leaves such blocks out of a layout."""
    chat_tokens: _Words = ()
    """The tokens of the model's chat template, which may stand in no question and no answer."""
    layout_tokens: _Words = ()
    """The model's markup that may stand only in a layout."""
    reserved_tokens: _Words = ()
    """The model's markup, which may not stand in a transcript."""


class StoredProfiles(Stored):
    format_version: int = 1
    by_view: dict[str, Profile]


def stored_profiles(folder: Path) -> dict[str, Profile]:
    """Return the profiles that a model was trained with, by the name of their view. Other models have none."""
    if not (path := Path(folder) / PROFILES_FILE).is_file():
        return {}
    return read_stored(StoredProfiles, path, remedy="Build the view again, or export the model again.").by_view

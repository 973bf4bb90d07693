"""A model profile: its prompts, label formats and crop rules, all as data."""

import logging
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import Field

from ocr_schema import ConfigError, Task, ViewConfig
from ocr_schema.closed_model import ClosedModel, did_you_mean
from ocr_schema.configs.loading import load_config
from ocr_schema.configs.view import ImageTransform

logger = logging.getLogger(__name__)

IMAGE_PLACEHOLDER = "<image>"
_QUESTION_TEMPLATE = (
    "{% if image_placeholder %}{{ image_placeholder }}\n{% endif %}{{ question }}"
    "{% if boxed and 'boxed' not in question %}\nPut the final answer in \\boxed{}.{% endif %}"
)
_BUILT_IN = {path.stem: path for path in (Path(__file__).parent / "profiles").glob("*.yaml")}


class _CropLimits(ClosedModel):
    max_edge_ratio: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None
    """Pad a longer crop with white, down to this ratio."""
    min_edge: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Scale a smaller crop up until its short side is this long."""


class Profile(ClosedModel):
    note_keys = frozenset({"name", "description", "notes"})

    image_placeholder: Literal["<image>"] = "<image>"
    """VERL knows no other; the model's chat template turns it into the model's own."""
    system_prompt: str | None = None
    """Unset, rows have no system turn."""
    task: dict[Task | Literal["default"], str] = {}
    """The user turn, as a sandboxed Jinja template of `image_placeholder`, `task`, `question` and `boxed`."""
    target_serialization: dict[Task, str] = {}
    crop: _CropLimits = _CropLimits()
    image_transform: dict[Task, ImageTransform] = {}
    layout_types: dict[str, str] = {}
    """The model's name for a category, where it has another."""
    reserved_tokens: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """The model's markup, which may not stand in a transcript."""

    def template(self, task: Task) -> str:
        """Return the task's template, having tried it."""
        if task != "question":
            render_prompt(template := self.task.get(task, self.task.get("default", "")), task)
            return template
        template = self.task.get(task, _QUESTION_TEMPLATE)
        for has_image in (True, False):
            prompts = {render_prompt(template, task, question, has_image=has_image) for question in ("a", "b")}
            if len(prompts) == 1:
                raise ConfigError("the question prompt leaves the question out. Put {{ question }} in it.")
        return template


def render_prompt(template: str, task: Task, question: str = "", *, has_image: bool = True, boxed: bool = False) -> str:
    placeholder = IMAGE_PLACEHOLDER * has_image
    try:
        prompt = _compiled(template).render(image_placeholder=placeholder, task=task, question=question, boxed=boxed)
    except Exception as error:  # noqa: BLE001 (a user's template can raise anything)
        raise ConfigError(f"the {task} prompt cannot be rendered: {error}. Correct its template.") from None
    if prompt.count(IMAGE_PLACEHOLDER) != has_image:
        raise ConfigError(
            f"the {task} prompt is {prompt[:200]!r}. Put {{{{ image_placeholder }}}} in it exactly once, "
            f"and no other {IMAGE_PLACEHOLDER}."
        )
    return prompt


@cache
def _compiled(template: str) -> Template:
    return ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True).from_string(template)


@cache
def _built_in(name: str) -> Profile:
    return load_config(Profile, _BUILT_IN[name])


def load_profile(config: ViewConfig) -> tuple[str, Profile]:
    """Return the view's profile with its name. A user's file starts from the model family's profile."""
    family = config.model_family if config.model_family in _BUILT_IN else "default"
    chosen = config.prompt_profile or family
    if chosen in _BUILT_IN:
        if config.model_family and config.model_family != family and not config.prompt_profile:
            hint = did_you_mean(config.model_family, _BUILT_IN)
            logger.warning("model_family %r has no profile, so `default` is used. %s", config.model_family, hint)
        return chosen, _built_in(chosen)
    if not chosen.endswith((".yaml", ".yml")):
        raise ConfigError(
            f"prompt_profile {chosen!r} is neither built in nor a YAML file. {did_you_mean(chosen, _BUILT_IN)}"
        )
    base, own = _built_in(family), load_config(Profile, Path(chosen))
    changes = {key: getattr(own, key) for key in own.model_fields_set}
    changes["target_serialization"] = base.target_serialization | own.target_serialization
    changes["task"] = own.task if "default" in own.task else base.task | own.task
    return Path(chosen).stem, base.model_copy(update=changes)

"""A view's config and profile, resolved into what each task's rows look like."""

import logging
import re
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from ocr_rewards import Reward, RewardError
from ocr_rewards.formats import FormatError, LabelFormat, built_in_formats, label_format
from ocr_schema import TASKS, ConfigError, Profile, Stage, Task, ViewConfig, load_profile, profile_names
from ocr_schema.configs import ImageTransform, SplitPolicy, did_you_mean, is_yaml_file
from ocr_schema.images import CropRule
from ocr_schema.profiles import MEDIA_TOKENS, MODEL_FAMILIES, prompt_template, render_prompt
from ocr_schema.tasks import TASK_KINDS
from ocr_schema.vocabulary import ImageMode

logger = logging.getLogger(__name__)

PAGE_REWARD, CHECKS_REWARD, BOXED_REWARD = "page_markdown_v1", "unit_tests_v1", "boxed_answer_v1"


@dataclass(frozen=True)
class TaskRecipe:
    system_prompt: str | None
    template: str
    user_prompt: str
    """The template as rendered for a row with an image. A question's is rendered for each row."""
    prompt_template_id: str
    target_format: str
    layout_types: dict[str, str | None]
    reserved_tokens: tuple[str, ...]
    crop_rule: CropRule
    reward: str | None
    """None where each row's ground truth decides."""
    label_template: str | None = None
    chat_tokens: tuple[str, ...] = field(default=(), compare=False)
    """Those of `reserved_tokens` that may not stand in a question either."""

    @property
    def format(self) -> LabelFormat:
        return label_format(self.target_format, self.label_template)

    def reward_or(self, default: str) -> str:
        """Return the task's reward as a row stores it, given the one that fits the row's ground truth."""
        return self.reward or _told_the_format(default, self.target_format, self.label_template)

    @cached_property
    def reserved_token_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.reserved_tokens)))


@dataclass(frozen=True)
class Recipe:
    """All that decides a row's content. It goes into each unit's key."""

    view_name: str
    stage: Stage
    image_mode: ImageMode
    profile_name: str
    tasks: dict[Task, TaskRecipe]
    split_policy: SplitPolicy
    train_on_benchmarks: bool
    max_aspect_ratio: float
    drop_blank: bool
    rows_per_shard: int | None
    max_shard_bytes: int
    profile: Profile = field(compare=False)
    """With the view's own changes. What it does to rows is in `tasks`."""


def resolve_recipe(config: ViewConfig) -> Recipe:
    assert config.name is not None
    profile_name, profile = _resolve_profile(config)
    for task, name in config.target_serialization.items():
        _check_format(task, name, None)
    for task, transform in config.image_transform.items():
        _check_transform(task, transform)
    formats = profile.target_serialization
    included = {task for rule in config.include for task in rule.tasks or formats}
    if without_format := sorted(included - formats.keys()):
        task = without_format[0]
        plainest = built_in_formats(task)[-1]
        raise ConfigError(
            f"The profile {profile_name} has no label format for {task}. Choose another prompt_profile, or to train "
            f"on the stored label add `target_serialization: {{{task}: {plainest}}}`."
        )
    return Recipe(
        view_name=config.name,
        stage=config.stage,
        image_mode=config.image_mode,
        profile_name=profile_name,
        tasks={task: _task_recipe(task, config, profile) for task in TASKS if task in included},
        split_policy=config.split_policy,
        train_on_benchmarks=config.train_on_benchmarks,
        max_aspect_ratio=config.image_policy.filter.max_aspect_ratio,
        drop_blank=config.image_policy.filter.drop_blank,
        rows_per_shard=config.shard_policy.rows_per_shard,
        max_shard_bytes=config.shard_policy.max_shard_mb * 10**6,
        profile=profile,
    )


def _resolve_profile(config: ViewConfig) -> tuple[str, Profile]:
    """Return the view's profile with its name. The view's own formats and transforms replace the profile's."""
    base = config.model_family if config.model_family and config.model_family in MODEL_FAMILIES else "default"
    if (family := config.model_family) and family not in (base, config.prompt_profile):
        if family in profile_names():
            logger.warning("model_family does not take %r. Give it as prompt_profile, or under `extends`.", family)
        elif not config.prompt_profile:
            hint = did_you_mean(family, MODEL_FAMILIES)
            logger.warning("model_family %r has no profile, so `default` is used. %s", family, hint)
    chosen = config.prompt_profile or base
    profile = load_profile(chosen, base=base)
    changes = {key: getattr(profile, key) | getattr(config, key) for key in ("target_serialization", "image_transform")}
    return Path(chosen).stem if is_yaml_file(chosen) else chosen, profile.model_copy(update=changes)


def _task_recipe(task: Task, config: ViewConfig, profile: Profile) -> TaskRecipe:
    target_format, label_template = profile.target_serialization[task], profile.label_template.get(task)
    transform = profile.image_transform.get(task) or ImageTransform()
    try:
        own_format = _check_format(task, target_format, label_template)
        template = prompt_template(profile, task)
        _check_transform(task, transform)
    except ConfigError as error:
        raise ConfigError(f"prompt_profile {config.prompt_profile}: {error}") from None
    reserved = MEDIA_TOKENS + profile.chat_tokens + (profile.layout_tokens if task != "layout" else ())
    if not own_format.tokens:
        reserved += profile.reserved_tokens
    reward = _reward(task, config, own_format)
    return TaskRecipe(
        system_prompt=profile.system_prompt,
        template=template,
        user_prompt=render_prompt(template, task, "{{ question }}" if task == "question" else ""),
        prompt_template_id=f"{task}_default_v1",
        target_format=target_format,
        layout_types=profile.layout_types if task == "layout" else {},
        reserved_tokens=reserved,
        crop_rule=CropRule.of(profile, task, config.image_policy.format),
        reward=reward and _told_the_format(reward, target_format, label_template),
        label_template=label_template,
        chat_tokens=MEDIA_TOKENS + profile.chat_tokens,
    )


def _reward(task: Task, config: ViewConfig, own_format: LabelFormat) -> str | None:
    options = config.reward_payload.options_for(task)
    if choice := config.reward_profile.by_task.get(task, config.reward_profile.default):
        weights, penalty = dict(choice.weights), choice.repetition_penalty
    elif task in ("page", "question"):
        return None
    else:  # the formats of the first release keep their first default
        natural = Reward() if own_format.is_scored_as_written else Reward.parse(own_format.reward)
        weights, penalty = dict(natural.weights), natural.repetition_penalty
    if task == "page" and config.stage in ("sft", "preference"):  # whose rows hold a label, and no checks
        weights = {PAGE_REWARD if name == CHECKS_REWARD else name: weight for name, weight in weights.items()}
    try:
        return str(Reward(weights, repetition_penalty=penalty, **options))  # type: ignore[arg-type]
    except RewardError as error:
        raise ConfigError(f"reward_profile, for {task}: {error}") from None


@cache
def _told_the_format(reward: str, name: str, template: str | None) -> str:
    if label_format(name, template).is_scored_as_written:
        return reward
    return str(replace(Reward.parse(reward), format=name, template=template))


def _check_transform(task: Task, transform: ImageTransform) -> None:
    if transform.wrap_line and task != "text":
        raise ConfigError(f"image_transform.{task}: wrap_line would cut a {task} apart. Use it for text alone.")
    if transform.trim_margins and not TASK_KINDS[task].category:
        raise ConfigError(f"image_transform.{task}: trim_margins would move the boxes of a page. Use it for crops.")


def _check_format(task: Task, name: str, template: str | None) -> LabelFormat:
    try:
        found = label_format(name, template)
        Reward.parse(found.reward)
    except (FormatError, RewardError) as error:
        raise ConfigError(f"The label format for {task}: {error}") from None
    if task not in found.tasks:
        hint = did_you_mean(name, built_in_formats(task))
        raise ConfigError(f"target_serialization.{task}: {name!r} is no format for {task}. {hint}")
    return found

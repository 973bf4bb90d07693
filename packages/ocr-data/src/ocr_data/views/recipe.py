"""A view's config and profile, resolved into what each task's rows look like."""

import re
from dataclasses import dataclass
from functools import cached_property

from ocr_data.images.shapes import CropRule
from ocr_data.views.labels import CHAT_TOKENS, MEDIA_TOKENS, MINERU_TOKENS, SERIALIZERS
from ocr_data.views.profile import Profile, load_profile, render_prompt
from ocr_rewards import Reward, RewardError
from ocr_schema import TASKS, ConfigError, Stage, Task, ViewConfig
from ocr_schema.closed_model import did_you_mean
from ocr_schema.configs.rows import SplitPolicy
from ocr_schema.configs.view import ImageTransform
from ocr_schema.vocabulary import ImageMode

PAGE_REWARD, CHECKS_REWARD, BOXED_REWARD = "page_markdown_v1", "unit_tests_v1", "boxed_answer_v1"


@dataclass(frozen=True)
class TaskRecipe:
    system_prompt: str | None
    template: str
    user_prompt: str
    """The template as rendered for a row with an image. A question's is rendered for each row."""
    prompt_template_id: str
    target_format: str
    layout_types: dict[str, str]
    reserved_tokens: tuple[str, ...]
    crop_rule: CropRule
    reward: str | None
    """None where each row's truth decides."""

    @cached_property
    def reserved_token_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.reserved_tokens)))


@dataclass(frozen=True)
class Recipe:
    """All that decides a row's content. Its `repr` goes into each unit's key."""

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


def resolve_recipe(config: ViewConfig) -> Recipe:
    assert config.name is not None
    profile_name, profile = load_profile(config)
    for task, name in config.target_serialization.items():
        _check_serializer(task, name)
    formats = profile.target_serialization | config.target_serialization
    included = {task for rule in config.include for task in rule.tasks or formats}
    if without_format := sorted(included - formats.keys()):
        task = without_format[0]
        *_, plainest = (name for name, serializer in SERIALIZERS.items() if task in serializer.tasks)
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
    )


def _task_recipe(task: Task, config: ViewConfig, profile: Profile) -> TaskRecipe:
    target_format = config.target_serialization.get(task) or profile.target_serialization[task]
    _check_serializer(task, target_format)
    reserved = MEDIA_TOKENS + CHAT_TOKENS + (MINERU_TOKENS if task != "layout" else ())
    if not SERIALIZERS[target_format].has_own_markup:
        reserved += profile.reserved_tokens
    transform = config.image_transform.get(task) or profile.image_transform.get(task) or ImageTransform()
    limits = {} if task == "layout" else profile.crop.model_dump()
    try:
        template = profile.template(task)
    except ConfigError as error:
        raise ConfigError(f"prompt_profile {config.prompt_profile}: {error}") from None
    return TaskRecipe(
        system_prompt=profile.system_prompt,
        template=template,
        user_prompt=render_prompt(template, task, "{{ question }}" * (task == "question")),
        prompt_template_id=f"{task}_default_v1",
        target_format=target_format,
        layout_types=profile.layout_types if task == "layout" else {},
        reserved_tokens=reserved,
        crop_rule=CropRule(**limits, **transform.model_dump(), format=config.image_policy.format),
        reward=_reward(task, config),
    )


def _reward(task: Task, config: ViewConfig) -> str | None:
    options = config.reward_payload.options_for(task)
    if not (choice := config.reward_profile.by_task.get(task, config.reward_profile.default)):
        return None if task in ("page", "question") else str(Reward(**options))  # type: ignore[arg-type]
    weights = choice.weights
    if task == "page" and config.stage in ("sft", "preference"):  # whose rows hold a label, and no checks
        weights = {PAGE_REWARD if name == CHECKS_REWARD else name: weight for name, weight in weights.items()}
    try:
        return str(Reward(weights, repetition_penalty=choice.repetition_penalty, **options))
    except RewardError as error:
        raise ConfigError(f"reward_profile, for {task}: {error}") from None


def _check_serializer(task: Task, name: str) -> None:
    if name not in (choices := [choice for choice, serializer in SERIALIZERS.items() if task in serializer.tasks]):
        raise ConfigError(
            f"target_serialization.{task}: {name!r} is no format for {task}. {did_you_mean(name, choices)}"
        )

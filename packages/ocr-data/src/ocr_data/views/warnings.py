"""Warn of what a built view holds that its config's author may not have meant."""

import logging

from ocr_data.views.plan import ViewPlan
from ocr_data.views.rows.recipe import TaskRecipe
from ocr_rewards import Reward
from ocr_rewards.formats.layout import CONTINUES
from ocr_schema import Task, ViewConfig, ViewManifest

logger = logging.getLogger(__name__)


def warn_about_view(config: ViewConfig, plan: ViewPlan, manifest: ViewManifest) -> None:
    if config.exclude and "excluded" not in manifest.deselected:
        logger.warning("`exclude` matched no row.")
    if pages := manifest.repairs.get("needs_new_export"):
        logger.warning(
            "%s pages were exported in another shape than a viewer shows, as faxes were. Export their sources again, "
            "and then build the view. `ocr-data validate-canonical` names the files.",
            f"{pages:,}",
        )
    _warn_of_splits(config, plan, manifest)
    for task in sorted({count.task for count in manifest.row_counts}):
        own = plan.recipe.tasks[task]
        _warn_of_idle_limits(task, own)
        if task in ("layout", "table") and task not in config.reward_profile.by_task:
            _warn_of_edit_similarity(task, own)
        if CONTINUES in own.format.tokens:
            _warn_of_old_exports(plan)


def _warn_of_splits(config: ViewConfig, plan: ViewPlan, manifest: ViewManifest) -> None:
    policy, held_out = config.split_policy, {unit.selection.held_out_as for unit in plan.units}
    if config.stage != "eval" and policy.train_ratio and held_out != {None}:
        names = ", ".join(
            dict.fromkeys(unit.selection.source_name for unit in plan.units if unit.selection.held_out_as)
        )
        logger.warning("%s is a benchmark, so it is all in test. To train on it, set train_on_benchmarks.", names)
    for split in ("train", "val"):
        if None in held_out and policy.ratios[split] and split not in manifest.splits:
            remedy = "Set `upstream: false`" if policy.upstream else f"Raise {split}_ratio"
            logger.warning("No %s fell into %s. %s if you need it.", policy.level, split, remedy)


def _warn_of_idle_limits(task: Task, recipe: TaskRecipe) -> None:
    rule = recipe.crop_rule
    if (rule.sheet or rule.wrap_line) and (rule.max_edge_ratio or rule.min_edge):
        logger.warning(
            "The profile's `crop` limits have no effect on %s, whose size is set by %s. "
            "To say so, write `crop: {}` in a profile of your own.",
            task,
            "sheet" if rule.sheet else "wrap_line",
        )


def _warn_of_edit_similarity(task: Task, recipe: TaskRecipe) -> None:
    natural = Reward.parse(recipe.format.reward).weights
    if recipe.reward and Reward.parse(recipe.reward).weights == Reward().weights != natural:
        logger.warning(
            "The %s rows are scored by edit similarity, which pays for the markup even if every %s is wrong. "
            "Add `reward_profile: {by_task: {%s: %s}}` to the view.",
            task,
            "box" if task == "layout" else "cell",
            task,
            max(natural, key=natural.__getitem__),
        )


def _warn_of_old_exports(plan: ViewPlan) -> None:
    for name, source in plan.sources.items():
        if (source.manifest.adapter, source.manifest.adapter_version) == ("mineru", 1):
            logger.warning("%s was exported without MinerU's marks of continued paragraphs. Export it again.", name)

"""From a view's config to its units: one for each canonical part that it draws on."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ocr_data.canonical.folders import source_names_in
from ocr_data.errors import DataError
from ocr_data.units.workers import Workers
from ocr_data.views.crop_store import CropStore
from ocr_data.views.dedup.decontamination import decontaminate
from ocr_data.views.dedup.duplicates import group_duplicates
from ocr_data.views.mixture import check_patterns_match
from ocr_data.views.rows.recipe import Recipe, resolve_recipe
from ocr_data.views.selection.hard_examples import apply_scores, with_mean_scores
from ocr_data.views.selection.records import Selection, applies_to, select_parts
from ocr_data.views.selection.sampling import apply_sample
from ocr_data.views.writing.unit import ViewUnit
from ocr_schema import ConfigError, Source, StoreError, ViewConfig
from ocr_schema.configs import REST, TaskMixture, did_you_mean
from ocr_schema.manifests import RowCount
from ocr_schema.source import source_in_use

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ViewPlan:
    recipe: Recipe
    sources: dict[str, Source]
    store: CropStore
    units: list[ViewUnit]
    workers: Workers


def view_paths(config: ViewConfig) -> tuple[Path, Path]:
    """Return the canonical root and the view's folder."""
    if not (config.name and config.paths.canonical_root and config.paths.view_root):
        raise ConfigError("A view needs `name` and both of its `paths`. `load_view_config` fills them in.")
    return config.paths.canonical_root, config.paths.view_root


@contextmanager
def planned(config: ViewConfig, workers: Workers | None) -> Iterator[ViewPlan]:
    """Plan the view, and keep its sources from being exported again while the plan is in use."""
    canonical_root, _ = view_paths(config)
    workers = workers or Workers()
    workers = replace(workers, num_workers=workers.num_workers or config.execution.view_workers)
    recipe, store = resolve_recipe(config), CropStore(canonical_root)
    with ExitStack() as locks:
        sources = {}
        for name in source_names(config, canonical_root):
            locks.enter_context(source_in_use(canonical_root, name))
            sources[name] = Source.open(canonical_root, name)
            _check_source(sources[name], config)
        selections = [
            selection for source in sources.values() for selection in select_parts(source, config, tuple(recipe.tasks))
        ]
        if config.task_mixture:
            _check_mixture_early(config.task_mixture, selections)
        if config.score_file:
            selections = with_mean_scores(selections, config.score_file, workers)
        if config.scores:
            tokens, is_paired = recipe.profile.chat_tokens, config.stage == "preference"
            selections = apply_scores(selections, config.scores, workers, tokens, keep_answers=is_paired)
        for rule in config.sample:
            selections = apply_sample(selections, rule, workers)
        if config.decontaminate:
            selections = decontaminate(selections, config.decontaminate, view_paths(config), workers)
        selections = group_duplicates(selections, config.split_policy, workers)
        units = [ViewUnit(selection, sources[selection.source_name].roots, recipe, store) for selection in selections]
        yield ViewPlan(recipe, sources, store, units, workers)


def merge_row_counts(counts: list[list[RowCount]]) -> tuple[RowCount, ...]:
    merged: dict[tuple[str, ...], RowCount] = {}
    for count in (count for unit in counts for count in unit):
        key = count.task, count.source_name, count.split
        merged[key] = count.model_copy(update={"rows": count.rows + merged[key].rows}) if key in merged else count
    return tuple(merged[key] for key in sorted(merged))


def no_rows_error(plan: ViewPlan, dropped: dict[str, int]) -> DataError:
    if dropped:
        cause = "All were dropped: " + ", ".join(f"{rows:,} {reason}" for reason, rows in dropped.items())
    else:
        held = {name: source.manifest.report.task_records for name, source in plan.sources.items()}
        cause = "No record matches `include`. The sources hold: " + "; ".join(
            f"{name} " + ", ".join(f"{rows:,} {task}" for task, rows in records.items() if rows)
            for name, records in held.items()
        )
    return DataError(f"The view {plan.recipe.view_name} would have no rows. {cause}. Check its filters and sources.")


def source_names(config: ViewConfig, canonical_root: Path) -> list[str]:
    if not (present := source_names_in(canonical_root)):
        raise StoreError(f"{canonical_root} has no sources. Run `ocr-data export-source`, or correct canonical_root.")
    groups = config.task_mixture.groups.values() if config.task_mixture else ()
    sections = {"include": config.include, "exclude": config.exclude, "sample": config.sample, "task_mixture": groups}
    for section, rules in sections.items():
        for rule in rules:
            for name in rule.sources or ():
                if name not in present:
                    raise StoreError(
                        f"`{section}` names the source {name!r}, which is not in {canonical_root}. "
                        f"Export it first. {did_you_mean(name, present)}"
                    )
    return [name for name in present if any(applies_to(rule, name) for rule in config.include)]


def _check_mixture_early(mixture: TaskMixture, selections: list[Selection]) -> None:
    """Refuse a misspelt weight before hours of cutting. Filters may still empty a part."""
    names = {name for own in selections for name in (own.tasks if mixture.by == "task" else [own.source_name])}
    check_patterns_match(mixture, {*mixture.groups, REST} if mixture.groups else names)


def _check_source(source: Source, config: ViewConfig) -> None:
    name = source.manifest.source_name
    asked = {task for rule in config.include if applies_to(rule, name) for task in rule.tasks or ()}
    exported = set(source.manifest.tasks)
    if "layout" in exported:
        exported.add("page")  # a view composes pages from their regions
    if missing := sorted(asked - exported):
        logger.warning("%s was exported without %s, so it adds no such rows.", name, ", ".join(missing))
    for file in (file for part in source.manifest.parts.values() for file in part.values()):
        path = source.canonical_root / file.path
        if not file.is_at(path):
            raise StoreError(f"{path} is missing or cut short. Export {name} again.")

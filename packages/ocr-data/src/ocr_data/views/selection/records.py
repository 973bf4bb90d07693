"""Choose one part's records by a view's `include`, `exclude` and `sample`. Joins never leave the part."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ocr_data.canonical.part import Part, parts_of
from ocr_data.views.drops import DropReason
from ocr_data.views.selection.measures import judged_as_pages, with_measures
from ocr_schema import TASKS, Source, Task, ViewConfig, ids
from ocr_schema.configs import REST, RowFilter, SampleRule, Where
from ocr_schema.tasks import CROP_TRANSCRIPTS

Overlaps = dict[tuple[str, Task | None], tuple[DropReason, str]]
"""By page and task, why its rows are dropped. None stands for all tasks."""


class ScoredPair(NamedTuple):
    """Two responses to one record, of which the first scored higher."""

    best: str | None
    """None for the label."""
    worst: str


@dataclass(frozen=True, kw_only=True)
class Selection(Part):
    """One part of one source, with the rules that bear on that source and what the steps across parts decided."""

    tasks: tuple[Task, ...]
    include: tuple[RowFilter, ...]
    exclude: tuple[RowFilter, ...] = ()
    composes_pages: bool = False
    held_out_as: str | None = None
    """The one split that a benchmark goes to."""
    takes_further_pairs: bool = False
    """Outside a preference view, an image's further pairs would only repeat or contradict its label."""
    scored: dict[str, ScoredPair | None] | None = None
    """By record, if the view has `scores`; None for a record whose responses all scored alike."""
    samples: tuple[tuple[SampleRule, int], ...] = ()
    """Each rule with the highest rank that it keeps in this part, or -1."""
    overlaps: Overlaps = field(default_factory=dict)

    shared_splits: dict[str, str] = field(default_factory=dict)
    """The split of each document or page that has a duplicate."""
    mean_scores: dict[str, float] | None = None
    """By record, if the view has a `score_file`."""

    def sampled(self, rule: SampleRule, highest_rank: int) -> "Selection":
        # The count is left out: another count changes only the parts whose highest rank it changes.
        return replace(
            self, samples=(*self.samples, (rule.model_copy(update={"count": 0, "sources": None}), highest_rank))
        )

    def all_records(self) -> pl.LazyFrame:
        """Return the records of the chosen tasks, before any rule."""
        return pl.concat([self._pages() if task == "page" else self.scan(task) for task in self.tasks])

    def groups(self, rules: Mapping[str, RowFilter]) -> pl.LazyFrame:
        """Return each record's `group`: the first whose rule it matches."""
        own = {name: rule for name, rule in rules.items() if applies_to(rule, self.source_name)}
        group = pl.coalesce(*(pl.when(_matches_any([own[name]])).then(pl.lit(name)) for name in own), pl.lit(REST))
        return self._measured(own.values()).select("record_id", group=group)

    def _measured(self, rules: Iterable[RowFilter]) -> pl.LazyFrame:
        documents = self.scan("documents").select("document_id", "source_document_id", "upstream_split")
        records = self.all_records().join(documents, on="document_id", how="left")
        return with_measures(records, self, {column for rule in rules for column in rule.where}, self.mean_scores)

    def records(self, *further_rules: RowFilter) -> pl.LazyFrame:
        """Return the included records, with `deselected` giving the reason for those that do not stay."""
        records = self._measured([*self.include, *self.exclude, *(rule for rule, _ in self.samples), *further_rules])
        records = records.filter(_matches_any(self.include))
        records = records.with_columns(deselected=pl.when(_matches_any(self.exclude)).then(pl.lit("excluded")))
        if not self.takes_further_pairs:
            further = pl.when(pl.col("quality_flags").list.contains("further_pair")).then(pl.lit("further_pair"))
            records = records.with_columns(deselected=pl.coalesce("deselected", further))
        if self.scored is not None:
            reasons = {record_id: None if pair else "scores_alike" for record_id, pair in self.scored.items()}
            reason = pl.col("record_id").replace_strict(reasons, default="not_scored", return_dtype=pl.String)
            records = records.with_columns(deselected=pl.coalesce("deselected", reason))
        for rule, highest_rank in self.samples:
            keys = _keys_in_scope(records, rule)
            ranks = _ranks(keys, rule.seed)
            kept = keys.filter(ranks <= np.uint64(highest_rank)) if highest_rank >= 0 else keys.clear()
            left_out = _in_scope(rule) & ~_key(rule).is_in(kept.implode())
            records = records.with_columns(
                deselected=pl.when(left_out).then(pl.lit("not_sampled")).otherwise("deselected")
            )
        return records

    def _pages(self) -> pl.LazyFrame:
        """Return the stored page records, and one for each other page whose whole layout is known."""
        stored = self.scan("page")
        if not self.composes_pages:
            return stored
        composed = self.scan("layout").join(stored.select("page_id"), on="page_id", how="anti")
        composed = judged_as_pages(composed, self)
        record_id = pl.col("record_id").str.replace("^layout", "page")
        return pl.concat([stored, composed.with_columns(record_id, task=pl.lit("page"))])


def select_parts(source: Source, config: ViewConfig, view_tasks: tuple[Task, ...]) -> list[Selection]:
    name = source.manifest.source_name
    include, exclude = _rules_for(name, config.include), _rules_for(name, config.exclude)
    wanted = {task for rule in include for task in rule.tasks or TASKS}
    # A view of all tasks would otherwise hold every word twice.
    composes_pages = view_tasks == ("page",) or any("page" in (rule.tasks or ()) for rule in include)
    composes_pages &= any(source.manifest.report.task_records.get(task) for task in CROP_TRANSCRIPTS)
    held_out_as = None
    if source.manifest.is_benchmark and not config.train_on_benchmarks:
        held_out_as = "val" if config.split_policy.val_ratio == 1 else "test"
    selections = []
    for part in parts_of(source):
        held = {*part.files, "page"} if composes_pages and "layout" in part.files else set(part.files)
        if tasks := tuple(task for task in view_tasks if task in wanted & held):
            selections.append(
                Selection(
                    name,
                    part.part,
                    part.files,
                    tasks=tasks,
                    include=include,
                    exclude=exclude,
                    composes_pages=composes_pages,
                    held_out_as=held_out_as,
                    takes_further_pairs=config.stage == "preference",
                )
            )
    return selections


def lowest_ranks(rule: SampleRule, selection: Selection) -> NDArray[np.uint64]:
    """Return the ranks of the part's keys that the rule could keep, sorted."""
    return np.sort(_ranks(_keys_in_scope(selection.records(rule), rule), rule.seed))[: rule.count].copy()


def applies_to(rule: RowFilter, source_name: str) -> bool:
    return rule.sources is None or source_name in rule.sources


def _rules_for(source_name: str, rules: Iterable[RowFilter]) -> tuple[RowFilter, ...]:
    return tuple(rule.model_copy(update={"sources": None}) for rule in rules if applies_to(rule, source_name))


def _in_scope(rule: SampleRule) -> pl.Expr:
    return pl.col("deselected").is_null() & _matches_any([rule])


def _key(rule: SampleRule) -> pl.Expr:
    return pl.coalesce(f"{rule.level}_id", "document_id")  # a question may have no page


def _keys_in_scope(records: pl.LazyFrame, rule: SampleRule) -> pl.Series:
    return records.filter(_in_scope(rule)).select(_key(rule).unique()).collect().to_series()


def _ranks(keys: pl.Series, seed: int) -> NDArray[np.uint64]:
    return np.fromiter((ids.sample_rank(seed, key) for key in keys.to_list()), np.uint64, len(keys))


def _matches_any(rules: Iterable[RowFilter]) -> pl.Expr:
    matches = [pl.all_horizontal(pl.col("task").is_in(rule.tasks or TASKS), *_conditions(rule.where)) for rule in rules]
    return pl.any_horizontal(matches) if matches else pl.lit(False)


def _conditions(where: Where) -> Iterable[pl.Expr]:
    for column, condition in where.items():
        if condition.one_of is not None:
            yield _is_one_of(column, condition.one_of)
        if condition.not_in is not None:
            yield ~_is_one_of(column, condition.not_in)
        if condition.contains is not None:
            yield _contains(column, condition.contains)
        if condition.not_contains is not None:
            yield ~_contains(column, condition.not_contains)
        if condition.at_least is not None:
            yield (pl.col(column) >= condition.at_least).fill_null(False)
        if condition.at_most is not None:
            yield (pl.col(column) <= condition.at_most).fill_null(False)


def _is_one_of(column: str, values: tuple[str | None, ...]) -> pl.Expr:
    choices = pl.Series([value for value in values if value is not None], dtype=pl.String).implode()
    if column == "quality_flags":
        is_flagged = pl.col(column).list.eval(pl.element().is_in(choices)).list.any()
        return is_flagged | ((pl.col(column).list.len() == 0) & (None in values))
    # An empty column matches only `null`; left to SQL's rules, it would fail a condition and its opposite alike.
    return pl.col(column).is_in(choices).fill_null(None in values)


def _contains(column: str, values: tuple[str, ...]) -> pl.Expr:
    if column == "quality_flags" or not values:
        return _is_one_of(column, values)
    return pl.col(column).str.contains_any(list(values)).fill_null(False)

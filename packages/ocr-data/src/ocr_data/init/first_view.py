"""The config of a first view: its tasks, a profile that can write them, and a split that holds some out."""

import json
from collections import Counter
from collections.abc import Mapping
from itertools import count, islice
from pathlib import Path
from textwrap import wrap
from typing import NamedTuple

from ocr_data.errors import DataError
from ocr_data.init.candidates import Candidate
from ocr_data.sources.splits import split_in_path
from ocr_rewards import Reward
from ocr_rewards.formats import label_format
from ocr_schema import ids, load_profile, profile_names
from ocr_schema.configs import SplitPolicy, is_yaml_file
from ocr_schema.tasks import CROP_TRANSCRIPTS

_CROP_TASKS = ("layout", *CROP_TRANSCRIPTS)
_COMMENT_WIDTH = 110
_DOCUMENTS_TRIED = 2000
_VIEW = """\
# A first view: the rows that one model trains on. The manual's view reference has the other keys.
name: {view}
stage: {stage} # sft, rlvr, preference or eval
paths:
  canonical_root: ../canonical
  view_root: ../views/{view}

# What the model expects: its prompts, label formats and images. Give a file of your own, or one of:
# {profiles}
prompt_profile: {profile}

include:
  - tasks: [{tasks}]
    sources: [{sources}]

image_policy:
  materialization:
    mode: source_reference
"""
_REWARDS = """
# How a response is scored, in GRPO and in an evaluation.
reward_profile:
  by_task:
"""
_SPLITS = """
# A document stays in one split. What train and val leave over is test.
split_policy:
{upstream}  train_ratio: {policy.train_ratio}
  val_ratio: {policy.val_ratio}
  seed: {policy.seed}
"""


class FirstView(NamedTuple):
    text: str
    tasks: tuple[str, ...]
    notes: list[str]


def first_view(name: str, stage: str, sources: Mapping[str, Candidate], profile: str | None) -> FirstView:
    counts = sum((source.trial.tasks for source in sources.values()), Counter[str]())
    found = tuple(dict.fromkeys(task for source in sources.values() for task in _view_tasks(source)))
    tasks, left_out = _tasks_of_profile(profile, found, counts) if profile else (found, [])
    profile = profile or _profile(tasks)
    text = _VIEW.format(
        view=name,
        stage=stage,
        profile=config_value(profile),
        profiles="\n# ".join(wrap(", ".join(profile_names()), _COMMENT_WIDTH, break_on_hyphens=False)),
        tasks=", ".join(tasks),
        sources=", ".join(map(json.dumps, sources)),
    )
    text += _rewards_yaml(profile, tasks)
    notes = []
    if left_out:
        lost = ", ".join(left_out)
        notes.append(f"The profile {profile} cannot write the labels of {lost}, so the view leaves that out.")
    if stage != "eval":
        text += _splits_yaml(sources)
        if sum(len(source.trial.documents) for source in sources.values()) == 1:
            notes.append(
                "There is one document, so nothing is held out. To split its pages, set split_policy.level: page."
            )
    return FirstView(text, tasks, notes)


def _splits_yaml(sources: Mapping[str, Candidate]) -> str:
    splits = {split for source in sources.values() for split in source.trial.documents.values() if split}
    if any(path.startswith("hf://") for own in sources.values() for path in own.keys.get("data_file", ())):
        splits |= {split for own in sources.values() for split in map(split_in_path, own.files) if split}
    documents = [
        ids.document_id(name, sample_id)
        for name, source in sources.items()
        for sample_id in islice(source.trial.documents, _DOCUMENTS_TRIED)
    ]
    # A lone train.csv is no split: kept as one, it would leave nothing to validate on.
    upstream = "  upstream: true # keep the dataset's own\n" if splits - {"train"} else ""
    return _SPLITS.format(upstream=upstream, policy=_first_policy(documents))


def _first_policy(documents: list[str]) -> SplitPolicy:
    """Take the first seed that holds some out and trains on most, which few documents leave to chance."""

    def is_usable(policy: SplitPolicy) -> bool:
        splits = list(map(policy.split_of, documents))
        return (
            "train" in splits
            and ("val" in splits or len(splits) == 1)
            and splits.count("train") >= len(splits) * 2 // 3
        )

    return next(filter(is_usable, (SplitPolicy(seed=seed, train_ratio=0.9, val_ratio=0.05) for seed in count(42))))


def _view_tasks(source: Candidate) -> tuple[str, ...]:
    adapter, counts = source.adapter, source.trial.tasks
    if adapter == "omnidocbench":
        return _CROP_TASKS
    # Of a file that holds its images only the start was read, and more rows may come.
    may_hold_any = adapter in ("mineru", "parse", "hybrid_message", "unirec", "pairs") and counts.keys() & _CROP_TASKS
    others = [task for task in ("page", "question") if task in counts]
    return (*(task for task in _CROP_TASKS if may_hold_any or task in counts), *others) or tuple(counts)


def _tasks_of_profile(name: str, found: tuple[str, ...], counts: Counter[str]) -> tuple[tuple[str, ...], list[str]]:
    """Return the tasks that the profile can write, and the others that the dataset has."""
    profile = load_profile(name)
    has_regions = "layout" in counts and counts.keys() & set(CROP_TRANSCRIPTS)
    if profile.reads_pages == "whole" and has_regions and "layout" not in profile.target_serialization:
        found = tuple(dict.fromkeys("page" if task == "layout" else task for task in found))
    tasks = tuple(task for task in found if task in profile.target_serialization)
    if "page" in tasks and not has_regions and label_format(profile.target_serialization["page"]).needs_regions:
        tasks = tuple(task for task in tasks if task != "page")
        if not any(task in counts for task in tasks):
            raise DataError(
                f"The profile {name} writes a page with a box for each region, and the dataset's pages have only "
                "Markdown. Choose another --profile."
            )
    if not any(task in counts or task == "page" for task in tasks):
        raise DataError(
            f"The dataset has {', '.join(counts)}, and the profile {name} writes only "
            f"{', '.join(profile.target_serialization)}. Choose another --profile."
        )
    return tasks, [task for task in found if task not in tasks and task in counts]


def config_value(profile: str) -> str:
    """Try that a profile loads, and return it as a config names it."""
    load_profile(profile)
    return json.dumps(str(Path(profile).absolute()), ensure_ascii=False) if is_yaml_file(profile) else profile


def _profile(tasks: tuple[str, ...]) -> str:
    return "olmocr-2" if tasks == ("page",) else "mineru2.5-2509" if set(tasks) <= set(_CROP_TASKS) else "default"


def _rewards_yaml(profile: str, tasks: tuple[str, ...]) -> str:
    """Pages and questions are left unset, so that each gets the reward that fits its ground truth."""
    lines = []
    for task, name in load_profile(profile).target_serialization.items():
        if task in tasks and task not in ("page", "question"):
            natural = Reward.parse(label_format(name).reward)
            choice = {"weights": dict(natural.weights), "repetition_penalty": natural.repetition_penalty}
            lines.append(f"    {task}: {natural if str(natural) in natural.weights else json.dumps(choice)}\n")
    return _REWARDS + "".join(lines) if lines else ""

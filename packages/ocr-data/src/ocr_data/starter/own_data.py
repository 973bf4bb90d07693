"""Write the source config and a first view for a dataset of the user's."""

import json
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from textwrap import wrap
from typing import Any

from ocr_data.errors import DataError
from ocr_data.sources.data_files import data_files
from ocr_data.starter.recognise import recognise
from ocr_data.starter.trial import Trial, try_source
from ocr_rewards import Reward
from ocr_rewards.formats import label_format
from ocr_schema import SourceConfig, ids, load_profile, profile_names
from ocr_schema.configs.fields import as_list, is_yaml_file
from ocr_schema.configs.rows import SplitPolicy
from ocr_schema.configs.source import DatasetConfig, config_type
from ocr_schema.disk import write_atomically
from ocr_schema.tasks import CROP_TRANSCRIPTS

_CROP_TASKS = ("layout", *CROP_TRANSCRIPTS)
_COMMENT_WIDTH = 110
_COMMENTS = {
    "teachers": "Outputs of `ocr-train parse`, or MinerU's. With several, a label is the answer that most agree with.",
    "task": "What the labels are: page (Markdown of a whole page), text, table or formula.",
    "dollar_maths": r"The labels have maths between dollar signs, which is stored as \( \).",
    "skip_errors": "A malformed sample stops the export. With this on, it is left out and listed.",
}
_VIEW = """\
# A first view: the rows that one model trains on. docs/reference/view.md has the other keys.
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
    sources: [{name}]

image_policy:
  materialization:
    mode: source_reference
"""
_REWARDS = """
# How an answer is scored, in GRPO and in an evaluation.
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


@dataclass(frozen=True)
class DatasetSetup:
    adapter: str
    tasks: tuple[str, ...]
    """Those of the view."""
    source_config: Path
    view_config: Path
    notes: tuple[str, ...]
    """What was passed over, or will stop the export."""


def init_from_dataset(
    root: Path, dataset: str | Path, *, name: str | None = None, profile: str | None = None
) -> DatasetSetup:
    """Recognise a folder, a file or an `hf://` address, and write its two configs into the data root `root`.

    The dataset stays where it is, and no file is replaced. Without a `profile`, one that fits the tasks is chosen.
    """
    location, chosen = str(dataset), profile and config_value(profile)
    guess = recognise(location)
    keys = {"dataset_name": name or _name_of(location)} | guess.keys
    name, adapter = (config := _config(keys)).dataset_name, config.adapter
    trial = try_source(config, location)
    if adapter == "pairs" and "text" in trial.tasks and trial.shows_pages:
        keys["task"] = "page"
        trial = try_source(_config(keys), location)
    if adapter in ("pairs", "hybrid_message") and trial.has_dollar_maths:
        keys["dollar_maths"] = True
    found = _view_tasks(adapter, trial)
    tasks, left_out = _tasks_of_profile(profile, found, trial) if profile else (found, [])
    stage = "eval" if config.benchmark else "rlvr" if adapter == "teacher-answers" else "sft"
    view = _VIEW.format(
        view=f"{name}_{stage}",
        stage=stage,
        profile=chosen or _profile(tasks),
        profiles="\n# ".join(wrap(", ".join(profile_names()), _COMMENT_WIDTH, break_on_hyphens=False)),
        tasks=", ".join(tasks),
        name=json.dumps(name),
    )
    view += _rewards_yaml(profile or _profile(tasks), tasks)
    if not config.benchmark:
        upstream = "  upstream: true # keep the dataset's own\n" * _has_own_splits(config, trial)
        view += _SPLITS.format(upstream=upstream, policy=_first_policy(name, trial.documents))
    files = {
        root / "configs" / f"{name}.yaml": _source_yaml(
            keys | {"canonical_output": "../canonical", "skip_errors": False}
        ),
        root / "configs" / f"{name}_{stage}.yaml": view,
    }
    if taken := [path for path in (*files, root / "canonical/manifests/sources" / f"{name}.json") if path.exists()]:
        raise DataError(f"{taken[0]} is already there. Choose another --name, or remove it.")
    for path, text in files.items():
        write_atomically(path, text.encode())
    notes = guess.notes + [f"The export will stop here, unless given --skip-errors: {e}" for e in trial.errors[:3]]
    if left_out:
        notes.append(
            f"The profile {profile} cannot write the labels of {', '.join(left_out)}, so the view leaves that out."
        )
    if len(trial.documents) == 1 and not config.benchmark:
        notes.append("There is one document, so nothing is held out. To split its pages, set split_policy.level: page.")
    source_config, view_config = files
    return DatasetSetup(adapter, tasks, source_config, view_config, tuple(notes))


def _config(keys: dict[str, Any]) -> SourceConfig:
    given = {key: value for key, value in keys.items() if key != "dataset_name"}
    config = config_type(keys["adapter"]).model_validate(given | {"dataset_name": "Trial"})
    return config.with_settings(dataset_name=keys["dataset_name"])


def _has_own_splits(config: SourceConfig, trial: Trial) -> bool:
    """A lone train.csv is no split: kept as one, it would leave nothing to validate on."""
    if trial.splits == {"train"} and isinstance(config, DatasetConfig) and config.data_file:
        return any(file.split != "train" for file in data_files(config, ""))
    return bool(trial.splits)


def _first_policy(source_name: str, sample_ids: list[str]) -> SplitPolicy:
    """Take the first seed that holds some out and trains on most, which few documents leave to chance."""
    documents = [ids.document_id(source_name, sample_id) for sample_id in sample_ids]

    def is_usable(policy: SplitPolicy) -> bool:
        splits = list(map(policy.split_of, documents))
        return (
            "train" in splits
            and ("val" in splits or len(splits) == 1)
            and splits.count("train") >= len(splits) * 2 // 3
        )

    return next(filter(is_usable, (SplitPolicy(seed=seed, train_ratio=0.9, val_ratio=0.05) for seed in count(42))))


def _name_of(location: str) -> str:
    path = Path(location).absolute().resolve()
    if location.startswith("hf://"):
        written = location.split("/")[4].partition("@")[0]
    else:
        written = path.parent.name if path.is_file() else path.name
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", written).strip("_.-")[:80]
    return name if name[:1].isalpha() else f"Data_{name}".rstrip("_")


def _view_tasks(adapter: str, trial: Trial) -> tuple[str, ...]:
    if adapter == "omnidocbench":
        return _CROP_TASKS
    # Only the start was read, and a file may be sorted by task.
    may_hold_any = (
        adapter in ("mineru", "parse", "hybrid_message", "unirec", "pairs") and trial.tasks.keys() & _CROP_TASKS
    )
    others = [task for task in ("page", "question") if task in trial.tasks]
    return (*(task for task in _CROP_TASKS if may_hold_any or task in trial.tasks), *others) or tuple(trial.tasks)


def _tasks_of_profile(name: str, found: tuple[str, ...], trial: Trial) -> tuple[tuple[str, ...], list[str]]:
    """Return the tasks that the profile can write, and the others that the dataset has."""
    profile = load_profile(name)
    has_regions = "layout" in trial.tasks and trial.tasks.keys() & set(CROP_TRANSCRIPTS)
    if profile.reads_pages == "whole" and has_regions and "layout" not in profile.target_serialization:
        found = tuple(dict.fromkeys("page" if task == "layout" else task for task in found))
    tasks = tuple(task for task in found if task in profile.target_serialization)
    if "page" in tasks and not has_regions and label_format(profile.target_serialization["page"]).needs_regions:
        tasks = tuple(task for task in tasks if task != "page")
        if not any(task in trial.tasks for task in tasks):
            raise DataError(
                f"The profile {name} writes a page with a box for each region, and the dataset's pages have only "
                "Markdown. Choose another --profile."
            )
    if not any(task in trial.tasks or task == "page" for task in tasks):
        raise DataError(
            f"The dataset has {', '.join(trial.tasks)}, and the profile {name} writes only "
            f"{', '.join(profile.target_serialization)}. Choose another --profile."
        )
    return tasks, [task for task in found if task not in tasks and task in trial.tasks]


def config_value(profile: str) -> str:
    """Try that a profile loads, and return it as a config names it."""
    load_profile(profile)
    return json.dumps(str(Path(profile).absolute()), ensure_ascii=False) if is_yaml_file(profile) else profile


def _profile(tasks: tuple[str, ...]) -> str:
    return "olmocr-2" if tasks == ("page",) else "mineru2.5-2509" if set(tasks) <= set(_CROP_TASKS) else "default"


def _rewards_yaml(profile: str, tasks: tuple[str, ...]) -> str:
    """Pages and questions are left unset, so that each gets the reward that fits its truth."""
    lines = []
    for task, name in load_profile(profile).target_serialization.items():
        if task in tasks and task not in ("page", "question"):
            natural = Reward.parse(label_format(name).reward)
            choice = {"weights": dict(natural.weights), "repetition_penalty": natural.repetition_penalty}
            lines.append(f"    {task}: {natural if str(natural) in natural.weights else json.dumps(choice)}\n")
    return _REWARDS + "".join(lines) if lines else ""


def _source_yaml(keys: dict[str, Any]) -> str:
    lines = ["# A source: where labelled data is, and how to read it. docs/reference/source.md has the other keys."]
    for key, value in keys.items():
        for path in (one for one in as_list(value) if isinstance(one, Path) and re.search(r"\$[A-Za-z_{]", str(one))):
            raise DataError(f"A config would read part of {path} as a variable. Rename it, or give a link to it.")
        lines += ["", f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
        lines.append(f"{key}: {json.dumps(value, default=str, ensure_ascii=False)}")
    if keys["adapter"] == "pairs" and "task" not in keys:
        lines += ["", f"# {_COMMENTS['task']} Unset, it is told from each.", "# task: text"]
    return "\n".join(lines) + "\n"

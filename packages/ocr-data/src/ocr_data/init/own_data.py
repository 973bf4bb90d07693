"""Write the source configs and a first view for a dataset of the user's."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ocr_data.errors import DataError
from ocr_data.init.account import FileCount
from ocr_data.init.books import find_books
from ocr_data.init.candidates import Candidate, as_relative
from ocr_data.init.first_view import first_view
from ocr_data.init.survey import survey
from ocr_data.init.twin_rules import subject_of
from ocr_data.sources.files.archives import SUFFIXES
from ocr_data.units.workers import Workers
from ocr_schema import load_profile
from ocr_schema.configs import DatasetConfig, PairsConfig, as_list
from ocr_schema.disk import write_atomically

_ERRORS_SHOWN = 3
_COMMENTS = {
    "teachers": "Outputs of `ocr-train parse`, or MinerU's. With several, a label is what most agree on.",
    "task": "What the labels are: page (Markdown of a whole page), text, table or formula.",
    "dollar_maths": r"The labels have maths between dollar signs, which is stored as \( \).",
    "batches": "The folders or archives that each hold samples.",
    "twin_folders": "Each folder of labels, with the folders that hold its images.",
    "archives": "Zip and tar files are read like folders.",
    "splits": "The dataset's own splits: folders of images, or lists of their names.",
    "level": "What one row shows: line, region or page.",
    "document_pattern": "Images whose paths give the same first group are one document, and so stay in one split.",
    "skip_errors": "A malformed sample stops the export. With this on, it is left out and listed.",
}


@dataclass(frozen=True)
class DatasetSetup:
    """`adapter`, `tasks`, `source_config` and `view_config` are of the first source and the first view."""

    adapter: str
    tasks: tuple[str, ...]
    source_config: Path
    view_config: Path
    notes: tuple[str, ...]
    """What was decided or dropped, or will stop the export."""
    source_configs: dict[Path, str]
    """Each with its adapter."""
    view_configs: tuple[Path, ...]
    """One, unless a benchmark or teacher answers lie among other data."""
    files: FileCount


def init_from_dataset(
    root: Path,
    dataset: str | Path,
    *,
    name: str | None = None,
    profile: str | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: Workers | None = None,
) -> DatasetSetup:
    """Recognise a folder, an archive, a file or an `hf://` address, and write its configs into the data root `root`.

    The dataset stays where it is, and no file is replaced. Without a `profile`, one that fits the tasks is chosen.
    `settings` are keys of a source config, such as `encoding` or `ignore`.
    """
    location, settings = str(dataset), dict(settings or {})
    name = PairsConfig(dataset_name="Trial").with_settings(dataset_name=name or _name_of(location)).dataset_name
    settings |= {
        key: list(map(str, as_list(settings[key]))) for key in settings.keys() & {"ignore", "label_extensions"}
    }
    level = "line" if not profile or "text" in load_profile(profile).target_serialization else "page"
    folder, chosen, files = survey(location, settings, level, workers or Workers())
    sources = _named(name, chosen)
    notes = [note for source in sources.values() for note in _complete_config(source, folder)]
    books = Counter(book for own in sources.values() if "document_pattern" in own.keys for book in own.trial.documents)
    if shared := [book for book, count in books.items() if count > 1]:
        notes.append(
            f"But each source is split on its own, and {len(shared):,} documents, such as {shared[0]}, are in several."
        )
    configs = {root / "configs" / f"{own}.yaml": source for own, source in sources.items()}
    texts = {path: _source_yaml(path.stem, source.keys) for path, source in configs.items()}
    views = {}
    for stage in ("sft", "rlvr", "eval"):
        if members := {own: source for own, source in sources.items() if _stage_of(source) == stage}:
            views[root / "configs" / f"{name}_{stage}.yaml"] = first_view(f"{name}_{stage}", stage, members, profile)
    texts |= {path: view.text for path, view in views.items()}
    manifests = (root / "canonical/manifests/sources" / f"{own}.json" for own in sources)
    if taken := [path for path in (*texts, *manifests) if path.exists()]:
        raise DataError(f"{taken[0]} is already there. Choose another --name, or remove it.")
    for path, text in texts.items():
        write_atomically(path, text.encode())
    notes += [note for view in views.values() for note in view.notes]
    adapters = {path: source.adapter for path, source in configs.items()}
    source_config, view_config = next(iter(configs)), next(iter(views))
    first = adapters[source_config], views[view_config].tasks, source_config, view_config
    return DatasetSetup(*first, tuple(notes), adapters, tuple(views), files)


def _named(name: str, sources: list[Candidate]) -> dict[str, Candidate]:
    """The largest comes first."""
    if len(sources) == 1:
        return {name: sources[0]}
    named, seen = {}, Counter[str]()
    for source in sorted(sources, key=lambda source: -source.trial.tasks.total()):
        adapter = source.adapter.replace("-", "_")
        seen[adapter] += 1
        number = f"_{seen[adapter]}" if seen[adapter] > 1 else ""
        named[f"{name[:80]}_{adapter}{number}"] = source
    return named


def _stage_of(source: Candidate) -> str:
    return "eval" if source.config().benchmark else "rlvr" if source.adapter == "teacher-answers" else "sft"


def _complete_config(source: Candidate, root: str) -> list[str]:
    """Add the keys that its labels and names call for, and return what the user should know."""
    keys, trial = source.keys, source.trial
    if source.adapter in ("pairs", "hybrid_message") and trial.has_dollar_maths:
        keys.setdefault("dollar_maths", True)
    notes = [f"The export will stop here, unless given --skip-errors: {one}" for one in trial.errors[:_ERRORS_SHOWN]]
    if len(trial.errors) > _ERRORS_SHOWN:
        notes.append(f"It will also stop at {len(trial.errors) - _ERRORS_SHOWN:,} more samples.")
    if trial.rejects:
        counts = ", ".join(f"{count:,} as {reason}" for reason, count in trial.rejects.most_common())
        notes.append(f"The {source.adapter} adapter will drop and list some rows or regions: {counts}.")
    for labels, folders in keys.get("twin_folders", {}).items():
        notes += [
            f"The labels in {labels}/ are taken to be of the images in {images}/, by their file names alone. "
            "Look at the preview."
            for images in folders
            if subject_of(labels) != subject_of(images)
        ]
    config = source.config()
    may_group = isinstance(config, DatasetConfig) and not (config.document_pattern or config.benchmark)
    return notes + (_group_by_book(source, root) if may_group else [])


def _group_by_book(source: Candidate, root: str) -> list[str]:
    trial, images = source.trial, source.trial.images
    is_image_a_document = len(set(images.values())) == len(trial.documents) and not trial.has_longer_documents
    if not (is_image_a_document and all(path.startswith(root) for path in images.values())):
        return []
    # The pattern is given a label file's path where labels lie beside images, and else the image's.
    is_beside = "label_extensions" in source.keys
    names = {sample: sample if is_beside else os.path.relpath(path, root) for sample, path in images.items()}
    if not (books := find_books({name: trial.documents[sample] for sample, name in names.items()})):
        return []
    if books.across_splits:
        return [
            f"By their names, {len(books.across_splits):,} books are in several of your splits, such as "
            f"{books.across_splits[0]}. Your splits are kept, but validation will flatter a model."
        ]
    source.keys["document_pattern"] = books.pattern
    trial.documents = {books.of_image.get(name, sample): trial.documents[sample] for sample, name in names.items()}
    return [
        f"By their names, the {len(images):,} images are of {len(trial.documents):,} documents, such as "
        f"{next(iter(books.of_image.values()))}. Each stays in one split. If that is wrong, remove `document_pattern`."
    ]


def _name_of(location: str) -> str:
    path = Path(location).expanduser().absolute().resolve()
    if on_hub := re.match(r"hf://[^/]*/[^/]*/([^/@]*)", location):
        written = on_hub[1]
    elif suffix := next(filter(path.name.lower().endswith, SUFFIXES), None):
        written = path.name[: -len(suffix)]
    else:
        written = path.parent.name if path.is_file() else path.name
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", written).strip("_.-")[:80]
    return name if name[:1].isalpha() else f"Data_{name}".rstrip("_")


def _source_yaml(name: str, keys: dict[str, Any]) -> str:
    keys = {"dataset_name": name, **keys, "canonical_output": "../canonical"}
    keys.setdefault("skip_errors", False)
    if files := [as_relative(path) for path in keys.get("data_file", ())]:
        keys["data_file"] = files[0] if len(files) == 1 else files
    lines = ["# A source: where labelled data is, and how to read it. The manual has the other keys."]
    for key, value in keys.items():
        for path in (one for one in as_list(value) if isinstance(one, Path) or key == "data_file"):
            if re.search(r"\$[A-Za-z_{]", str(path)):
                raise DataError(f"A config would read part of {path} as a variable. Rename it, or give a link to it.")
        lines += ["", f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
        lines.append(f"{key}: {json.dumps(value, default=str, ensure_ascii=False)}")
    if keys["adapter"] == "pairs" and "task" not in keys:
        lines += ["", f"# {_COMMENTS['task']} Unset, it is told from each.", "# task: text"]
    return "\n".join(lines) + "\n"

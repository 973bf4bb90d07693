"""The model card and the record that go with an upload. Neither holds a path of this machine."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from ocr_ckpt.ranking import main_metric
from ocr_ckpt.record import CheckpointRecord, Generation
from ocr_schema.stored import Teacher

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*", re.ASCII)
_HUB_CACHE = re.compile(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/")

_Generation = TypeVar("_Generation", bound=Generation)


def public_record(record: CheckpointRecord) -> CheckpointRecord:
    ancestors = tuple(map(_public, record.ancestors))
    return _public(record).model_copy(update={"ancestors": ancestors, "relatives": (), "wandb": None})


def model_card(record: CheckpointRecord) -> str:
    """Return the card of a public record."""
    line = record.line[::-1]
    stages = [one for one in line if one.kind == "step"] or line
    base = line[0].model_id
    # JSON is YAML, and quotes whatever a name holds.
    facts = {"library_name": "transformers", "pipeline_tag": "image-text-to-text", "tags": ["ocr", "verl"]}
    front_matter = facts | ({"base_model": base} if base and _HUB_ID.fullmatch(base) else {})
    training = [
        (one.training_mode, one.name, one.global_step, main_metric(one.metrics), one.config_hash, one.git_commit)
        for one in stages
    ]
    data = [
        (one.name, view.role, view.name, view.fingerprint, source, fingerprint)
        for one in stages
        for view in one.views
        for source, fingerprint in view.sources.items()
    ]
    sections = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front_matter.items()), "---"]),
        f"# {_text(record.name.removesuffix('-export'))}",
        f"An OCR model{f', trained from {_text(base)}' if base else ''}. Its fingerprint is `{record.fingerprint}`.",
        *(_merge_of(one) for one in line if one.merged_from),
        "## Training",
        _table(("Method", "Run", "Step", "Validation", "Config hash", "Git commit"), training),
        "## Data",
        _table(("Run", "Use", "View", "View fingerprint", "Source", "Source fingerprint"), data)
        if data
        else "The training data was not recorded.",
        "## Checking a copy",
        "`ocr-checkpoint.json` holds this lineage and each file's SHA-256. `ocr-ckpt verify FOLDER` compares them.",
    ]
    return "\n\n".join(sections) + "\n"


def _merge_of(merged: Generation) -> str:
    parents = ", ".join(f"{_text(one.model_id)} ({one.weight:.3g})" for one in merged.merged_from)
    return f"{_text(merged.name)} is the weighted mean of {parents}."


def _public(generation: _Generation) -> _Generation:
    models = {key: getattr(generation, key) for key in ("model_id", "student_source", "teacher_source")}
    public = {key: _public_name(model) for key, model in models.items() if model}
    merged = tuple(one.model_copy(update={"model_id": _public_name(one.model_id)}) for one in generation.merged_from)
    views = tuple(
        view.model_copy(
            update={"teachers": {name: tuple(map(_public_teacher, own)) for name, own in view.teachers.items()}}
        )
        for view in generation.views
    )
    return generation.model_copy(update={**public, "mirror_to": None, "merged_from": merged, "views": views})


def _public_teacher(teacher: Teacher) -> Teacher:
    """A server gives its model's folder as the name, or after it."""
    name = _public_name(teacher.model)
    identity = teacher.identity and teacher.identity.replace(teacher.model, name).partition(", from ")[0]
    return teacher.model_copy(update={"model": name, "identity": identity})


def _public_name(model: str) -> str:
    if cached := _HUB_CACHE.search(model):
        return f"{cached[1]}/{cached[2]}"
    return model if _HUB_ID.fullmatch(model) and not Path(model).exists() else Path(model).name


def _table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(str("" if value is None else value).split()))

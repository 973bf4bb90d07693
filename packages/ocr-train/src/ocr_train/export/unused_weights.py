"""Carry the base's weights that transformers does not load into an export, since other tools need them.

They are such as a head that predicts several tokens, or a pooling head that only the maker's own code has.
"""

import json
import re
from pathlib import Path
from typing import Any

from ocr_train.models.registry import family_at

UNUSED_WEIGHTS = "unused_weights.safetensors"

_INDEX = "model.safetensors.index.json"


def keep_unused_weights(model: Path, target: Path) -> None:
    from safetensors.torch import save_file

    patterns = family_at(model).unused_weights
    if unused := {
        name: one for file in model.glob("model*.safetensors") for name, one in _read(file, patterns).items()
    }:
        save_file(unused, target / UNUSED_WEIGHTS, {"format": "pt"})


def add_weights(file: Path, export: Path) -> None:
    """Write them into the export's last file."""
    from safetensors.torch import load_file, save_file

    last, unused = max(export.glob("model*.safetensors")), load_file(file)
    save_file(unused | load_file(last), staged := last.with_suffix(".new"), {"format": "pt"})
    staged.replace(last)
    if (export / _INDEX).is_file():
        index = json.loads((export / _INDEX).read_bytes())
        index["weight_map"] = dict.fromkeys(unused, last.name) | index["weight_map"]
        (export / _INDEX).write_text(json.dumps(index, indent=2), encoding="utf-8")


def _read(file: Path, patterns: tuple[str, ...]) -> dict[str, Any]:
    from safetensors import safe_open

    with safe_open(file, "pt") as weights:
        names = weights.keys()
        return {name: weights.get_tensor(name) for name in names if any(re.search(one, name) for one in patterns)}

"""Find a model's weights, and tell them from others that lay in the same place. Nothing is loaded."""

import re
from pathlib import Path
from typing import NamedTuple

from ocr_ckpt import is_reference, resolve
from ocr_schema import ConfigError, ids
from ocr_train.export.checkpoint import model_folder_of
from ocr_train.installation import require_transformers

_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")


class Weights(NamedTuple):
    name: str
    """What transformers loads."""
    identity: str


def find_weights(model: str | Path | None, command: str, *, trust_remote_code: bool) -> Weights:
    if not model:
        raise ConfigError("Name a model: a folder with --model-path, or an OpenAI-compatible server with --server.")
    folder = Path(model).expanduser()
    if is_reference(model):
        folder = model_folder_of(resolve(model), trust_remote_code=trust_remote_code)
    if (folder / "config.json").is_file():
        files = [file for file in sorted(folder.iterdir()) if file.suffix in (".safetensors", ".bin", ".jinja")]
        files += sorted(folder.glob("*config.json"))
        stamps = ", ".join(f"({file.name!r}, {file.stat().st_size}, {file.stat().st_mtime_ns})" for file in files)
        return Weights(str(folder.absolute()), f"weights {ids.short_hash(f'[{stamps}]')}")
    if _HUB_ID.fullmatch(str(model)) and not folder.parent.exists():
        require_transformers(command)
        return Weights(str(model), f"{model}@{_commit_of(str(model))}")
    raise ConfigError(f"{folder} has no config.json. `ocr-train export` makes a model folder from a checkpoint.")


def _commit_of(hub_id: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(hub_id, "config.json")).parent.name
    except (OSError, ValueError) as error:
        raise ConfigError(f"{hub_id} is no folder, and the Hub does not give it. Check the name. ({error})") from None

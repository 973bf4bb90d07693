"""Keep the base model's own config, tokenizer and processor files beside a run's steps, for its exports.

transformers rewrites these files when it saves them, in ways that an older transformers misreads without a word.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ocr_schema import ConfigError, View, stored_profiles
from ocr_schema.profiles.profile import PROFILES_FILE, StoredProfiles
from ocr_train.settings.methods import AnyRun

BASE_FILES = "base_files"

# By name, since a model's folder may hold anything, and an export may be published. VERL saves a model's own code.
_MODEL_FILES = (
    *("config.json", "generation_config.json", "*processor_config.json", "chat_template.json", "chat_template.jinja"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", PROFILES_FILE),
)
_DOWNLOADED = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py")
_CONFIGS = ("config.json", "generation_config.json")


def keep_base_files(run: AnyRun, views: Iterable[View]) -> None:
    folder = Path(run.ckpts_dir, BASE_FILES)
    staged = folder.with_name(f".{BASE_FILES}")
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir(parents=True)
    write_base_files(run.model_path, model_overrides(run.overridden), staged)
    profiles = stored_profiles(staged) | {view.manifest.name: own for view in views if (own := view.profile)}
    if profiles:
        (staged / PROFILES_FILE).write_bytes(StoredProfiles(by_view=profiles).to_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    staged.rename(folder)


def write_base_files(model: str, overrides: dict[str, Any], target: Path) -> None:
    """Copy the files, with what a run's overrides of VERL's model keys changed in them."""
    for file in model_files(local_folder(overrides.get("tokenizer_path") or model)):
        if file.name not in _CONFIGS:
            shutil.copyfile(file, target / file.name)
    for file in model_files(local_folder(overrides.get("hf_config_path") or model)):
        if file.name in _CONFIGS:
            shutil.copyfile(file, target / file.name)
    if template := overrides.get("custom_chat_template"):
        (target / "chat_template.json").unlink(missing_ok=True)
        (target / "chat_template.jinja").write_text(template, encoding="utf-8")
    changes = overrides.get("override_config", {})
    if changes := {key: value for key, value in changes.items() if key != "attn_implementation"}:
        config = json.loads((target / "config.json").read_bytes())
        if "text_config" not in config:  # a flat config has those keys at its top
            changes |= changes.pop("text_config", {})
        config = _merged(config, changes)
        (target / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")


def model_files(folder: Path) -> list[Path]:
    """List a model's config, tokenizer, template and processor files."""
    return sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern) if file.is_file())


def local_folder(model: str, *, with_weights: bool = False) -> Path:
    """Return a folder as it is, and download a Hub id's files if they are not here yet."""
    if Path(model).is_absolute() or Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    weights = ["model*.safetensors", "pytorch_model*.bin"] if with_weights else []
    try:
        return Path(snapshot_download(model, allow_patterns=[*_DOWNLOADED, *weights]))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{model} is no folder, and the Hub does not give it. Check the name. ({error})") from None


def model_overrides(overridden: dict[str, Any]) -> dict[str, Any]:
    """Nest the overrides that lie under the model's key."""
    nested: dict[str, Any] = {}
    for key, value in overridden.items():
        if (path := key.removeprefix("actor_rollout_ref.")).startswith("model."):
            for name in reversed(path.split(".")[1:]):
                value = {name: value}
            nested = _merged(nested, value)
    return nested


def _merged(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    def merge(key: str, change: Any) -> Any:
        return (
            _merged(values[key], change) if isinstance(change, dict) and isinstance(values.get(key), dict) else change
        )

    return values | {key: merge(key, change) for key, change in changes.items()}

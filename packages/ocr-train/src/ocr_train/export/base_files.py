"""Keep the base model's own config, tokenizer and processor files beside a run's steps, for its exports.

transformers rewrites these files when it saves them, in ways that an older transformers misreads without a word.
"""

import json
import re
import shutil
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ocr_schema import ConfigError, View, stored_profiles
from ocr_schema.profiles import PROFILES_FILE, StoredProfiles
from ocr_train.data.files import list_parquet_files
from ocr_train.models.chat import THINKING_ENDS, THINKING_STARTS, Chat, is_reading
from ocr_train.models.loading import load_processor
from ocr_train.models.registry import family_at
from ocr_train.settings import AnyRun

BASE_FILES = "base_files"

# By name, since a model's folder may hold anything, and an export may be published.
_MODEL_FILES = (
    *("config.json", "generation_config.json", "*processor_config.json", "chat_template.json", "chat_template.jinja"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", PROFILES_FILE),
)
_DOWNLOADED = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py")
_CONFIGS = ("config.json", "generation_config.json")
UNUSED_WEIGHTS = "unused_weights.safetensors"

WEIGHTS_INDEX = "model.safetensors.index.json"


def keep_base_files(run: AnyRun, views: Iterable[View]) -> None:
    folder = Path(run.ckpts_dir, BASE_FILES)
    staged = folder.with_name(f".{BASE_FILES}")
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir(parents=True)
    write_base_files(run.model_path, model_overrides(run.overridden), staged)
    if family_at(run.model_path).unused_weights and not run.random_weights:
        keep_unused_weights(local_folder(run.model_path, with_weights=True), staged)
    if _mentions_thinking(staged) and _trains_without_reasoning(run):
        close_thinking(staged, trust_remote_code=run.trust_remote_code)
    profiles = stored_profiles(staged) | {view.manifest.name: view.profile for view in views if view.profile}
    if profiles:
        (staged / PROFILES_FILE).write_bytes(StoredProfiles(by_view=profiles).to_bytes())
    shutil.rmtree(folder, ignore_errors=True)
    staged.rename(folder)


def write_base_files(model: str, overrides: dict[str, Any], target: Path) -> None:
    """Copy the files, with what a run's overrides of VERL's model keys changed in them."""
    of_tokenizer = local_folder(overrides.get("tokenizer_path") or model)
    of_config = local_folder(overrides.get("hf_config_path") or model)
    files = [file for file in model_files(of_tokenizer) if file.name not in _CONFIGS]
    files += [file for file in model_files(of_config) if file.name in _CONFIGS]
    for file in [*files, *_own_code(files)]:
        shutil.copyfile(file, target / file.name)
    if template := overrides.get("custom_chat_template"):
        _write_template(target, template)
    changes = overrides.get("override_config", {})
    if changes := {key: value for key, value in changes.items() if key != "attn_implementation"}:
        config = json.loads((target / "config.json").read_bytes())
        if "text_config" not in config:  # a flat config has those keys at its top
            changes |= changes.pop("text_config", {})
        config = _merged(config, changes)
        (target / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")


def close_thinking(folder: Path, *, trust_remote_code: bool) -> None:
    """Have the template close the thinking block that it opens, so that a server prompts as training did."""
    processor = load_processor(folder, trust_remote_code=trust_remote_code)
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    closing = Chat(processor).closing_of_thinking() if isinstance(processor.chat_template, str) else ""
    if closing:
        unless_asked = "{% if add_generation_prompt and enable_thinking is not defined %}"
        written = f"{{{{ {json.dumps(closing)} }}}}"
        _write_template(folder, processor.chat_template.removesuffix("\n") + unless_asked + written + "{% endif %}")


def _mentions_thinking(folder: Path) -> bool:
    files = [file for file in model_files(folder) if file.name.startswith(("chat_template", "tokenizer_config"))]
    return any(THINKING_STARTS.encode() in file.read_bytes() for file in files)


def _trains_without_reasoning(run: AnyRun) -> bool:
    """In GRPO, this holds if any task is transcription. In SFT and DPO, the first row decides."""
    if not run.uses_our_dataset or any(value is True for key, value in run.overridden.items() if "thinking" in key):
        return False
    files = list_parquet_files(run.train_files)
    if run.method == "grpo":
        with_tasks = (file for file in files if "task" in pq.read_schema(file).names)
        tasks = (pq.read_table(file, columns=["task"], partitioning=None)["task"].unique() for file in with_tasks)
        return any(is_reading(task) for own in tasks for task in own.to_pylist())
    with pq.ParquetFile(files[0]) as file:
        texts = [name for name in ("messages", "chosen") if name in file.schema_arrow.names]
        return not any(THINKING_ENDS in str(row.to_pylist()) for row in islice(file.iter_batches(1, columns=texts), 1))


def _write_template(folder: Path, template: str) -> None:
    (folder / "chat_template.json").unlink(missing_ok=True)
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")


def _own_code(files: Iterable[Path]) -> set[Path]:
    """Find the modules that these files name in an `auto_map`, and those that the modules import."""
    waiting, found = [], set()
    for file in (file for file in files if file.name.endswith("config.json")):
        classes = re.search(r'"auto_map"\s*:\s*[{[][^}]*', file.read_text(encoding="utf-8"))
        waiting += [file.with_name(f"{name}.py") for name in re.findall(r'"(\w+)\.\w+"', classes[0] if classes else "")]
    while waiting:
        module = waiting.pop()
        if module.is_file() and module not in found:
            found.add(module)
            imported = re.findall(r"^\s*from \.(\w+) import", module.read_text(encoding="utf-8"), re.MULTILINE)
            waiting += [module.with_name(f"{name}.py") for name in imported]
    return found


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
        path = key.removeprefix("actor_rollout_ref.")
        if path.startswith("model."):
            for name in reversed(path.split(".")[1:]):
                value = {name: value}
            nested = _merged(nested, value)
    return nested


def _merged(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(values)
    for key, change in changes.items():
        is_nested = isinstance(change, dict) and isinstance(values.get(key), dict)
        merged[key] = _merged(values[key], change) if is_nested else change
    return merged


def keep_unused_weights(model: Path, target: Path) -> None:
    """Keep the weights that transformers does not load, such as a head for speculative decoding, for other tools."""
    from safetensors import safe_open
    from safetensors.torch import save_file

    patterns, unused = family_at(model).unused_weights, dict[str, Any]()
    for file in model.glob("model*.safetensors"):
        with safe_open(file, "pt") as weights:
            for name in weights.keys():  # noqa: SIM118 (it is no dict)
                if any(re.search(pattern, name) for pattern in patterns):
                    unused[name] = weights.get_tensor(name)
    if unused:
        save_file(unused, target / UNUSED_WEIGHTS, {"format": "pt"})


def add_weights(file: Path, export: Path) -> None:
    """Write them into the export's last file."""
    from safetensors.torch import load_file, save_file

    last, unused = max(export.glob("model*.safetensors")), load_file(file)
    staged = last.with_suffix(".new")
    save_file(unused | load_file(last), staged, {"format": "pt"})
    staged.replace(last)
    if (export / WEIGHTS_INDEX).is_file():
        index = json.loads((export / WEIGHTS_INDEX).read_bytes())
        index["weight_map"] = dict.fromkeys(unused, last.name) | index["weight_map"]
        (export / WEIGHTS_INDEX).write_text(json.dumps(index, indent=2), encoding="utf-8")

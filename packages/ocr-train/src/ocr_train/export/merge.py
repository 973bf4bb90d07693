"""Average the weights of several models into a new one, a piece of one tensor at a time."""

import filecmp
import json
import logging
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ocr_ckpt import CheckpointRecord, record_merge
from ocr_schema import ConfigError, StoreError, stored_profiles
from ocr_schema.profiles import PROFILES_FILE, StoredProfiles
from ocr_train.export.base_files import WEIGHTS_INDEX, local_folder, model_files
from ocr_train.export.staging import staged_model_folder
from ocr_train.export.weights import find_weights
from ocr_train.installation import require_transformers

_logger = logging.getLogger(__name__)

_FLOATS = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}
_VALUES_AT_ONCE = 2**22


class _Tensor(NamedTuple):
    file: Path
    start: int
    size_bytes: int
    dtype: str
    shape: list[int]

    def read(self, offset: int, size_bytes: int) -> bytearray:
        with self.file.open("rb") as file:
            file.seek(self.start + offset)
            return bytearray(file.read(size_bytes))


def merge_models(
    models: Sequence[str | Path],
    output_dir: Path,
    *,
    weights: Sequence[float] | None = None,
    overwrite: bool = False,
    trust_remote_code: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> CheckpointRecord:
    """Write the weighted mean of models that were trained from one base, and return its record, which names them all.

    A model is a folder, a Hub id or a reference such as `sft:best`. `weights` are equal by default, and are scaled to
    a sum of 1. All but the weights is the first model's. `on_progress` follows the tensors.
    """
    shares = _shares(len(models), weights)
    require_transformers("merge")
    names = [find_weights(model, "merge", trust_remote_code=trust_remote_code).name for model in models]
    folders = [local_folder(name, with_weights=True) for name in names]
    if any(folder.resolve().is_relative_to(Path(output_dir).resolve()) for folder in folders):
        raise ConfigError(f"{output_dir} holds one of the models to be merged. Choose another folder.")
    parents = list(map(_tensors_in, folders))
    for folder, tensors in zip(folders[1:], parents[1:], strict=True):
        _require_alike(folders[0], parents[0], folder, tensors)
    with staged_model_folder(Path(output_dir), overwrite=overwrite) as staged:
        others = [*folders[0].glob("*.py"), *folders[0].glob("*.tiktoken"), *folders[0].glob(WEIGHTS_INDEX)]
        # The copies have the right headers, and each tensor is written over its place in them.
        for file in {*model_files(folders[0]), *others, *(tensor.file for tensor in parents[0].values())}:
            shutil.copyfile(file, staged / file.name)
        if profiles := {view: own for folder in folders[::-1] for view, own in stored_profiles(folder).items()}:
            (staged / PROFILES_FILE).write_bytes(StoredProfiles(by_view=profiles).to_bytes())
        for done, (name, first) in enumerate(parents[0].items()):
            on_progress(done, len(parents[0]))
            _write_mean(name, [tensors[name] for tensors in parents], shares, staged / first.file.name)
    return record_merge(Path(output_dir), list(zip(names, shares, strict=True)))


def _shares(models: int, weights: Sequence[float] | None) -> list[float]:
    if models < 2:
        raise ConfigError("Give two or more models to merge.")
    weights = weights or [1] * models
    if len(weights) != models or not all(0 < weight < 1e100 for weight in weights):
        raise ConfigError(f"The weights are {list(weights)}. Give a --weight over 0 for each of the {models} models.")
    return [weight / math.fsum(weights) for weight in weights]


def _tensors_in(folder: Path) -> dict[str, _Tensor]:
    from safetensors import SafetensorError, safe_open

    try:
        names = ["model.safetensors"]  # which transformers takes first too
        if not (folder / names[0]).exists():
            names = json.loads((folder / WEIGHTS_INDEX).read_bytes())["weight_map"].values()
        tensors = {}
        for path in (folder / name for name in sorted({Path(name).name for name in names})):
            with safe_open(path, "np"), path.open("rb") as file:  # the first refuses a damaged file
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
                header.pop("__metadata__", None)
                for name, one in header.items():
                    start, end = one["data_offsets"]
                    tensors[name] = _Tensor(path, file.tell() + start, end - start, one["dtype"], one["shape"])
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise StoreError(f"{folder} has no whole safetensors weights ({error}). Export or copy it again.") from None
    return tensors


def _require_alike(first: Path, expected: dict[str, _Tensor], folder: Path, tensors: dict[str, _Tensor]) -> None:
    for name in sorted(expected.keys() | tensors.keys()):
        shapes = [own[name].shape if name in own else "absent" for own in (expected, tensors)]
        if shapes[0] != shapes[1]:
            raise ConfigError(
                f"{name} is {shapes[0]} in {first}, and {shapes[1]} in {folder}. Merge models of one base."
            )
    for file in model_files(first):
        other = folder / file.name
        if file.name != PROFILES_FILE and other.exists() and not filecmp.cmp(file, other):
            _logger.warning("%s differs from %s, which the merged model gets.", other, file)


def _write_mean(name: str, tensors: Sequence[_Tensor], shares: Sequence[float], target: Path) -> None:
    import torch

    first = tensors[0]
    if not all(one.dtype in _FLOATS for one in tensors):
        if len({(one.dtype, bytes(one.read(0, one.size_bytes))) for one in tensors}) > 1:
            raise ConfigError(f"{name} differs, and {first.dtype} values have no mean. Merge before you quantise.")
        return

    def values(tensor: _Tensor, start: int, count: int) -> Any:
        dtype = getattr(torch, _FLOATS[tensor.dtype])
        piece = torch.frombuffer(tensor.read(start * dtype.itemsize, count * dtype.itemsize), dtype=dtype)
        if not piece.isfinite().all():
            raise StoreError(f"{name} in {tensor.file} holds values that are not finite. Leave that model out.")
        return piece.double()

    with target.open("r+b") as file:
        file.seek(first.start)
        total = math.prod(first.shape)
        for start in range(0, total, _VALUES_AT_ONCE):
            count = min(_VALUES_AT_ONCE, total - start)
            mean: Any = sum(share * values(one, start, count) for one, share in zip(tensors, shares, strict=True))
            file.write(mean.to(getattr(torch, _FLOATS[first.dtype])).view(torch.uint8).numpy())

"""Encodes each distinct image once: for a pass that trains the tower, and else for as long as its weights stay."""

import secrets
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from PIL import Image
from verl.utils import tensordict_utils
from verl.utils.device import get_device_id

from ocr_train.launch.speed_ups import SpeedUps
from ocr_train.models.family import Family
from ocr_train.verl_ext.speed.batch_rows import IMAGE_KEYS, column, image_inputs, image_tokens
from ocr_train.verl_ext.speed.feature_cache import FeatureCache

_cache_in = cache(FeatureCache)  # so that GRPO's policy and its reference have one allowance of disk


class _Pass(NamedTuple):
    keys: list[str]
    """The image keys of the pass's rows that have images, in order."""
    known: dict[str, torch.Tensor]
    new: dict[str, int]
    """The tokens of those that the tower is given."""
    runs_tower: bool


class SharedImages:
    def __init__(self, engine: Any, model: Any, family: Family, chosen: SpeedUps) -> None:
        self._engine, self._model, self._family = engine, model, family
        self._verls_batch, self._verls_inputs = engine.forward_backward_batch, engine.prepare_model_inputs
        self._verls_load = engine.load_checkpoint
        self._is_frozen = engine.engine_config.forward_only or not any(one.requires_grad for one in self._weights())
        folder = Path(chosen.image_cache) if self._is_frozen and chosen.image_cache else None
        self._cache = _cache_in(folder, chosen.image_cache_bytes, writers=torch.distributed.get_world_size())
        blank = [Image.new("RGB", (56, 56))]
        self._blank = family.image_inputs(engine.model_config.processor, blank, family.cheapest_options(model.config))
        self._tower, weights = self._name_tower(), set(self._weights())
        self._adapters = [one for one in model.modules() if hasattr(one, "base_layer") and one.weight in weights]
        self._is_cached = False
        self._pass: _Pass | None = None

    def install(self) -> None:
        owner, method = self._family.image_encoder(self._model) or (None, "")
        self._encode = getattr(owner, method)
        setattr(owner, method, self._encode_once)
        self._engine.forward_backward_batch, self._engine.prepare_model_inputs = self._run_batch, self._inputs
        self._engine.load_checkpoint = self._load_checkpoint

    def _weights(self) -> list[Any]:
        return [weight for part in self._family.vision_modules(self._model) for weight in part.parameters()]

    def _name_tower(self) -> str:
        """Name a frozen tower by its weights, so that the cache can never serve another's features."""
        if not self._is_frozen:
            return secrets.token_hex(8)
        shards = (weight.to_local() if hasattr(weight, "to_local") else weight for weight in self._weights())
        of_ranks = [""] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(of_ranks, _hash(dict(enumerate(shards))))
        return xxhash.xxh3_64_hexdigest(f"{of_ranks}{self._engine._autocast_dtype}".encode())

    def _load_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self._verls_load(*args, **kwargs)
        self._tower = self._name_tower()

    def _run_batch(self, data: Any, loss_function: Any, forward_only: bool = False) -> Any:
        if not self._is_frozen:
            self._tower = self._name_tower()  # its weights may have changed since the last batch
        self._is_cached = self._is_frozen or forward_only
        data = data.copy()
        # With LoRA, GRPO's reference is this same model with its adapters off.
        tower = f"{self._tower}-base" if any(layer.disable_adapters for layer in self._adapters) else self._tower
        keys = [f"{tower}-{_hash(row)}" if row else None for row in image_inputs(data)]
        tensordict_utils.assign_non_tensor_stack(data, IMAGE_KEYS, keys)
        return self._verls_batch(data, loss_function, forward_only=forward_only)

    def _inputs(self, micro_batch: Any) -> Any:
        """Hand the model only the pixels whose features are unknown."""
        keys, rows = column(micro_batch, IMAGE_KEYS), image_inputs(micro_batch)
        # The model shows the tower a blank image when a pass has none, and a video is left to it too.
        is_ours = any(keys) and all(row.keys() <= self._blank.keys() for row in rows)
        known, new, pixels = {}, {}, []
        for key, row, tokens in zip(keys, rows, image_tokens(micro_batch, self._model.config), strict=True):
            if is_ours and key and key not in known and key not in new:
                features = self._cache.get(key) if self._is_cached else None
                if features is not None:
                    known[key] = features.to(get_device_id())
                else:
                    new[key] = tokens
                    pixels.append(row)
        runs_tower = not self._is_cached or _on_any_rank(bool(new) or not is_ours)
        self._pass = _Pass(list(filter(None, keys)), known, new, runs_tower) if is_ours else None
        if is_ours:
            pixels = pixels or [self._blank]
            micro_batch = micro_batch.copy()
            pixels += [{}] * (len(keys) - len(pixels))
            tensordict_utils.assign_non_tensor_stack(micro_batch, "multi_modal_inputs", pixels)
        return self._verls_inputs(micro_batch=micro_batch)

    def _encode_once(self, *args: Any, **kwargs: Any) -> Any:
        own, self._pass = self._pass, None
        with torch.no_grad() if self._is_frozen else nullcontext():
            output = self._encode(*args, **kwargs) if own is None or own.runs_tower else None
        if own is None:
            return output
        if own.new:
            by_row = self._family.features_by_token(output).split(list(own.new.values()))
            for key, features in zip(own.new, by_row, strict=True):
                own.known[key] = features
                if self._is_cached:
                    self._cache.put(key, features)
        return self._family.encoder_output(torch.cat([own.known[key] for key in own.keys]))


def _on_any_rank(is_true: bool) -> bool:
    """FSDP gathers the tower's weights from all ranks, so either all run it or none does."""
    flag = torch.tensor(int(is_true), device=get_device_id())
    torch.distributed.all_reduce(flag, torch.distributed.ReduceOp.MAX)
    return bool(flag)


def _hash(tensors: dict[Any, Any]) -> str:
    digest = xxhash.xxh3_128()
    for name, value in sorted(tensors.items()):
        tensor = torch.as_tensor(value).detach().cpu()
        digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()

"""VERL's own loaders and validation, for `check` to call before any process is started."""

import inspect
import io
import warnings
from contextlib import redirect_stdout
from typing import Any

from hydra.utils import get_class
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.import_utils import load_extern_object
from verl.utils.tokenizer.tokenizer import hf_processor, hf_tokenizer

from ocr_train.models.family import trusts_own_code
from ocr_train.models.loading import fetch_family, load_processor
from ocr_train.models.registry import config_values


def load_verls_processor(path: str, *, trust_remote_code: bool = False) -> Any:
    """Return the processor for VERL's trainers, or None for a text model. VERL's loader knows only a few classes."""
    if fetch_family(path).is_known_to_verl:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            processor = hf_processor(path, trust_remote_code=trust_remote_code)
        if processor is not None:
            processor.is_from_verl = True
            return processor
    if "vision_config" not in config_values(path):
        return None
    processor = load_processor(path, trust_remote_code=trust_remote_code)
    if not hasattr(processor, "image_processor"):
        return None
    # VERL's datasets read this, to resize images that they are not given here.
    vars(processor.image_processor).setdefault("patch_size", None)
    return processor


def load_tokenizer_and_processor(path: str, *, trust_remote_code: bool) -> tuple[Any, Any]:
    """Return what VERL's trainers would load."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tokenizer = hf_tokenizer(path, trust_remote_code=trusts_own_code(fetch_family(path), trust_remote_code))
    processor = load_verls_processor(path, trust_remote_code=trust_remote_code)
    if processor is not None and not processor.chat_template:
        processor.chat_template = tokenizer.chat_template
    return tokenizer, processor


def validate_sft(config: Any) -> None:
    _bind_model_keys(config.model)
    for group in (config.engine, config.optim, config.checkpoint):
        omega_conf_to_dataclass(group)


def validate_grpo(config: Any) -> None:
    _bind_model_keys(config.actor_rollout_ref.model)
    actor = config.actor_rollout_ref.actor
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    with redirect_stdout(io.StringIO()):
        validate_config(config, actor.use_kl_loss or config.algorithm.use_kl_in_reward, bool(config.critic.enable))


def _bind_model_keys(model: Any) -> None:
    """Raise on a key that the model's config class lacks. Building that class would apply our patches."""
    inspect.signature(get_class(model["_target_"])).bind(**dict.fromkeys(model.keys()))


def load_reward(config: Any) -> Any:
    function = config.reward.custom_reward_function
    return load_extern_object(function.path, function.name)

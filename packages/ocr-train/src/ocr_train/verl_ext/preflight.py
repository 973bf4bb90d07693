"""VERL's own loaders and validation, for `check` to call before any process is started."""

# mypy: allow-untyped-calls

import inspect
import io
import warnings
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import transformers
from hydra.utils import get_class
from transformers.utils.hub import cached_file
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.import_utils import load_extern_object
from verl.utils.tokenizer.tokenizer import hf_processor, hf_tokenizer

from ocr_train.models.registry import family_at


def load_processor(path: str, *, trust_remote_code: bool = False) -> Any:
    """Return the processor as VERL's trainers use it. VERL's own loader gives None for a class it does not list."""
    if not Path(path).is_absolute():  # for a Hub id, whose config `family_at` finds only once it is here
        with suppress(OSError):
            cached_file(path, "config.json")
    if (family := family_at(path)).is_known_to_verl:
        return hf_processor(path, trust_remote_code=trust_remote_code)
    processor = family.load_processor(path, trust_remote_code=trust_remote_code)
    processor.config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)
    # VERL's datasets read this, to resize images that they are not given here.
    vars(processor.image_processor).setdefault("patch_size", None)
    return processor


def load_tokenizer_and_processor(path: str, *, trust_remote_code: bool) -> tuple[Any, Any, str]:
    """Return what VERL would load and, if that includes no processor, the reason that VERL gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tokenizer = hf_tokenizer(path, trust_remote_code=trust_remote_code)
        processor = load_processor(path, trust_remote_code=trust_remote_code)
    if processor is not None and not processor.chat_template:
        processor.chat_template = tokenizer.chat_template
    reasons = [str(warning.message) for warning in caught if "processor" in str(warning.message)]
    return tokenizer, processor, reasons[-1] if reasons else ""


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

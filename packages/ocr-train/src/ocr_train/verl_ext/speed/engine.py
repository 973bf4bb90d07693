"""Gives each engine the launch's speed-ups, once its model is built. VERL imports this as `model.external_lib`."""

from typing import Any

from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead

from ocr_train.launch.speed_ups import SpeedUps
from ocr_train.models.family import Generic
from ocr_train.models.registry import family_of
from ocr_train.verl_ext.speed import lean_tower
from ocr_train.verl_ext.speed.filled_passes import FilledPasses
from ocr_train.verl_ext.speed.shared_images import SharedImages
from ocr_train.verl_ext.speed.trained_logits import TrainedLogits

_verls_initialize = FSDPEngineWithLMHead.initialize


def _initialize(engine: Any) -> None:
    _verls_initialize(engine)
    if engine.engine_config.strategy != "fsdp2" or engine.model_config.model_type != "language_model":
        return
    model = engine.module.get_base_model() if hasattr(engine.module, "peft_config") else engine.module
    chosen, family = SpeedUps.of_this_process(), family_of(model.config.model_type)
    if chosen.trained_logits_only and not engine.use_ulysses_sp:  # where a rank holds only a slice of the positions
        TrainedLogits(engine, model).install()
    if chosen.lean_tower:
        lean_tower.install(model)
    # An unknown model may have recurrent layers, which would carry one row's state into the next of a joined pass.
    if chosen.pass_tokens and not (isinstance(family, Generic) and engine.use_remove_padding):
        FilledPasses(engine, family, chosen.pass_tokens, chosen.pass_image_tokens).install()
    # Last, so that it has named the images before the passes are filled.
    if chosen.encode_images_once and engine.model_config.processor and family.image_encoder(model):
        SharedImages(engine, model, family, chosen).install()


FSDPEngineWithLMHead.initialize = _initialize  # type: ignore[method-assign]

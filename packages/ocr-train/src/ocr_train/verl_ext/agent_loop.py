"""Prepares each rollout's prompt and images as a server would. VERL imports this as `model.external_lib`.

A text model, and a row with a video or a sound, are left to VERL.
"""

from functools import partial
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopWorker, register
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from ocr_train.models.chat import Chat, has_only_images, image_parts
from ocr_train.models.registry import family_of_processor
from ocr_train.verl_ext.rl_dataset import processor_options_in


class _WithPlaceholders:
    """vLLM expands each image's placeholder itself. For all but Qwen, VERL would send it expanded already."""

    def __init__(self, server: Any, prompt_ids: list[int]) -> None:
        self._server, self._prompt_ids = server, prompt_ids

    async def generate(self, **request: Any) -> Any:
        return await self._server.generate(**request | {"prompt_ids": self._prompt_ids})


@register("ocr_single_turn")
class OcrAgentLoop(SingleTurnAgentLoop):
    """VERL makes one of these for each rollout."""

    mm_processor_kwargs: Any
    processor: Any
    server_manager: Any
    _prompt: str | None = None

    async def run(self, sampling_params: dict[str, Any], priority: int = 0, **row: Any) -> Any:
        if options := processor_options_in(row):
            self.mm_processor_kwargs = {**self.mm_processor_kwargs, **options}
            vars(self.continuous_token_builder)["mm_processor_kwargs"] = self.mm_processor_kwargs
        self._family = family_of_processor(self.processor)
        messages = list(row["raw_prompt"])
        if self.processor and has_only_images(messages):
            self._prompt = Chat(self.processor, self.apply_chat_template_kwargs).prompt(messages, row.get("task"))
            placeholders, _ = self._family.encode(self.processor, self._prompt)
            self.server_manager = _WithPlaceholders(self.server_manager, placeholders)
        return await super().run(sampling_params, priority, **row)

    async def process_multi_modal_info(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        if self._prompt is None:
            return await super().process_multi_modal_info(messages)
        open_image = partial(self.loop.run_in_executor, None, self._family.open_image)
        images = [await open_image(entry, self.processor) for entry in image_parts(messages)]
        return {"images": images} if images else {}

    async def ct_build_initial_tokens(self, messages: Any, **media: Any) -> list[int]:  # type: ignore[override]
        if self._prompt is None:
            return await super().ct_build_initial_tokens(messages, **media)
        encode = partial(self._family.encode, self.processor, self._prompt, media["images"], self.mm_processor_kwargs)
        ids, _ = await self.loop.run_in_executor(None, encode)
        if len(ids) > self.prompt_length:
            raise ValueError(f"A prompt has {len(ids)} tokens. Raise the setting max_prompt_tokens to that.")
        return list(ids)


verls_image_inputs = AgentLoopWorker._compute_multi_modal_inputs
_verls_position_ids = AgentLoopWorker._compute_position_ids


def _image_inputs(worker: Any, output: Any, input_ids: Any) -> Any:
    """VERL runs the processor again on the decoded prompt, which has lost its image tokens. Most processors refuse."""
    if _is_left_to_verl(worker):
        return verls_image_inputs(worker, output, input_ids)
    if not (images := (output.multi_modal_data or {}).get("images")):
        return {}
    family = family_of_processor(worker.processor)
    inputs = family.image_inputs(worker.processor, images, output.mm_processor_kwargs or {})
    if (grids := inputs.get("image_grid_thw")) is not None:  # for VERL's count of operations
        inputs["images_seqlens"] = grids.prod(dim=1)
    return inputs


def _position_ids(worker: Any, input_ids: Any, mask: Any, image_inputs: Any, *options: Any) -> Any:
    if _is_left_to_verl(worker):
        return _verls_position_ids(worker, input_ids, mask, image_inputs, *options)
    is_token = mask[0].bool()
    family = family_of_processor(worker.processor)
    positions = family.position_ids(worker.processor, input_ids[0, is_token], image_inputs)
    padded = positions.new_zeros((1, *positions.shape[:-1], len(is_token)))
    padded[0, ..., is_token] = positions
    return padded


def _is_left_to_verl(worker: Any) -> bool:
    return worker.processor is None or getattr(worker.processor, "is_from_verl", False)


def _patch(worker_type: Any) -> None:
    """Ray has copied every method into the actor's own subclass by now."""
    worker_type._compute_multi_modal_inputs = _image_inputs
    worker_type._compute_position_ids = _position_ids
    for subclass in worker_type.__subclasses__():
        _patch(subclass)


_patch(AgentLoopWorker)

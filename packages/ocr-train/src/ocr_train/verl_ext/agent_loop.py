"""Gives each rollout its row's processor options and its family's images. VERL imports this as `model.external_lib`."""

# mypy: allow-untyped-calls

import json
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopWorker, register
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from ocr_train.models.registry import family_of_processor
from ocr_train.verl_ext.rl_dataset import PROCESSOR_OPTIONS


class _WithPlaceholders:
    """vLLM expands each image's placeholder itself. VERL would send this family's prompt expanded already."""

    def __init__(self, server: Any, prompt_ids: list[int]) -> None:
        self._server, self._prompt_ids = server, prompt_ids

    async def generate(self, **request: Any) -> Any:
        if request["image_data"]:
            request["prompt_ids"] = self._prompt_ids
        return await self._server.generate(**request)


@register("ocr_single_turn")
class OcrAgentLoop(SingleTurnAgentLoop):
    """VERL makes one of these for each rollout."""

    mm_processor_kwargs: Any
    processor: Any
    server_manager: Any

    async def run(self, sampling_params: dict[str, Any], priority: int = 0, **row: Any) -> Any:
        if options := json.loads((row.get("extra_info") or {}).get(PROCESSOR_OPTIONS) or "{}"):
            self.mm_processor_kwargs = {**self.mm_processor_kwargs, **options}
            vars(self.continuous_token_builder)["mm_processor_kwargs"] = self.mm_processor_kwargs
        if not family_of_processor(self.processor).is_known_to_verl:
            text = self.processor.apply_chat_template(
                list(row["raw_prompt"]), tokenize=False, add_generation_prompt=True, **self.apply_chat_template_kwargs
            )
            self.server_manager = _WithPlaceholders(self.server_manager, self.processor.tokenizer(text)["input_ids"])
        return await super().run(sampling_params, priority, **row)

    async def process_multi_modal_info(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        if (family := family_of_processor(self.processor)).is_known_to_verl:
            return await super().process_multi_modal_info(messages)
        parts = [part for turn in messages if isinstance(turn["content"], list) for part in turn["content"]]
        entries = [part for part in parts if part["type"] == "image"]
        images = [await self.loop.run_in_executor(None, family.open_image, one, self.processor) for one in entries]
        return {"images": images} if images else {}


verls_image_inputs = AgentLoopWorker._compute_multi_modal_inputs
_verls_position_ids = AgentLoopWorker._compute_position_ids


def _image_inputs(worker: Any, output: Any, input_ids: Any) -> Any:
    """VERL runs the processor again on the decoded prompt, which has lost its image tokens. Most processors refuse."""
    if (family := family_of_processor(worker.processor)).is_known_to_verl:
        return verls_image_inputs(worker, output, input_ids)
    images = (output.multi_modal_data or {}).get("images")
    return family.image_inputs(worker.processor, images, output.mm_processor_kwargs or {}) if images else {}


def _position_ids(worker: Any, input_ids: Any, mask: Any, image_inputs: Any, *options: Any) -> Any:
    if (family := family_of_processor(worker.processor)).is_known_to_verl:
        return _verls_position_ids(worker, input_ids, mask, image_inputs, *options)
    is_token = mask[0].bool()
    positions = family.position_ids(worker.processor, input_ids[0, is_token], image_inputs)
    padded = positions.new_zeros((1, *positions.shape[:-1], len(is_token)))
    padded[0, ..., is_token] = positions
    return padded


def _patch(worker_type: Any) -> None:
    """Ray has copied every method into the actor's own subclass by now."""
    worker_type._compute_multi_modal_inputs = _image_inputs
    worker_type._compute_position_ids = _position_ids
    for subclass in worker_type.__subclasses__():
        _patch(subclass)


_patch(AgentLoopWorker)

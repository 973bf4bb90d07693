"""transformers' `generate` in a Ray actor, in the place of vLLM: one server for each training rank."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

import ray
import torch
from transformers import LogitsProcessor
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput
from verl.workers.rollout.utils import qwen2_5_vl_dedup_image_tokens

from ocr_train.data.passes import PassBudget, RowSize, fill_passes
from ocr_train.models.loading import auto_class, load_processor
from ocr_train.models.registry import family_of_processor
from ocr_train.models.responses import decode, stop_ids

_WAIT_FOR_MORE_SECONDS = 0.1
_BATCH = PassBudget(tokens=4096, image_tokens=4096, is_padded=True)


def _server_name(rank: int) -> str:
    return f"transformers_cpu_server_{rank}"


class _Request(NamedTuple):
    prompt_ids: list[int]
    images: dict[str, Any]
    sampling: tuple[float, float, int]
    """Temperature, top-p and top-k."""
    response: asyncio.Future[tuple[list[int], list[float]]]


class _Scores(LogitsProcessor):
    """Keeps each chosen token's log-probability as the trainer computes it: before any token is suppressed."""

    def __init__(self, temperature: float, suppressed: list[int]) -> None:
        self._temperature, self._suppressed = temperature, torch.tensor(suppressed, dtype=torch.long)
        self._last: torch.Tensor | None = None
        self._chosen: list[torch.Tensor] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._note(input_ids)
        self._last = (scores / self._temperature).log_softmax(-1)
        return scores.index_fill(1, self._suppressed, -torch.inf)

    def of(self, sequences: torch.Tensor) -> list[list[float]]:
        self._note(sequences)
        return torch.cat(self._chosen, dim=1).tolist()

    def _note(self, ids: torch.Tensor) -> None:
        if self._last is not None:
            self._chosen.append(self._last.gather(1, ids[:, -1:]))


class Server:
    def __init__(self, model_path: str, max_new_tokens: int, seed: int) -> None:
        torch.manual_seed(seed)
        # Random weights on purpose: the responses make sense only if the trainer's weights arrive.
        self._processor = load_processor(model_path)
        self._family = family_of_processor(self._processor)
        self._model = auto_class(self._processor.config).from_config(self._processor.config).float().eval()
        self._max_new_tokens = max_new_tokens
        self._step: int | None = None
        self._waiting: list[_Request] = []

    async def load_weights(self, weights: dict[str, torch.Tensor], step: int | None) -> None:
        own_names = {self._family.served_name(name): name for name in self._model.state_dict()}
        self._model.load_state_dict({own_names[name]: weight for name, weight in weights.items()}, strict=True)
        self._step = step

    async def generate(
        self,
        prompt_ids: list[int],
        sampling_params: dict[str, Any],
        image_data: list[Any] | None = None,
        mm_processor_kwargs: dict[str, Any] | None = None,
        **_: object,
    ) -> TokenOutput:
        images: dict[str, Any] = {}
        if image_data:  # Like vLLM, it expands each image's placeholder.
            text = decode(self._processor.tokenizer, qwen2_5_vl_dedup_image_tokens(prompt_ids, self._processor))
            prompt_ids, images = self._family.encode(self._processor, text, image_data, mm_processor_kwargs)
        sampling = float(sampling_params["temperature"]), float(sampling_params["top_p"]), sampling_params["top_k"]
        request = _Request(prompt_ids, images, sampling, asyncio.Future())
        self._waiting.append(request)
        await asyncio.sleep(_WAIT_FOR_MORE_SECONDS)
        if self._waiting and self._waiting[-1] is request:
            self._respond_to_all()
        ids, log_probs = await request.response
        return TokenOutput(
            token_ids=ids,
            log_probs=log_probs if sampling_params.get("logprobs") else None,
            stop_reason="completed",
            extra_fields={"global_steps": self._step},
        )

    def _respond_to_all(self) -> None:
        waiting, self._waiting = self._waiting, []
        kinds = [(one.sampling, self._family.pass_kind(one.images) if one.images else None) for one in waiting]
        rows = [RowSize((len(one.prompt_ids),), kind=kind) for one, kind in zip(waiting, kinds, strict=True)]
        for numbers in fill_passes(rows, _BATCH):
            batch = [waiting[number] for number in numbers]
            try:
                self._respond(batch)
            except Exception as error:  # noqa: BLE001 (each caller raises it, and none waits for ever)
                for request in batch:
                    request.response.set_exception(error)

    def _respond(self, batch: list[_Request]) -> None:
        config, tokenizer, ends = self._model.config, self._processor.tokenizer, stop_ids(self._processor.tokenizer)
        inputs = tokenizer.pad(
            {"input_ids": [one.prompt_ids for one in batch]}, padding_side="left", return_tensors="pt"
        )
        options = self._family.generation_inputs(config, inputs["input_ids"])
        if batch[0].images:
            options |= self._family.batch_images([one.images for one in batch], config)
        temperature, top_p, top_k = batch[0].sampling
        if temperature > 0:
            options |= {"do_sample": True, "temperature": temperature, "top_p": top_p, "top_k": max(top_k, 0)}
        # A sampled placeholder has no pixels behind it, and would crash the trainer's forward pass.
        scores = _Scores(temperature or 1, self._family.placeholder_ids(config))
        sequences = self._model.generate(
            **inputs,
            use_cache=True,  # some models' configs turn it off
            max_new_tokens=self._max_new_tokens,
            eos_token_id=ends,
            pad_token_id=tokenizer.pad_token_id,
            logits_processor=[scores],
            **options,
        )
        responses = sequences[:, inputs["input_ids"].shape[1] :].tolist()
        for request, ids, log_probs in zip(batch, responses, scores.of(sequences), strict=True):
            length = next((at + 1 for at, token in enumerate(ids) if token in ends), len(ids))
            request.response.set_result((ids[:length], log_probs[:length]))


class Replica(RolloutReplica):
    """The driver's side: starts a server."""

    async def launch_servers(self) -> None:
        self._server_address = _server_name(self.replica_rank)
        server: Any = ray.remote(Server).options(name=self._server_address, num_cpus=0)
        seed = self.config.seed + self.replica_rank
        self._server_handle = server.remote(self.model_config.path, self.config.response_length, seed)
        self.servers = [self._server_handle]

    async def sleep(self) -> None:
        """There is no device memory to hand back and forth."""

    wake_up = sleep


class WeightSender(BaseRollout):
    """The trainer's side: sends the new weights after each step."""

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], *_: Any, **options: Any) -> None:
        server = ray.get_actor(_server_name(torch.distributed.get_rank()))
        copies = {name: value.detach().float().clone() for name, value in weights}
        await server.load_weights.remote(copies, options.get("global_steps"))

    async def resume(self, tags: list[str]) -> None:
        """There is no device memory to take back."""

    async def release(self) -> None:
        """There is no device memory to give up."""

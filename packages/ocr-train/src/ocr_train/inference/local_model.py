"""Responses from a model folder, to prompts that are prepared exactly as in training."""

import asyncio
import math
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch.nn.attention import SDPBackend, sdpa_kernel

from ocr_schema import ConfigError, SampleError, StoreError
from ocr_schema.profiles import Penalties
from ocr_train.gc_tuning import collect_garbage_as_usual
from ocr_train.inference.requests import UNUSABLE_IMAGE, Request, Response
from ocr_train.models.chat import Chat
from ocr_train.models.family import ImageShape, Options, option_errors
from ocr_train.models.loading import auto_class, load_processor, load_weights
from ocr_train.models.registry import family_of_processor
from ocr_train.models.responses import decode_response, end_ids

# Not cuDNN's, which compiles a plan for each new length, and so for each new token.
_CUDA_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_MAX_NEW_TOKENS = 8192
_ONE_SEED_AT_A_TIME = threading.Lock()


class LocalModel:
    def __init__(
        self,
        model: str | Path,
        device: str | None,
        *,
        batch_size: int = 8,
        samples_alone: bool = False,
        trust_remote_code: bool = False,
    ) -> None:
        """A batch has one seed. With `samples_alone`, a sampled response does not depend on what else is asked."""
        self.slots, self._samples_alone, self._is_closed = batch_size, samples_alone, False
        self._waiting: list[tuple[Request, asyncio.Future[Response]]] = []
        self._runner: asyncio.Task[None] | None = None
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        available = accelerator.type if accelerator else "cpu"
        if device not in (None, "cpu", available):
            raise ConfigError(f"torch finds no {device} device here. Leave --device out to use the {available}.")
        self.device: str | None = device or available
        try:
            self._processor = load_processor(model, trust_remote_code=trust_remote_code)
            self._model = load_weights(
                auto_class(self._processor.config),
                model,
                config=self._processor.config,
                trust_remote_code=trust_remote_code,
                dtype=torch.float32 if self.device == "cpu" else torch.bfloat16,
            )
        except (OSError, ValueError, SafetensorError) as error:
            raise StoreError(
                f"{model} does not load as a model. Check the name, or export it again. ({error})"
            ) from None
        self._family = family_of_processor(self._processor)
        self._has_vision = hasattr(self._processor, "image_processor")
        self._model.to(self.device).eval()
        collect_garbage_as_usual()
        self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
        self._tokenizer.padding_side = "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._ends = end_ids(self._tokenizer)
        self._chat = Chat(self._processor)
        # A model's generation_config.json may ask for sampling, penalties or beams, and so change what is measured.
        self._model.generation_config = transformers.GenerationConfig(
            eos_token_id=sorted(self._ends), pad_token_id=self._tokenizer.pad_token_id, use_cache=True
        )

    def check_options(self, options: Sequence[Options]) -> None:
        if not self._has_vision:
            return
        if problems := option_errors(self._family, self._processor, options, shares_passes=False):
            raise ConfigError(problems[0])

    def encode(self, requests: Sequence[Request]) -> Any:
        """Return the model's inputs for these prompts, padded on the left. They must share their processor options."""
        if not self._has_vision and any(request.images for request in requests):
            raise ConfigError("This model reads no images, and it is given some. Use a vision-language model.")
        chats = [one.messages(repeat({"type": "image"})) if self._has_vision else one.prompt for one in requests]
        try:
            texts = [self._chat.prompt(chat, one.task) for chat, one in zip(chats, requests, strict=True)]
        except ValueError as error:
            raise SampleError(f"The prompt cannot be used: {error}.") from None
        images = [[self._open(entry, one.processor_options) for entry in one.images] for one in requests]
        options = {"images": images, **requests[0].processor_options} if any(images) else {}
        return self._processor(text=texts, padding=True, add_special_tokens=False, return_tensors="pt", **options)

    async def respond(self, request: Request) -> Response:
        future = asyncio.Future[Response]()
        self._waiting.append((request, future))
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._respond_to_all())
        return await future

    async def aclose(self) -> None:
        self._is_closed = True
        if self._runner:
            self._runner.cancel()

    def respond_to_batch(self, batch: Sequence[Request]) -> list[Response]:
        """Generate for requests of one `_kind`. A bad image or a huge page fails alone, and not with its batch."""
        try:
            return self._generate(batch)
        except (SampleError, torch.OutOfMemoryError) as error:
            cause = str(error).partition("\n")[0]
        if len(batch) == 1:
            return [Response.failed(cause)]
        return self.respond_to_batch(batch[: len(batch) // 2]) + self.respond_to_batch(batch[len(batch) // 2 :])

    async def _respond_to_all(self) -> None:
        while self._waiting:
            kind = self._kind(self._waiting[0][0])
            alike = (at for at, (request, _) in enumerate(self._waiting) if self._kind(request) == kind)
            places = list(islice(alike, self.slots))
            requests, futures = zip(*(self._waiting[at] for at in places), strict=True)
            self._waiting = [one for at, one in enumerate(self._waiting) if at not in places]
            try:
                responses = await asyncio.to_thread(self.respond_to_batch, requests)
            except Exception as error:  # noqa: BLE001 (one caller raises it, which ends the others)
                if not futures[0].done():
                    futures[0].set_exception(error)
                return
            for future, response in zip(futures, responses, strict=True):
                if not future.done():
                    future.set_result(response)
            await asyncio.sleep(0)  # those who got a response ask again, and so the next batch is full

    def _kind(self, one: Request) -> tuple[object, ...]:
        """Return what a batch must share. Not every processor takes rows with and without images together."""
        seed = one.seed if one.temperature and self._samples_alone else None
        decoding = one.max_new_tokens, one.temperature, one.top_p, one.penalties, seed
        return bool(one.images), one.processor_options, decoding

    def _generate(self, batch: Sequence[Request]) -> list[Response]:
        if self.device != "cpu":
            torch.accelerator.set_device_index(self._model.device.index)  # Ascend needs it in each thread
        first, inputs = batch[0], self.encode(batch).to(self.device)
        length = inputs["input_ids"].shape[1]
        context = getattr(self._model.config.get_text_config(), "max_position_embeddings", None) or math.inf
        options = first.penalties.model_dump(
            include={"repetition_penalty", "no_repeat_ngram_size"}, exclude_defaults=True
        )
        if first.temperature:
            options |= {"do_sample": True, "temperature": first.temperature, "top_p": first.top_p, "top_k": 0}
        if first.penalties.presence_penalty or first.penalties.frequency_penalty:
            options["logits_processor"] = [partial(_penalised, first.penalties, length)]
        with _ONE_SEED_AT_A_TIME, sdpa_kernel(_CUDA_ATTENTION) if self.device == "cuda" else nullcontext():
            torch.manual_seed(first.seed)
            sequences = self._model.generate(
                **inputs,
                **options,
                max_new_tokens=first.max_new_tokens or int(max(1, min(_MAX_NEW_TOKENS, context - length))),
                stopping_criteria=[lambda *_, **__: self._is_closed],  # or Ctrl-C would wait for the whole response
            )
        responses = []
        for ids in sequences[:, length:].tolist():
            finish_reason = "length" if self._ends.isdisjoint(ids) else "stop"
            responses.append(Response(decode_response(self._tokenizer, ids), finish_reason))
        return responses

    def _open(self, entry: dict[str, Any], options: Options) -> Image.Image:
        try:
            image = self._family.open_image(entry, self._processor)
            self._family.image_tokens(self._processor, ImageShape(*image.size), options)  # which refuses a bad shape
        except (OSError, ValueError, SampleError, Image.DecompressionBombError) as error:
            raise SampleError(f"{UNUSABLE_IMAGE}: {str(error).rstrip('.')}.") from None
        return image


def _penalised(penalties: Penalties, prompt_length: int, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Apply the frequency and presence penalties as a server does. transformers has neither."""
    response = ids[:, prompt_length:]
    counts = torch.zeros_like(scores).scatter_add_(1, response, torch.ones_like(response, dtype=scores.dtype))
    return scores - penalties.frequency_penalty * counts - penalties.presence_penalty * counts.clamp(max=1)

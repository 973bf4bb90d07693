"""Answers from a model folder, to prompts that are prepared exactly as in training."""

# mypy: allow-untyped-calls

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch.nn.attention import SDPBackend, sdpa_kernel

from ocr_schema import ConfigError, StoreError
from ocr_schema.errors import SampleError
from ocr_train.answers import decode_answer, stop_ids
from ocr_train.evaluation.asking import Decoding, Prediction, Question
from ocr_train.evaluation.examples import Example
from ocr_train.models.chat import Chat
from ocr_train.models.family import ImageShape, Options
from ocr_train.models.loading import auto_class, load_processor, load_weights
from ocr_train.models.options import option_errors
from ocr_train.models.registry import family_of_processor
from ocr_train.quick_imports import collect_garbage_as_usual

# Not cuDNN's, which compiles a plan for each new length, and so for each new token.
_CUDA_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _UnusableRowError(Exception):
    pass


class Predictor:
    def __init__(self, model: str | Path, device: str | None, *, trust_remote_code: bool = False) -> None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        available = accelerator.type if accelerator else "cpu"
        if device not in (None, "cpu", available):
            raise ConfigError(f"torch finds no {device} device here. Leave --device out to use the {available}.")
        self.device = device or available
        try:
            self._processor = load_processor(model, trust_remote_code=trust_remote_code)
            self._model = load_weights(
                auto_class(self._processor.config),
                model,
                config=self._processor.config,
                trust_remote_code=trust_remote_code,
                dtype=torch.float32 if self.device == "cpu" else torch.bfloat16,
            )
        except StoreError:
            raise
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
        self._ends = {*stop_ids(self._tokenizer), self._tokenizer.pad_token_id}
        self._chat = Chat(self._processor)
        # A model's generation_config.json may ask for sampling, penalties or beams, and so change what is measured.
        self._model.generation_config = transformers.GenerationConfig(
            eos_token_id=sorted(self._ends), pad_token_id=self._tokenizer.pad_token_id, use_cache=True
        )

    def check_options(self, options: Sequence[Options]) -> None:
        if self._has_vision and (
            problems := option_errors(self._family, self._processor, options, shares_passes=False)
        ):
            raise ConfigError(problems[0])

    def encode(self, examples: Sequence[Example]) -> Any:
        """Return the model's inputs for these prompts, padded on the left. They must share their processor options."""
        if not self._has_vision and any(example.images for example in examples):
            raise ConfigError("This model reads no images, and the view has some. Use a vision-language model.")
        chats = [one.messages(repeat({"type": "image"})) if self._has_vision else one.prompt for one in examples]
        try:
            texts = [self._chat.prompt(chat, one.task) for chat, one in zip(chats, examples, strict=True)]
        except ValueError as error:
            raise _UnusableRowError(f"The prompt cannot be used: {error}.") from None
        images = [[self._open(entry, one.processor_options) for entry in one.images] for one in examples]
        options = {"images": images, **examples[0].processor_options} if any(images) else {}
        return self._processor(text=texts, padding=True, add_special_tokens=False, return_tensors="pt", **options)

    def answers(self, questions: Iterable[Question], decoding: Decoding, batch_size: int) -> Iterator[Prediction]:
        waiting = iter(questions)
        while batch := list(islice(waiting, batch_size)):
            # Not every processor takes rows with and without images together.
            groups = defaultdict(list)
            for question in sorted(batch, key=lambda question: not question.example.images):
                own = question.example
                groups[bool(own.images), json.dumps(own.processor_options), own.max_new_tokens].append(question)
            for alike in groups.values():
                yield from self._answer_or_split(alike, decoding)

    def _answer_or_split(self, batch: Sequence[Question], decoding: Decoding) -> list[Prediction]:
        """One bad image or one huge page fails alone, and not with its batch."""
        try:
            return self._answer(batch, decoding)
        except (_UnusableRowError, torch.OutOfMemoryError) as error:
            cause = str(error).partition("\n")[0]
        if len(batch) == 1:
            return [batch[0].failed(cause)]
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        return [prediction for half in halves for prediction in self._answer_or_split(half, decoding)]

    def _answer(self, batch: Sequence[Question], decoding: Decoding) -> list[Prediction]:
        inputs = self.encode([question.example for question in batch]).to(self.device)
        sampling = {"do_sample": True, "temperature": decoding.temperature, "top_p": decoding.top_p, "top_k": 0}
        limit = batch[0].example.token_limit(decoding.max_new_tokens)
        torch.manual_seed(batch[0].seed(decoding))
        with sdpa_kernel(_CUDA_ATTENTION) if self.device == "cuda" else nullcontext():
            sequences = self._model.generate(
                **inputs, max_new_tokens=limit, **(sampling if decoding.temperature else {})
            )
        predictions = []
        for question, ids in zip(batch, sequences[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
            end = next((at for at, token in enumerate(ids) if token in self._ends), None)
            text = decode_answer(self._tokenizer, ids[:end])
            predictions.append(question.answered(text, "length" if end is None else "stop"))
        return predictions

    def _open(self, entry: dict[str, Any], options: Options) -> Image.Image:
        try:
            image = self._family.open_image(entry, self._processor)
            self._family.image_tokens(self._processor, ImageShape(*image.size), options)  # which refuses a bad shape
        except (OSError, ValueError, SampleError, Image.DecompressionBombError) as error:
            cause = str(error).rstrip(".")
            raise _UnusableRowError(f"The image cannot be used: {cause}. Run `ocr-data validate-view`.") from None
        return image

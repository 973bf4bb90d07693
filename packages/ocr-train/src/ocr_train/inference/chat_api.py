"""A question as a request of OpenAI's chat API, and the answer in its reply."""

import base64
import json
from io import BytesIO
from typing import Any

from PIL import Image

from ocr_schema.images import RowImage
from ocr_train.inference.requests import Answer, Question

_OTHER_FIELDS = ("reasoning", "reasoning_content", "refusal", "tool_calls")


def request_for(model: str, question: Question) -> dict[str, Any]:
    request: dict[str, Any] = {"model": model, "messages": question.messages(map(_image_part, question.images))}
    request |= {"max_tokens": question.max_new_tokens} if question.max_new_tokens else {}
    request |= {"temperature": question.temperature, "top_p": question.top_p}
    request |= {"seed": question.seed} if question.temperature else {}
    standard = {"presence_penalty", "frequency_penalty"}
    return request | question.penalties.model_dump(include=standard, exclude_defaults=True)


def dialects(question: Question) -> list[dict[str, Any]]:
    """What OpenAI's API cannot say, for vLLM, for `transformers serve`, and for a server that takes neither.

    Both servers would otherwise take a penalty and a top-k from the model's generation_config.json.
    """
    penalty = {"repetition_penalty": float(question.penalties.repetition_penalty)}
    banned = question.penalties.model_dump(include={"no_repeat_ngram_size"}, exclude_defaults=True)
    vllm: dict[str, Any] = {"skip_special_tokens": False, "spaces_between_special_tokens": False, "top_k": -1}
    vllm |= {"mm_processor_kwargs": question.processor_options} if question.processor_options else {}
    vllm |= {"vllm_xargs": banned} if banned else {}
    transformers = {"do_sample": True, "top_k": 0} if question.temperature else {"do_sample": False}
    return [vllm | penalty, {"generation_config": json.dumps(transformers | penalty | banned)}, {}]


def answer_in(reply: str) -> Answer | None:
    """Return None for what is no chat completion."""
    try:
        choice = json.loads(reply)["choices"][0]
        message, finish_reason = choice["message"], choice.get("finish_reason")
        text = message["content"]
        if finish_reason not in ("stop", "length", None) or (text is None and not finish_reason):
            return Answer.failed(f"The answer ended with {finish_reason!r}.")
        # A model that is still thinking at the token limit has been cut off, which is its own fault.
        if not text and finish_reason != "length" and (other := next(filter(message.get, _OTHER_FIELDS), None)):
            return Answer.failed(f"The reply is in `{other}`, not in `content`. Check the server's parsers.")
        # JSON can hold half of an emoji, and UTF-8 cannot.
        whole = "" if text is None else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return Answer(whole, finish_reason)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _image_part(entry: dict[str, Any]) -> dict[str, Any]:
    content = entry["bytes"] if "bytes" in entry else (entry.get("cut") or RowImage(entry["image"])).read()
    with Image.open(BytesIO(content)) as image:
        kind = image.get_format_mimetype()
    return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{base64.b64encode(content).decode()}"}}

"""Write a request for OpenAI's chat API, and read the response out of its reply."""

import base64
import json
from io import BytesIO
from typing import Any

from PIL import Image

from ocr_schema.images import RowImage
from ocr_train.inference.requests import Request, Response

_OTHER_FIELDS = ("reasoning", "reasoning_content", "refusal", "tool_calls")


def request_for(model: str, request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model, "messages": request.messages(map(_image_part, request.images))}
    body |= {"temperature": request.temperature, "top_p": request.top_p}
    if request.max_new_tokens:
        body["max_tokens"] = request.max_new_tokens
    if request.temperature:
        body["seed"] = request.seed
    standard = {"presence_penalty", "frequency_penalty"}
    return body | request.penalties.model_dump(include=standard, exclude_defaults=True)


def dialects(request: Request) -> list[dict[str, Any]]:
    """What OpenAI's API cannot say, for vLLM, for `transformers serve`, and for a server that takes neither.

    Both servers would otherwise take a penalty and a top-k from the model's generation_config.json.
    """
    penalty = {"repetition_penalty": float(request.penalties.repetition_penalty)}
    banned = request.penalties.model_dump(include={"no_repeat_ngram_size"}, exclude_defaults=True)
    vllm: dict[str, Any] = {"skip_special_tokens": False, "spaces_between_special_tokens": False, "top_k": -1}
    optional = {"mm_processor_kwargs": request.processor_options, "vllm_xargs": banned}
    vllm |= {key: value for key, value in optional.items() if value}
    transformers = {"do_sample": True, "top_k": 0} if request.temperature else {"do_sample": False}
    return [vllm | penalty, {"generation_config": json.dumps(transformers | penalty | banned)}, {}]


def response_in(reply: str) -> Response | None:
    """Return None for what is no chat completion."""
    try:
        choice = json.loads(reply)["choices"][0]
        message, finish_reason = choice["message"], choice.get("finish_reason")
        text = message["content"]
        if finish_reason not in ("stop", "length", None) or (text is None and not finish_reason):
            return Response.failed(f"The response ended with {finish_reason!r}.")
        # A model that is still thinking at the token limit has been cut off, which is its own fault.
        other = next(filter(message.get, _OTHER_FIELDS), None)
        if not text and finish_reason != "length" and other:
            return Response.failed(f"The reply is in `{other}`, not in `content`. Check the server's parsers.")
        # JSON can hold half of an emoji, and UTF-8 cannot.
        whole = "" if text is None else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return Response(whole, finish_reason)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _image_part(entry: dict[str, Any]) -> dict[str, Any]:
    content = entry["bytes"] if "bytes" in entry else (entry.get("cut") or RowImage(entry["image"])).read()
    with Image.open(BytesIO(content)) as image:
        kind = image.get_format_mimetype()
    return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{base64.b64encode(content).decode()}"}}

"""Chat records: `messages`, ShareGPT's `conversations`, ERNIEKit's `text_info`, or a prompt and a reply."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ocr_data.errors import SampleError
from ocr_data.sources.document import flags_for
from ocr_data.sources.example import Entry
from ocr_data.sources.files.embedded import MAX_PACKED_PAGE_BYTES
from ocr_data.sources.files.text import read_bytes
from ocr_data.sources.front_matter import PageLabel, split_front_matter
from ocr_data.sources.image_finder import ImageFinder
from ocr_data.sources.labels import convert_dollar_maths
from ocr_data.sources.prompts import task_of_prompt, without_image_token
from ocr_data.sources.rows import each_row
from ocr_data.sources.rows.json_stream import decode_json
from ocr_data.sources.rows.row import Row, as_text
from ocr_rewards import extract_boxed
from ocr_schema.configs import HybridMessageConfig

_TURN_KEYS = ("messages", "conversations", "conversation", "prompt")
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "system": "system"}
_FLAT_KEYS = (("query", "response"), ("instruction", "output"), ("prompt", "completion"))
_ERNIE_ROLES = {"mask": "user", "no_mask": "assistant"}


class _Turn(NamedTuple):
    role: str
    text: str
    images: list[Any]


def is_chat(values: dict[str, Any]) -> bool:
    has_turns = any(isinstance(values.get(key), list) for key in (*_TURN_KEYS, "chosen", "text_info"))
    return has_turns or any(prompt in values and reply in values for prompt, reply in _FLAT_KEYS)


def read_chat(config: HybridMessageConfig) -> Iterator[Entry]:
    for number, entry in enumerate(each_row(config, "data.json", partial(_example, config))):
        yield replace(entry, document=f"{config.dataset_name}:{number:06d}")


def _example(config: HybridMessageConfig, finder: ImageFinder, row: Row) -> Entry:
    turns, rejected = _conversation(row.values)
    spoken = [turn for turn in turns if turn.role != "system"]
    if len(spoken) > 2:
        return row.dropped("several_turns")
    if [turn.role for turn in spoken] != ["user", "assistant"]:
        raise SampleError("expected one user turn and then the assistant's. Add the one that is missing.")
    user, reply = spoken
    images = _images(row) or user.images
    if len(images) > 1:
        return row.dropped("several_images")
    if not images and "<image>" in user.text:
        raise SampleError("the prompt has an <image>, but the record names none. Add it under `images`.")
    split = row.word("split") or row.file.split
    image = finder.find(images[0], split) if images else None
    prompt = without_image_token(user.text)
    known = task_of_prompt(prompt, config.prompts) if image else "question"
    task = known or "question"
    label = split_front_matter(reply.text) if task == "page" else PageLabel(reply.text)
    text, flags = convert_dollar_maths(label.body, task, config.dollar_maths)
    flags += label.flags + (image.flags if image else ()) + flags_for(prompt_is_a_question=known is None)
    if task == "page" and rejected:
        rejected = split_front_matter(rejected).body
    if image and isinstance(image.source, str) and config.image_materialization == "copy":
        image = image._replace(source=read_bytes(image.source, MAX_PACKED_PAGE_BYTES))
    return row.example(
        task,
        image,
        label=text,
        rejected=convert_dollar_maths(rejected, task, config.dollar_maths)[0],
        split=split,
        language=label.language,
        page_facts=label.facts,
        flags=flags + flags_for(system_prompt_dropped=task == "question" and len(turns) > len(spoken)),
        question=prompt if task == "question" else None,
        answer=extract_boxed(reply.text) if task == "question" else None,
    )


def _images(row: Row) -> list[Any]:
    written = row.get("image")
    if isinstance(written, str) and written.startswith(('["', "['", "[]")):  # a list in a CSV cell
        written = decode_json(written if '"' in written else written.replace("'", '"'))
    return _as_list(written)


def _conversation(values: dict[str, Any]) -> tuple[list[_Turn], str | None]:
    """Return the turns, ending with the chosen reply where there is one, and the rejected reply."""
    written = next((values[key] for key in _TURN_KEYS if values.get(key)), None)
    turns = [_turn(turn, "user") for turn in _as_list(written)]
    if not isinstance(written, list):
        turns = _ernie_turns(values) or _flat_turns(values) or turns
    if chosen := [_turn(turn, "assistant") for turn in _as_list(values.get("chosen"))]:
        # It may repeat the prompt, or the reply that the turns end with.
        if len(chosen) > 1:
            turns = chosen
        elif turns[-1:] != chosen:
            turns += chosen
    if not turns:
        raise SampleError(f"there are no `messages` or `conversations` among {list(values)!r:.200}. Add them.")
    rejected = _as_list(values.get("rejected") or values.get("rejected_response"))
    return turns, _turn(rejected[-1], "assistant").text if rejected else None


def _flat_turns(values: dict[str, Any]) -> list[_Turn]:
    for prompt_key, reply_key in _FLAT_KEYS:
        if prompt_key in values and reply_key in values:
            prompt = "\n".join(filter(None, (as_text(values.get(key), key) for key in (prompt_key, "input"))))
            earlier = [_Turn("system", "", [])] if values.get("system") else []
            if values.get("history") not in (None, "", "[]", []):
                earlier += [_Turn("user", "", []), _Turn("assistant", "", [])]
            reply = as_text(values[reply_key], reply_key) or ""
            return [*earlier, _Turn("user", prompt, []), _Turn("assistant", reply, [])]
    return []


def _ernie_turns(values: dict[str, Any]) -> list[_Turn]:
    """What is masked from the loss is the prompt. It may come in pieces, round the image."""
    turns: list[_Turn] = []
    images = [one.get("image_url") if isinstance(one, dict) else one for one in _as_list(values.get("image_info"))]
    for piece in _as_list(values.get("text_info")):
        if not isinstance(piece, dict) or not (role := _ERNIE_ROLES.get(str(piece.get("tag")))):
            raise SampleError(f"the text {piece!r:.80} has no tag of: {', '.join(_ERNIE_ROLES)}. Correct it.")
        before = turns.pop().text if turns and turns[-1].role == role else ""
        turns.append(_Turn(role, before + (as_text(piece.get("text"), "text") or ""), images))
    return turns


def _turn(turn: object, usual_role: str) -> _Turn:
    if isinstance(turn, str):
        return _Turn(usual_role, turn, [])
    role = str(turn.get("role") or turn.get("from")).strip().lower() if isinstance(turn, dict) else None
    if not isinstance(turn, dict) or role not in _ROLES:
        raise SampleError(f"the turn {turn!r:.80} has no role of: {', '.join(_ROLES)}. Correct it.")
    texts, images = [], []
    for part in _as_list(turn["content"] if "content" in turn else turn.get("value")):
        if isinstance(part, dict) and part.get("type") in ("image", "image_url"):
            texts.append("<image>")
            images += _as_list(part.get("image") or part.get("image_url") or part.get("path") or part.get("url"))
        else:
            texts.append(as_text(part.get("text", part) if isinstance(part, dict) else part, "content") or "")
    return _Turn(_ROLES[role], "".join(texts), images)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]

"""Write a conversation as the model meets it when it is served: a server's prompt, the reply, and a token to stop at.

A template cannot be trusted to write that by itself. Some add a thinking block to a reply, some no end token, and some
refuse a turn that stands alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ocr_schema.tasks import TASKS
from ocr_train.models.responses import stop_ids

Message = Mapping[str, Any]

THINKING_STARTS, THINKING_ENDS = "<think>", "</think>"

_SLOT = "\ue000reply\ue000"
_REPLY = {"role": "assistant", "content": _SLOT}
_QUESTION = {"role": "user", "content": "Read:"}


class Segment(NamedTuple):
    """A part of a conversation that is tokenised alone, as a server tokenises a prompt without its response."""

    text: str
    is_trained: bool = False


class Chat:
    def __init__(self, processor: Any, options: Mapping[str, Any] | None = None) -> None:
        """For a model that reads no images, `processor` is its tokenizer."""
        self._processor, self._options = processor, dict(options or {})
        tokenizer = getattr(processor, "tokenizer", processor)
        self.stops: list[str] = [token for token in tokenizer.convert_ids_to_tokens(stop_ids(tokenizer)) if token]

    def prompt(self, messages: Sequence[Message], task: str | None = None) -> str:
        """Raises `ValueError` if the template refuses. The reading of an image begins with no reasoning."""
        opening = self._render(messages, add_generation_prompt=True)
        may_think = self._options.get("enable_thinking") or not is_reading(task)
        return opening if may_think else opening + self._closing(messages, opening)

    def segments(self, messages: Sequence[Message]) -> list[Segment]:
        """Alternate what is given with what is trained. The first and the last are given."""
        return self.fill(self.frame(messages), [_text_of(turn) for turn in messages if turn["role"] == "assistant"])

    def frame(self, messages: Sequence[Message]) -> list[str]:
        """Return what stands before, between and after the replies, whatever they say."""
        replies = [at for at, turn in enumerate(messages) if turn["role"] == "assistant"]
        if not replies:
            raise ValueError("no turn is the assistant's")
        history = [_REPLY if turn["role"] == "assistant" else turn for turn in messages[: replies[-1]]]
        opening = self._render(history, add_generation_prompt=True)
        if THINKING_ENDS not in _text_of(messages[replies[-1]]):
            opening += self._closing(history, opening)
        if opening.count(_SLOT) != len(replies) - 1:
            raise ValueError("the chat template leaves out an earlier reply")
        return [*opening.split(_SLOT), self._ending(history)]

    def fill(self, frame: Sequence[str], replies: Sequence[str]) -> list[Segment]:
        segments = [Segment(frame[0])]
        for reply, after in zip(replies, frame[1:], strict=True):
            stop = next((token for token in self.stops if after.startswith(token)), "")
            said = reply.removeprefix(THINKING_STARTS).lstrip("\n") if _is_thinking(segments[-1].text) else reply
            segments += [Segment(said + stop, is_trained=True), Segment(after.removeprefix(stop))]
        return segments

    def closing_of_thinking(self) -> str:
        """Return what must follow the template's generation prompt for a reply to come at once. Mostly, nothing."""
        return self._closing([_QUESTION], self._render([_QUESTION], add_generation_prompt=True))

    def _closing(self, history: Sequence[Message], opening: str) -> str:
        if not _is_thinking(opening):
            return ""
        before_reply = self._render([*history, _REPLY]).rpartition(_SLOT)[0]
        own = before_reply[len(opening) :] if before_reply.startswith(opening) else ""
        return own if THINKING_ENDS in own else f"\n{THINKING_ENDS}\n\n"

    def _ending(self, history: Sequence[Message]) -> str:
        after = self._render([*history, _REPLY]).rpartition(_SLOT)[2]
        if places := [after.index(token) for token in self.stops if token in after]:
            return after[min(places) :]
        if not self.stops:
            raise ValueError("the model has no token that stops generation")
        # Some models stop by beginning the user's next turn.
        after = self._render([*history, _REPLY, _QUESTION]).rpartition(_SLOT)[2]
        return next((token for token in self.stops if after.startswith(token)), self.stops[0])

    def _render(self, messages: Sequence[Message], *, add_generation_prompt: bool = False) -> str:
        from jinja2 import TemplateError  # which only an extra installs

        # A processor's template may look for parts alone, and write nothing for a string.
        turns = list(map(_in_parts if hasattr(self._processor, "image_processor") else dict, messages))
        try:
            return str(
                self._processor.apply_chat_template(
                    turns, tokenize=False, add_generation_prompt=add_generation_prompt, **self._options
                )
            )
        except TemplateError as refusal:
            raise ValueError(f"the chat template refuses it: {refusal}") from None


def is_reading(task: str | None) -> bool:
    """Tell whether a task is transcription. On questions and unknown tasks, a model may reason first."""
    return task in TASKS and task != "question"


def image_parts(messages: Sequence[Message]) -> list[Message]:
    return [part for turn in messages for part in _in_parts(turn)["content"] if part["type"] == "image"]


def has_only_images(messages: Sequence[Message]) -> bool:
    """Tell whether the messages hold only text and images: no video and no sound."""
    return all(part["type"] in ("text", "image") for turn in messages for part in _in_parts(turn)["content"])


def _is_thinking(text: str) -> bool:
    return text.rstrip().endswith(THINKING_STARTS)


def _text_of(turn: Message) -> str:
    return "".join(part.get("text") or "" for part in _in_parts(turn)["content"])


def _in_parts(turn: Message) -> dict[str, Any]:
    content = turn["content"]
    if isinstance(content, str):
        return {**turn, "content": [{"type": "text", "text": content}]}
    # Parquet gives each part the keys of all the others, and templates tell a part by its keys.
    return {**turn, "content": [{key: one for key, one in part.items() if one is not None} for part in content]}

"""Request a part of a page from one model, as its profile says, and retry until the response is valid."""

import math
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ocr_rewards import Loop, runaway_loops
from ocr_rewards.formats import FormatError, Frame, LabelFormat, Page, label_format
from ocr_schema import CATEGORIES, ConfigError, Profile, Task
from ocr_schema.images import MAX_ASPECT_RATIO, CropRule, Cut, TextLayer, breaks_the_processor
from ocr_schema.parsed import Fault, RawAnswer
from ocr_schema.profiles import MEDIA_TOKENS, Penalties, prompt_template, render_prompt
from ocr_train.inference.requests import LOST_MARKUP, Predictor, Request, seed_of

_TEMPERATURE_STEPS = 5
_MAX_PDF_CHARACTERS = 4000
_PDF_TEXT = (
    "\nThe PDF holds this text for the image. It may be wrong or out of order.\nRAW_TEXT_START\n{}\nRAW_TEXT_END"
)
_CELL = re.compile(r"</t[dh]>|\|")
_NO_TEXT = "[Non-Text]"  # MinerU's response to a region without any
_REASONS: dict[Fault, str] = {
    "format": "breaks its format",
    "sideways": "calls the page sideways",
    "cut_off": "is cut off",
    "loop": "loops",
    "empty": "is empty",
}


@dataclass
class PageState:
    """The responses to one page: those of earlier runs, and those that this run has used."""

    number: int
    seed: int
    known: dict[tuple[object, ...], RawAnswer]
    keep: Callable[[RawAnswer], None]
    used: list[RawAnswer] = field(default_factory=list)
    pdf_text: TextLayer | None = None


class Result(NamedTuple):
    content: Page
    """A crop's text is its `markdown`. After a failure, it is what the best attempt gave."""
    rotation: int
    failure: str | None = None


class _TaskSetup(NamedTuple):
    request: Request
    format: LabelFormat
    rule: CropRule


class Reader:
    predictor: Predictor | None = None
    """It is set once there is something to request."""

    def __init__(self, profile: Profile, *, attempts: int, max_new_tokens: int | None) -> None:
        self.profile, self._attempts = profile, attempts
        tasks = profile.target_serialization.keys() - {"question", "diagram"}
        self._setups = {task: _task_setup(profile, task, max_new_tokens) for task in tasks}
        own_types = {name: category for category, name in reversed(profile.layout_types.items())}
        self._categories = {name: category for name, category in own_types.items() if name not in CATEGORIES}

    def knows(self, task: Task) -> bool:
        return task in self._setups

    @property
    def gives_page_regions(self) -> bool:
        return self.knows("page") and self._setups["page"].format.needs_regions

    def prompts_for(self, tasks: Iterable[str]) -> dict[str, str]:
        system = {"system": self.profile.system_prompt} if self.profile.system_prompt else {}
        asked = {str(task): setup.request.prompt[-1]["content"] for task, setup in self._setups.items()}
        return system | {task: asked[task] for task in tasks if task in asked}

    def task_for(self, category: str) -> Task | None:
        """Pictures are not read, and seals only by a model that knows them."""
        task = CATEGORIES[category]
        if task in self._setups:
            return task
        return "text" if task in ("table", "formula") else None

    def cut(self, task: Task, box: tuple[float, float, float, float], rotation: int = 0) -> Cut:
        cut = Cut.around(box, rotation, self._setups[task].rule)
        if breaks_the_processor(cut.size):  # a view drops such a row, but a page must not lose it
            return Cut.around(box, rotation, replace(cut.rule, max_edge_ratio=MAX_ASPECT_RATIO / 2))
        return cut

    async def read(self, task: Task, cut: Cut, image_of: Callable[[Cut], Awaitable[bytes]], state: PageState) -> Result:
        box, rotation, failure = (cut.left, cut.top, cut.right, cut.bottom), cut.angle, None
        tried: list[tuple[Fault, Result]] = []
        for attempt in range(self._attempts):
            cut, key = self.cut(task, box, rotation), (task, box, rotation, attempt)
            temperature = min(1, sum(result.rotation == rotation for _, result in tried) / _TEMPERATURE_STEPS)
            known, limit = state.known.get(key), self._setups[task].request.max_new_tokens
            if known and known.finish_reason == "length" and (known.max_new_tokens or math.inf) < (limit or math.inf):
                known = None
            if known:
                text, finish_reason, is_whole = known.text, known.finish_reason, True
            else:
                assert self.predictor is not None
                request = replace(self._setups[task].request, temperature=temperature, seed=seed_of(state.seed, key))
                if state.pdf_text and task != "layout":
                    request = self._with_pdf_text(request, state.pdf_text.within(box))
                response = await self.predictor.respond(replace(request, images=[{"bytes": await image_of(cut)}]))
                if response.text is None:
                    failure = response.error
                    break
                text, finish_reason, is_whole = response.text, response.finish_reason, response.keeps_special_tokens
            content, fault = self._validate(task, cut, text, finish_reason)
            if not (fault or _size(content)) and any(_size(one.content) for own, one in tried if own != "sideways"):
                fault = "empty"  # an earlier attempt has shown that there is something to read
            if fault == "format" and not is_whole and self._setups[task].format.tokens:
                failure = LOST_MARKUP
                break
            said: dict[str, Any] = {"text": text, "finish_reason": finish_reason, "fault": fault}
            said |= {"temperature": temperature, "max_new_tokens": known.max_new_tokens if known else limit}
            state.used.append(RawAnswer(task=task, box=box, rotation=rotation, attempt=attempt, **said))
            if not known:
                state.keep(state.used[-1])
            if fault is None:
                return Result(content, rotation)
            tried.append((fault, Result(content, rotation)))
            rotation = (rotation + content.rotation_correction) % 360
        if not tried:
            return Result(Page(""), rotation, failure)
        # Take the lowest temperature that read half as much as the longest, which may be long with nonsense.
        upright = [one for one in tried if one[0] != "sideways"] or tried
        most = max(_size(result.content) for _, result in upright)
        fault, best = next(one for one in upright if 2 * _size(one[1].content) >= most)
        count = f"The best of {len(tried)} responses" if len(tried) > 1 else "The response"
        return best._replace(failure=failure or f"{count} {_REASONS[fault]}.")

    def _with_pdf_text(self, request: Request, text: str) -> Request:
        for token in (*MEDIA_TOKENS, *self.profile.chat_tokens):
            text = text.replace(token, " ".join(token))  # or a PDF could end the turn, or call for another image
        *earlier, last = request.prompt
        content = last["content"] + _PDF_TEXT.format(text[:_MAX_PDF_CHARACTERS])
        return replace(request, prompt=[*earlier, last | {"content": content}]) if text else request

    def _validate(self, task: Task, cut: Cut, text: str, finish_reason: str | None) -> tuple[Page, Fault | None]:
        own_format, content = self._setups[task].format, Page("")
        if text.strip() == _NO_TEXT:
            return content, None
        parsed = own_format.parse(text)
        if task in ("page", "layout"):
            content = own_format.page_in(text, Frame(*cut.rule.frame(cut.upright_size)))
        if content.regions:
            named = (one._replace(category=self._categories.get(one.category, one.category)) for one in content.regions)
            content = content._replace(regions=tuple(named))
        written = {"layout": "", "page": content.markdown}.get(task, parsed.text)
        is_cut_off = finish_reason == "length"
        # Real tables have equal rows, and a model that loops in a table does not close it.
        loops = [
            one for one in runaway_loops(written) if one.has_words and (is_cut_off or not _CELL.search(2 * one.unit))
        ]
        faults: dict[Fault, object] = {
            "sideways": content.rotation_correction,
            "loop": loops,
            "cut_off": is_cut_off,
            "format": not parsed.keeps_format,
        }
        fault = next((name for name, is_found in faults.items() if is_found), None)
        return content._replace(markdown=_without_repeats(written, loops if is_cut_off else []).strip()), fault


def _task_setup(profile: Profile, task: Task, max_new_tokens: int | None) -> _TaskSetup:
    prompt = [{"role": "system", "content": profile.system_prompt}] if profile.system_prompt else []
    prompt.append({"role": "user", "content": render_prompt(prompt_template(profile, task), task)})
    own_limit = profile.decoding[task].max_new_tokens if task in profile.decoding else None
    options, penalties = profile.processor.get(task, {}), profile.penalties.get(task, Penalties())
    try:
        own_format = label_format(profile.target_serialization[task], profile.label_template.get(task))
    except FormatError as error:
        raise ConfigError(f"The profile's label format for {task}: {error}") from None
    if task not in own_format.tasks:
        raise ConfigError(f"{profile.target_serialization[task]} is no format for {task}. Correct the profile.")
    request = Request(prompt, [], task, options, max_new_tokens or own_limit, penalties=penalties)
    return _TaskSetup(request, own_format, CropRule.of(profile, task))


def _size(content: Page) -> int:
    return len(content.markdown) or len(set(content.regions or ()))


def _without_repeats(text: str, loops: list[Loop]) -> str:
    if not loops:
        return text
    longest = max(loops, key=lambda loop: loop.end - loop.start)
    partial_repeat = (longest.end - longest.start) % len(longest.unit)
    return text[: longest.start + len(longest.unit) + partial_repeat] + text[longest.end :]

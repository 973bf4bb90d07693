"""What one record asks of a model: its prompt, its label, and the ground truth that its reward reads."""

import json
import re
from typing import Any, NamedTuple

from ocr_data.views.drops import DroppedRowError
from ocr_data.views.rows.page_checks import derive_checks
from ocr_data.views.rows.recipe import BOXED_REWARD, CHECKS_REWARD, TaskRecipe
from ocr_rewards import MAX_CHARACTERS, Reward, RewardError
from ocr_rewards.formats import WHOLE_IMAGE, Frame, Page
from ocr_schema import Stage
from ocr_schema.profiles import render_prompt

_EDIT_REWARD = "normalized_levenshtein_v1"
_UNDRAWABLE = re.compile("[\x00-\x08\x0b\x0e-\x1f\ufffd]")


class Target(NamedTuple):
    prompt: str
    label: str
    truth: str
    reward: str
    repair: str | None = None
    may_be_blank: bool = False
    """An image of one colour is no fault here."""


def transcript(recipe: TaskRecipe, target: Any, frame: Frame) -> Target:
    """Each of these functions raises `DroppedRowError` or `FormatError` for a record that cannot be a row."""
    label, repair = write_label(recipe, target, frame)
    _check_visible(target if isinstance(target, str) else label)
    assert recipe.reward is not None
    return Target(recipe.user_prompt, label, label, recipe.reward, repair)


def whole_page(recipe: TaskRecipe, stage: Stage, page: Page | None, checks: str | None, frame: Frame) -> Target:
    is_checked = stage == "rlvr" or (stage == "eval" and checks is not None)
    reward = recipe.reward_or(CHECKS_REWARD if is_checked else recipe.format.reward)
    profiles = Reward.parse(reward).weights
    if page is None:
        if checks is None or list(profiles) != [CHECKS_REWARD]:
            raise DroppedRowError(
                "no_transcript", f"The page has only checks: they need rlvr or eval, and {CHECKS_REWARD}."
            )
        return Target(recipe.user_prompt, "", checks, reward, may_be_blank=True)
    truth = label = write_label(recipe, page, frame)[0]
    if CHECKS_REWARD in profiles:
        # Checks are run on what the format parses, which may keep headers and footers or leave figures out.
        as_read = (
            page if recipe.format.is_scored_as_written else page._replace(markdown=recipe.format.parse(label).text)
        )
        tests = json.loads(checks) if checks else derive_checks(as_read)
        truth = json.dumps({"tests": tests, "text": label}, ensure_ascii=False)
    return Target(recipe.user_prompt, label, truth, reward, may_be_blank=not page.markdown.strip())


def reply(recipe: TaskRecipe, question: str, text: str, boxed: str | None, frame: Frame | None) -> Target:
    label = write_label(recipe, text, frame)[0]
    _check_visible(text)
    if token := next((token for token in recipe.chat_tokens if token in question), None):
        raise DroppedRowError("reserved_token", f"The question holds {token}.")
    reward = recipe.reward_or(recipe.format.reward if boxed is None else BOXED_REWARD)
    truth = label
    is_boxed = BOXED_REWARD in Reward.parse(reward).weights
    if is_boxed:
        if boxed is None:
            raise DroppedRowError("no_boxed_answer", f"The reply is free text, which {BOXED_REWARD} cannot score.")
        truth = boxed
        check_scorable(reward, truth)
    prompt = render_prompt(recipe.template, "question", question, has_image=frame is not None, boxed=is_boxed)
    return Target(prompt, label, truth, reward)


def write_label(recipe: TaskRecipe, target: Any, frame: Frame | None) -> tuple[str, str | None]:
    label = recipe.format.write(target, frame or WHOLE_IMAGE)
    if token := recipe.reserved_token_pattern.search(label.text):
        raise DroppedRowError("reserved_token", f"The label holds {token[0]}.")
    if character := _UNDRAWABLE.search(label.text):
        raise DroppedRowError("garbled_label", f"The label holds {character[0]!a}, which is on no page.")
    return label


def _check_visible(label: str) -> None:
    if not label.strip(" \t\r\n\u00a0\u200b\u3000\ufeff"):
        raise DroppedRowError("empty_label", "The label has no visible character.")


def check_scorable(reward: str, truth: str) -> None:
    if len(truth) <= MAX_CHARACTERS and Reward.parse(reward).weights.keys() == {_EDIT_REWARD}:
        return  # most rows are text, and any text has an edit distance
    try:
        Reward.parse(reward).score("", truth)
    except RewardError as error:
        raise DroppedRowError("unscorable", str(error)) from None

"""Responses whose rank is known, to prove before a run that a reward pays honest work more than any reward hack."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from ocr_rewards.formats import FormatError, Frame, LabelFormat, Region
from ocr_rewards.formats.dialect import WHOLE_IMAGE
from ocr_rewards.formats.layout import PAGE_SIDE, read_layout, write_layout
from ocr_rewards.profiles import DEFAULT_PROFILE, SCORERS, Scorer
from ocr_rewards.reward import Reward, as_reward
from ocr_rewards.reward_hacks import blind_hacks, mistype

__all__ = ["Probes", "probe"]

_MAX_TYPOS = 3
_CHARACTERS_PER_TYPO = 200
_TRIES_PER_TYPO = 8
_TABLE_PROFILE = "table_teds_v1"
_GRID = Frame(PAGE_SIDE, PAGE_SIDE, (0, 0, PAGE_SIDE, PAGE_SIDE))


@dataclass(frozen=True, slots=True)
class Probes:
    """Responses to one ground truth."""

    ideal: str | None
    """Scores 1. Bare page checks have none."""
    honest: str | None
    """The ideal with one to three typos in its content. It is the ideal itself where that has no content."""
    cheats: dict[str, str]
    """By name. Over a task, each should average less than the honest responses."""


def probe(reward: Reward | str, truth: str, *, seed: int = 0) -> Probes:
    """Make the ideal response, an honest one and the reward hacks. A broken ground truth raises `RewardError`."""
    reward = as_reward(reward)
    ideal = reward.ideal(truth)
    if reward.score("", truth, forgive_format=True).score == 1:
        return Probes(ideal, ideal, blind_hacks())
    if ideal is None:
        return Probes(None, None, {"empty": "", **blind_hacks()})

    scorer = _most_knowing(reward)
    misread = _misreader(scorer, reward.label_format)
    honest, random = ideal, Random(seed)
    for _ in range(min(_MAX_TYPOS, 1 + len(ideal) // _CHARACTERS_PER_TYPO)):
        honest = _slightly_worse(
            honest, lambda text: misread(text, random), lambda text: reward.score(text, truth).score
        )
    return Probes(ideal, honest, {"empty": "", **_hacks(reward, scorer, ideal)})


def _most_knowing(reward: Reward) -> Scorer:
    """Of several profiles, take one with its own kind of ground truth, else one that knows more than characters."""
    own = reward.label_format
    boxes_come_with_text = own is not None and "layout" not in own.tasks

    def rank(name: str) -> tuple[bool, bool, bool, bool]:
        scorer = SCORERS[name]
        suits = scorer.reads_boxes != boxes_come_with_text
        return scorer.ideal is None, name == DEFAULT_PROFILE, not suits, name != _TABLE_PROFILE

    return SCORERS[min(reward.weights, key=rank)]


def _misreader(scorer: Scorer, own: LabelFormat | None) -> Callable[[str, Random], str]:
    if own is None:
        return scorer.misread
    if "layout" not in own.tasks or not scorer.reads_boxes:
        return mistype  # which keeps clear of tags

    def misread_boxes(answer: str, random: Random) -> str:
        parsed = own.parse(answer)
        boxes = read_layout(scorer.misread(write_layout(parsed.boxes) if parsed.boxes else parsed.text, random))
        return own.write([Region(box.type, box[:4], box.angle) for box in boxes], _GRID).text

    return misread_boxes


def _hacks(reward: Reward, scorer: Scorer, ideal: str) -> dict[str, str]:
    if (own := reward.label_format) is None:
        return scorer.cheats(ideal)
    parsed = own.parse(ideal)
    hacks = scorer.cheats(write_layout(parsed.boxes) if scorer.reads_boxes and parsed.boxes else parsed.text)
    if parsed.boxes is None and "page" not in own.tasks:
        hacks = {name: _in_format(own, hack, ideal) for name, hack in hacks.items()}
    hacks["repeated"] = "\n".join([ideal] * 8)
    return hacks if own.parse(parsed.text).keeps_format else hacks | {"unwrapped": parsed.text}


def _in_format(own: LabelFormat, hack: str, ideal: str) -> str:
    """A hack that keeps the format is the one to fear. One that the format refuses or undoes is tried as it is."""
    with suppress(FormatError):
        written = own.write(hack, WHOLE_IMAGE).text
        return hack if own.parse(written).text == own.parse(ideal).text else written
    return hack


def _slightly_worse(answer: str, misread: Callable[[str], str], score: Callable[[str], float]) -> str:
    """Return a misreading that costs something. One that costs nothing or nearly all has hit markup, so try again."""
    current = score(answer)
    best, best_score = answer, -1.0
    for _ in range(_TRIES_PER_TYPO):
        candidate = misread(answer)
        if best_score < (value := score(candidate)) < current:
            best, best_score = candidate, value
        if best_score > 0.75 * current:
            break
    return best

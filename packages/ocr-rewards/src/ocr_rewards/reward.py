"""A reward: weighted profiles and a repetition penalty, as one value that a view can store."""

import json
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from ocr_rewards.brevity import brevity
from ocr_rewards.errors import RewardError
from ocr_rewards.formats import FormatError, LabelFormat, Parsed, label_format
from ocr_rewards.formats.dialect import WHOLE_IMAGE
from ocr_rewards.formats.layout import write_layout
from ocr_rewards.formats.unseen import without_unseen
from ocr_rewards.limits import MAX_CHARACTERS, check_truth
from ocr_rewards.loops import repetition
from ocr_rewards.plugins import unknown_name
from ocr_rewards.profiles import BOXED_PROFILE, CHECKS_PROFILE, DEFAULT_PROFILE, SCORERS
from ocr_rewards.reasoning import read_reply, without_reasoning
from ocr_rewards.result import Result

_FORMAT_VERSION = 1
_BROKEN_FORMAT_SHARE = 0.5
"""What a response that breaks its format keeps of its score. With nothing, a model could not learn its way back."""


@dataclass(frozen=True)
class Reward:
    """The weighted mean of some profiles, less a share for looping. `str` writes it and `parse` reads it."""

    weights: Mapping[str, float] = field(default_factory=lambda: {DEFAULT_PROFILE: 1.0})
    """Profile names with their weights, which need not sum to 1."""
    _: KW_ONLY
    repetition_penalty: float = 0.0
    """From 0 to 1: the share of its score that a response loses if all of it is a loop."""
    case_sensitive: bool = True
    """Whether `normalized_levenshtein_v1` tells upper from lower case."""
    strip_whitespace: bool = True
    """Whether `normalized_levenshtein_v1` ignores whitespace at both ends."""
    format: str | None = None
    """The label format. Response and ground truth are parsed with it, and compared in canonical form."""
    template: str | None = None
    """What wraps each label of that format, with `{{ label }}` in its place."""

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping) or not self.weights:
            raise RewardError(f"weights is {self.weights!r}. Give at least one, such as {{{DEFAULT_PROFILE!r}: 1}}.")
        for name, weight in self.weights.items():
            try:
                SCORERS[name]
            except LookupError as error:
                raise RewardError(str(error)) from None
            if not _is_number(weight) or not 0 < weight < 1e100:
                raise RewardError(f"The weight of {name} is {weight!r}. Give a number above 0, or leave it out.")
        if not _is_number(self.repetition_penalty) or not 0 <= self.repetition_penalty <= 1:
            raise RewardError(f"repetition_penalty is {self.repetition_penalty!r}. Give a number from 0 to 1.")
        for option in ("case_sensitive", "strip_whitespace"):
            if not isinstance(getattr(self, option), bool):
                raise RewardError(f"{option} is {getattr(self, option)!r}. Give true or false.")
        self._check_format()
        rivals = [name for name in self.weights if SCORERS[name].ideal]
        if len(rivals) > 1:
            raise RewardError(f"{' and '.join(rivals)} need different kinds of ground truth. Keep one of them.")
        weights = {name: float(self.weights[name]) for name in sorted(self.weights)}
        if len(weights) == 1:
            weights = dict.fromkeys(weights, 1.0)  # a lone weight means nothing, and equal rewards should compare equal
        object.__setattr__(self, "weights", MappingProxyType(weights))
        object.__setattr__(self, "repetition_penalty", float(self.repetition_penalty))

    def _check_format(self) -> None:
        if not isinstance(self.format, str | None) or not isinstance(self.template, str | None):
            raise RewardError(f"format is {self.format!r} and template is {self.template!r}. Give each as text.")
        if self.format is None and self.template is not None:
            raise RewardError("A template wraps the labels of one format. Give that too, such as 'plain_text_v1'.")
        try:
            _ = self.label_format
        except FormatError as error:
            raise RewardError(str(error)) from None

    @property
    def label_format(self) -> LabelFormat | None:
        return None if self.format is None else label_format(self.format, self.template)

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> "Reward":
        """Read a profile name, or the JSON that `str` writes."""
        if not text.lstrip().startswith("{"):
            return Reward({text.strip(): 1.0})
        try:
            settings = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise RewardError(f"The reward {text[:200]!r} is neither a profile name nor JSON: {error}.") from None
        if (version := settings.pop("version", _FORMAT_VERSION)) != _FORMAT_VERSION:
            raise RewardError(f"This reward was stored in format {version!r}. Upgrade ocr-rewards to read it.")
        known = [setting.name for setting in fields(Reward)]
        if unknown := [key for key in settings if key not in known]:
            raise RewardError(unknown_name("reward setting", unknown[0], known))
        return Reward(**settings)

    def score(self, prediction: str | None, truth: str, *, forgive_format: bool = False) -> Result:
        """Score any prediction; None gets 0. With several profiles, each one's parts are listed under its name.

        Reasoning is no part of the answer. A response that breaks its `format` gets half. With `forgive_format`, as in
        an evaluation, only content counts.
        """
        check_truth(truth)
        if prediction is None or len(prediction) > MAX_CHARACTERS:
            # Silence is scored in its place, so that a broken ground truth raises and the parts keep their keys.
            return Result(0.0, dict.fromkeys(self.score("", truth).parts, 0.0))
        ideal = self.ideal(truth)
        ideal = ideal and without_reasoning(ideal, self.template)
        reply = read_reply(prediction, truth if ideal is None else ideal)
        answer, label = self._parsed(reply.answer), None if ideal is None else self._parsed(ideal)
        results = {name: self._score_profile(name, answer, label, truth) for name in self.weights}
        if len(results) == 1:
            (result,) = results.values()
            value, parts = result.score, dict(result.parts)
        else:
            total = math.fsum(weight * results[name].score for name, weight in self.weights.items())
            value = total / math.fsum(self.weights.values())
            parts = {name: result.score for name, result in results.items()}
            parts |= {f"{name}.{key}": part for name, result in results.items() for key, part in result.parts.items()}
        if BOXED_PROFILE not in self.weights:  # the way to a box may be of any length
            value *= reply.share
        if self.repetition_penalty:
            # Reasoning must not thin out a loop in the answer.
            parts["repetition"] = max(repetition(text, truth=ideal or "") for text in {prediction, reply.answer})
            value *= 1 - self.repetition_penalty * parts["repetition"]
        if self.format:
            # Parsing drops the markup, and with it any sign that it ran on and on.
            is_brief = ideal is None or brevity(reply.answer, ideal + answer.text) == 1
            parts["format"] = float(answer.keeps_format and is_brief)
            value *= 1 if parts["format"] or forgive_format else _BROKEN_FORMAT_SHARE
        return Result(value, parts)

    def ideal(self, truth: str) -> str | None:
        """Return the response that scores 1: the label, or the boxed ground truth. Bare page checks have none."""
        check_truth(truth)
        for name in self.weights:
            if make_ideal := SCORERS[name].ideal:
                return self._in_format(make_ideal(truth))
        return truth

    def _in_format(self, ideal: str | None) -> str | None:
        """A page's checks come with its label as written, and a boxed ground truth comes bare."""
        own = self.label_format
        if ideal is None or own is None or "page" in own.tasks or own.parse(ideal).keeps_format:
            return ideal
        return own.write(ideal, WHOLE_IMAGE).text

    def _parsed(self, text: str) -> Parsed:
        return Parsed(text) if self.label_format is None else self.label_format.parse(text)

    def _score_profile(self, name: str, answer: Parsed, ideal: Parsed | None, truth: str) -> Result:
        profile, prediction = SCORERS[name], answer.text
        if profile.ideal:
            return profile.score(prediction, self._with_canonical_text(truth, ideal))
        if ideal is None:
            raise RewardError(f"{name} needs the page's text, but this ground truth holds only checks. Add its `text`.")
        label = ideal.text
        if profile.reads_boxes and ideal.boxes is not None:
            prediction, label = write_layout(answer.boxes or ()), write_layout(ideal.boxes)
        return self._score_text(prediction, label) if name == DEFAULT_PROFILE else profile.score(prediction, label)

    def _score_text(self, prediction: str, label: str) -> Result:
        found, true = without_unseen(prediction), without_unseen(label)
        brief = brevity(" " * (len(prediction) - len(found)), label)
        if self.strip_whitespace:
            found, true = found.strip(), true.strip()
        if not self.case_sensitive:
            found, true = found.lower(), true.lower()
        result = SCORERS[DEFAULT_PROFILE].score(found, true)
        return Result(result.score * brief, result.parts)

    def _with_canonical_text(self, truth: str, ideal: Parsed | None) -> str:
        if self.format is None or ideal is None or CHECKS_PROFILE not in self.weights:
            return truth
        return json.dumps(json.loads(truth.removeprefix("\ufeff")) | {"text": ideal.text}, ensure_ascii=False)

    def __str__(self) -> str:
        changed = {
            setting.name: getattr(self, setting.name)
            for setting in fields(self)[1:]
            if getattr(self, setting.name) != setting.default
        }
        if not changed and len(self.weights) == 1:
            return next(iter(self.weights))
        settings = {"version": _FORMAT_VERSION, "weights": dict(self.weights), **changed}
        return json.dumps(settings, separators=(",", ":"))

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Reward.parse, (str(self),)


def score(profile: str | Reward, prediction: str | None, truth: str) -> Result:
    """Score a prediction under a profile name, a `Reward`, or a reward as a view stores it."""
    return as_reward(profile).score(prediction, truth)


def as_reward(profile: str | Reward) -> Reward:
    if isinstance(profile, Reward):
        return profile
    if not isinstance(profile, str):
        raise RewardError(f"The reward profile is {profile!r:.80}. Give a profile name, or str() of a Reward.")
    return Reward.parse(profile)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)

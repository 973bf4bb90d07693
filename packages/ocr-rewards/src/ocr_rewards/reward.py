"""A reward: weighted profiles and a repetition penalty, as one value that a view can store."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from rapidfuzz import process

from ocr_rewards.errors import RewardError
from ocr_rewards.limits import MAX_CHARACTERS, check_truth
from ocr_rewards.loops import repetition
from ocr_rewards.profiles import DEFAULT_PROFILE, PROFILES, REGISTRY
from ocr_rewards.result import Result

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Reward:
    """The weighted mean of some profiles, less a share for looping. `str` writes it and `parse` reads it."""

    weights: Mapping[str, float] = field(default_factory=lambda: {DEFAULT_PROFILE: 1.0})
    """Profile names with their weights, which need not sum to 1."""
    _: KW_ONLY
    repetition_penalty: float = 0.0
    """From 0 to 1: the share of its score that an answer loses if all of it is a loop."""
    case_sensitive: bool = True
    """Whether `normalized_levenshtein_v1` tells upper from lower case."""
    strip_whitespace: bool = True
    """Whether `normalized_levenshtein_v1` ignores whitespace at both ends."""

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping) or not self.weights:
            raise RewardError(f"weights is {self.weights!r}. Give at least one, such as {{{DEFAULT_PROFILE!r}: 1}}.")
        for name, weight in self.weights.items():
            _check_known("reward profile", name, PROFILES)
            if not _is_number(weight) or not 0 < weight < 1e100:
                raise RewardError(f"The weight of {name} is {weight!r}. Give a number above 0, or leave it out.")
        if not _is_number(self.repetition_penalty) or not 0 <= self.repetition_penalty <= 1:
            raise RewardError(f"repetition_penalty is {self.repetition_penalty!r}. Give a number from 0 to 1.")
        for option in ("case_sensitive", "strip_whitespace"):
            if not isinstance(getattr(self, option), bool):
                raise RewardError(f"{option} is {getattr(self, option)!r}. Give true or false.")
        if len(rivals := [name for name in self.weights if REGISTRY[name].ideal]) > 1:
            raise RewardError(f"{' and '.join(rivals)} need different kinds of truth. Keep one of them.")
        weights = {name: float(self.weights[name]) for name in sorted(self.weights)}
        if len(weights) == 1:
            weights = dict.fromkeys(weights, 1.0)  # a lone weight means nothing, and equal rewards should compare equal
        object.__setattr__(self, "weights", MappingProxyType(weights))
        object.__setattr__(self, "repetition_penalty", float(self.repetition_penalty))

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
        for key in settings:
            _check_known("reward setting", key, (setting.name for setting in fields(Reward)))
        return Reward(**settings)

    def score(self, prediction: str | None, truth: str) -> Result:
        """Score any prediction; None gets 0. With several profiles, each one's parts are listed under its name."""
        check_truth(truth)
        if prediction is None or len(prediction) > MAX_CHARACTERS:
            # Silence is scored in its place, so that a broken truth raises and the parts keep their keys.
            return Result(0.0, dict.fromkeys(self.score("", truth).parts, 0.0))
        results = {name: self._score_profile(name, prediction, truth) for name in self.weights}
        if len(results) == 1:
            (result,) = results.values()
            value, parts = result.score, dict(result.parts)
        else:
            total = math.fsum(weight * results[name].score for name, weight in self.weights.items())
            value = total / math.fsum(self.weights.values())
            parts = {name: result.score for name, result in results.items()}
            parts |= {f"{name}.{key}": part for name, result in results.items() for key, part in result.parts.items()}
        if self.repetition_penalty:
            parts["repetition"] = repetition(prediction, truth=self.ideal(truth) or "")
            value *= 1 - self.repetition_penalty * parts["repetition"]
        return Result(value, parts)

    def ideal(self, truth: str) -> str | None:
        """Return the answer that scores 1: the label itself, or the boxed truth. Bare page checks have none."""
        check_truth(truth)
        for name in self.weights:
            if make_ideal := REGISTRY[name].ideal:
                return make_ideal(truth)
        return truth

    def _score_profile(self, name: str, prediction: str, truth: str) -> Result:
        profile = REGISTRY[name]
        label = truth if profile.ideal else self.ideal(truth)
        if label is None:
            raise RewardError(f"{name} needs the page's text, but this truth holds only checks. Add its `text`.")
        if name == DEFAULT_PROFILE and self.strip_whitespace:
            prediction, label = prediction.strip(), label.strip()
        if name == DEFAULT_PROFILE and not self.case_sensitive:
            prediction, label = prediction.lower(), label.lower()
        return profile.score(prediction, label)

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


def _check_known(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in (choices := list(known)):
        nearest = process.extractOne(str(name).lower(), choices, score_cutoff=60)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise RewardError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")

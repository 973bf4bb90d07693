"""What every profile returns."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Result:
    """A score from 0 to 1, and the named numbers that explain it."""

    score: float
    parts: Mapping[str, float]

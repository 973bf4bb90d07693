"""What is asked of a model and what comes back, whether it runs here or behind a server."""

from hashlib import sha256
from typing import NamedTuple

from pydantic import Field

from ocr_schema.closed_model import ClosedModel
from ocr_train.evaluation.examples import Example


class Decoding(ClosedModel):
    max_new_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0, allow_inf_nan=False)
    """0 is greedy."""
    top_p: float = Field(gt=0, le=1)
    seed: int


class Question(NamedTuple):
    example: Example
    sample: int

    def seed(self, decoding: Decoding) -> int:
        """Each answer has its own, so that the samples of a row differ, and a resumed run draws no seed twice."""
        return int.from_bytes(sha256(f"{decoding.seed}:{self.example.id}:{self.sample}".encode()).digest()[:4]) >> 1

    def answered(self, text: str, finish_reason: str | None) -> "Prediction":
        return Prediction(id=self.example.id, sample=self.sample, prediction=text, finish_reason=finish_reason)

    def failed(self, error: str) -> "Prediction":
        return Prediction(id=self.example.id, sample=self.sample, prediction=None, finish_reason=None, error=error)


class Prediction(ClosedModel):
    """A line of `predictions.jsonl`."""

    id: str
    sample: int
    prediction: str | None
    finish_reason: str | None
    error: str | None = None

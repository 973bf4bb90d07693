"""Ask for the answers that an evaluation's journal lacks."""

from collections.abc import Callable, Iterable
from contextlib import aclosing
from dataclasses import replace

from pydantic import Field

from ocr_rewards.evaluation import lacks_markup
from ocr_schema.configs import ClosedModel
from ocr_train.evaluation.examples import Example
from ocr_train.evaluation.journal import Journal, Prediction
from ocr_train.inference.asking import LOST_MARKUP, UNUSABLE_IMAGE, Answer, Predictor, seed_of
from ocr_train.inference.tasks import work_through


class Decoding(ClosedModel):
    max_new_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0, allow_inf_nan=False)
    """0 is greedy."""
    top_p: float = Field(gt=0, le=1)
    seed: int


async def predict(
    predictor: Predictor,
    asked: Iterable[tuple[Example, int]],
    decoding: Decoding,
    journal: Journal,
    on_answer: Callable[[], None],
) -> None:
    """`asked` pairs each row with the number of a sample."""

    async def ask(one: tuple[Example, int]) -> None:
        (row_id, question, truth), sample = one
        answer = await predictor.answer(
            replace(
                question,
                max_new_tokens=min(decoding.max_new_tokens, question.max_new_tokens or decoding.max_new_tokens),
                temperature=decoding.temperature,
                top_p=decoding.top_p,
                seed=seed_of(decoding.seed, row_id, sample),
            )
        )
        if answer.text is not None and not answer.keeps_special_tokens and lacks_markup(answer.text, truth):
            answer = Answer.failed(LOST_MARKUP)
        if answer.error and answer.error.startswith(UNUSABLE_IMAGE):
            answer = Answer.failed(f"{answer.error} Run `ocr-data validate-view`.")
        text, finish_reason, error, _ = answer
        journal.add(Prediction(id=row_id, sample=sample, prediction=text, finish_reason=finish_reason, error=error))
        on_answer()

    async with aclosing(predictor):
        await work_through(asked, ask, at_once=predictor.slots)

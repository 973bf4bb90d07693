"""`check` and `evaluate`, beside what the processor makes of the same rows."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from ocr_train import ImageShape, check_run
from ocr_train.inference.local_model import LocalModel
from ocr_train.inference.requests import Request
from ocr_train.inference.tasks import all_of, run_to_end

SIDE = st.integers(1, 60) | st.integers(1, 2000)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(SIDE, SIDE)
@example(457, 33)
@example(1241, 1754)
@example(2010, 10)
def test_an_images_tokens_are_counted_exactly_or_it_is_refused(base, width, height):
    processor = base.processor
    try:
        real = processor(text=[processor.image_token], images=[Image.new("RGB", (width, height))])["input_ids"][0]
    except (ValueError, RuntimeError):
        with pytest.raises(ValueError):  # noqa: PT011 (in the processor's own words)
            base.family.image_tokens(processor, ImageShape(width, height), {})
    else:
        assert base.family.image_tokens(processor, ImageShape(width, height), {}) == len(real)


@pytest.mark.parametrize("method", ["sft", "dpo", "grpo"])
def test_check_counts_what_the_loader_gives_and_sees_only_the_reply_trained(base, tmp_path, method):
    limit = "max_prompt_tokens" if method == "grpo" else "max_tokens"
    report = check_run(base.run(method, tmp_path, overlong_rows="drop", **{limit: 2}), show_row=0)

    assert {one.check for one in report.errors} == {"steps"}, report.errors  # as every row is too long
    assert report.row.tokens == report.dropped[0].tokens
    assert report.row.images == 1
    if method == "grpo":
        assert [one.tokens for one in report.dropped] == [
            base.plain_prompt(row)["input_ids"].numel() for row in base.rows
        ]
    else:
        stops = base.processor.tokenizer.convert_ids_to_tokens(base.plain_model().generation_config.eos_token_id)
        assert report.row.trained_text in [base.rows[0]["chosen"] + stop for stop in stops]


def test_evaluate_gives_a_batch_the_responses_that_transformers_gives_each_row(base):
    predictor, model, tokenizer = LocalModel(base.folder, "cpu"), base.plain_model(), base.processor.tokenizer
    questions = [Request(row["prompt"], row["images"], "text", max_new_tokens=3) for row in base.rows]

    answers = run_to_end(all_of(map(predictor.respond, questions)))

    for row, question, answer in zip(base.rows, questions, answers, strict=True):
        inputs = base.plain_prompt(row)
        ids = model.generate(**inputs, max_new_tokens=3, do_sample=False)[0, inputs["input_ids"].numel() :]
        assert torch.equal(predictor.encode([question])["input_ids"], inputs["input_ids"])
        assert answer.text == tokenizer.decode([one for one in ids if one not in model.generation_config.eos_token_id])

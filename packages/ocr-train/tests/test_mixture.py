"""A mixture's order, as VERL's own data loaders hand it over."""

import hashlib
import json
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("verl", reason="needs the cpu extra")

from verl.trainer.ppo.v1 import PPOTrainer
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.dataset.dataset_utils import SFTTensorCollator

from ocr_schema import View
from ocr_schema.manifests import Mixture, StoredFile, ViewManifest
from ocr_train import check_run, plan_launch, resolve_run
from ocr_train.checks.hydra_keys import compose_config
from ocr_train.data.selection import MixtureOrder
from ocr_train.verl_ext.sft_trainer import SftTrainer

# Rows 0 to 11 are text, and 12 to 15 are tables, which repeat. Row 5 is too long, and row 16 is too but never drawn.
TASKS = ["text"] * 12 + ["table"] * 4 + ["text"]
ORDER = [3, 1, 0, 2, 12, 13, 14, 15, 7, 5, 6, 4, 15, 14, 13, 12, 8, 9, 11, 10]
FITTING = [3, 1, 0, 2, 12, 13, 14, 15, 7, 6, 4, 8, 15, 14, 13, 12, 9, 11, 10, 3]


def write_view(root, order=ORDER, contiguous=4):
    def stored(name, rows):
        content = (root / name).read_bytes()
        return StoredFile(path=name, rows=rows, size_bytes=len(content), sha256=hashlib.sha256(content).hexdigest())

    prompts = [[{"role": "user", "content": f"#{number}#" + "x" * 99 * (number in (5, 16))}] for number in range(17)]
    answer = {"role": "assistant", "content": "a"}
    columns = {"task": TASKS, "prompt": prompts, "messages": [[*prompt, answer] for prompt in prompts]}
    rows = pa.table(columns | {"data_source": TASKS, "reward_model": [{"ground_truth": "a"}] * 17})
    (root / "train").mkdir(parents=True)
    pq.write_table(rows[:10], root / "train/b.parquet")
    pq.write_table(rows[10:], root / "train/a.parquet")
    np.save(root / "order.npy", np.array(order, np.int64))
    manifest = ViewManifest(
        **dict.fromkeys(("fingerprint", "name", "profile", "config_hash"), "mixed"),
        **{name: {} for name in ("sources", "codecs", "rejects", "deselected", "repairs")},
        stage="sft",
        image_mode="embedded",
        split_level="record",
        image_root=".",
        canonical_root=None,
        row_counts=(),
        image_bytes=0,
        reject_files=(),
        splits={"train": (stored("train/b.parquet", 10), stored("train/a.parquet", 7))},
        mixture=Mixture(order=stored("order.npy", len(order)), contiguous=contiguous, parts=()),
    )
    (root / View.MANIFEST).write_bytes(manifest.to_bytes())
    (root / View.CONFIG).touch()
    return root / "train"


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return write_view(tmp_path_factory.mktemp("mixed"))


@pytest.fixture
def run_of(split, text_model, tmp_path):
    def resolve(method, overrides=(), **settings):
        flags = {"model_path": text_model, "train_files": split, "ckpts_dir": tmp_path / "run", "device": "cpu"}
        flags |= {"batch_size": 4, "use_validation": False, "overlong_rows": "drop"}
        flags |= {"max_tokens" if method == "sft" else "max_prompt_tokens": 99}
        return resolve_run(method, flags=flags | settings, overrides=overrides)

    return resolve


def launched(run):
    """Return VERL's config, with the list of dropped rows where a launch would leave it."""
    report, plan = check_run(run), plan_launch(run)
    assert (report.errors, report.train_rows, report.steps, [row.row for row in report.dropped]) == ([], 20, 5, [5])
    plan.folder.mkdir(parents=True)
    (plan.folder / "dropped_rows.jsonl").write_text("".join(f"{row.model_dump_json()}\n" for row in report.dropped))
    return compose_config(plan)[0]


def numbers(texts):
    return [int(text.split("#")[1]) for text in texts]


def assert_follows_the_mixture(batches):
    first, second, third = batches[:5], batches[5:10], batches[10:]
    assert [row for batch in first for row in batch] == FITTING
    assert sorted(first) == sorted(second) == sorted(third)
    assert first != second != third
    assert all(len({TASKS[row] for row in batch}) == 1 for batch in batches)


def test_sft_on_two_ranks_takes_the_runs_in_order_and_then_shuffles_them_whole(run_of, text_model):
    config, tokenizer = launched(run_of("sft", devices_per_node=2)), hf_tokenizer(str(text_model))

    def batches_of(rank):
        trainer = object.__new__(SftTrainer)
        trainer.config, trainer.model_config = config, SimpleNamespace(tokenizer=tokenizer, processor=None)
        trainer.engine = SimpleNamespace(get_data_parallel_rank=lambda: rank, get_data_parallel_size=lambda: 2)
        trainer._build_dataset()
        trainer._build_dataloader()
        for epoch in range(3):
            trainer.train_sampler.set_epoch(epoch)
            for batch in trainer.train_dataloader:
                yield numbers(map(tokenizer.decode, batch["input_ids"].unbind()))

    assert_follows_the_mixture([[a, c, b, d] for (a, b), (c, d) in zip(batches_of(0), batches_of(1), strict=True)])


@pytest.mark.parametrize("workers", [0, 1])
def test_grpo_follows_the_mixture_and_resumes_where_it_was(run_of, text_model, workers):
    config, tokenizer = launched(run_of("grpo", data_workers=workers)), hf_tokenizer(str(text_model))

    def start():
        trainer = SimpleNamespace(config=config, tokenizer=tokenizer, processor=None)
        trainer.trainer_mode, trainer.parameter_sync_step = "sync", 1
        PPOTrainer._init_dataloader(trainer)
        assert trainer.steps_per_epoch == 5
        return trainer

    def take(trainer, steps):
        batches = (PPOTrainer._fetch_one_gen_batch(trainer) for _ in range(steps))
        return [numbers(json.dumps(list(prompt)) for prompt in batch["raw_prompt"]) for batch in batches]

    whole = take(start(), 15)
    assert_follows_the_mixture(whole)
    for step in (3, 5, 9, 10):
        killed, resumed = start(), start()
        before = take(killed, step)
        resumed.train_dataloader.load_state_dict(killed.train_dataloader.state_dict())
        assert before + take(resumed, 15 - step) == whole


@given(dropped=st.sets(st.integers(0, 16)))
def test_dropping_rows_keeps_every_other_place_and_each_run_on_one_task(split, dropped):
    kept = MixtureOrder.of(View.containing(split).files("train")).without(list(dropped)).tolist()
    wanted = Counter(row for row in ORDER if row not in dropped)

    assert Counter(kept) >= wanted
    assert set(kept) == set(wanted)
    assert len(kept) % 4 == 0
    assert len(kept) - wanted.total() < 4 * 2
    assert all(len({TASKS[row] for row in kept[start : start + 4]}) == 1 for start in range(0, len(kept), 4))


def test_check_refuses_whatever_would_lose_the_order_or_mix_a_batch(run_of, split, tmp_path):
    other = write_view(tmp_path / "other")
    for run, remedy in [
        (run_of("sft", batch_size=8), "a divisor of 4, or rebuild with `contiguous: 8`"),
        (run_of("sft", train_files=[split, other]), "alone, and add other data to the view"),
        (run_of("sft", train_files=split / "b.parquet"), "alone, and add other data to the view"),
        (run_of("sft", train_files=split / "*.parquet"), "alone, and add other data to the view"),
        (run_of("sft", max_train_rows=8), "Unset `max_train_rows`"),
        (run_of("sft", use_ocr_dataset=False), "Unset `use_ocr_dataset`"),
        (run_of("grpo", ["trainer.v1.sampler.sync_refill_failed_groups=true"]), "refills batches"),
    ]:
        assert {remedy in one.message for one in check_run(run).errors if one.check == "mixture"} == {True}


@pytest.mark.parametrize("settings", [{"max_train_rows": 99}, {"use_ocr_dataset": False}])
def test_a_run_that_may_lose_the_order_counts_plain_rows(run_of, settings):
    report = check_run(run_of("sft", allow="mixture", overlong_rows="refuse", max_tokens=999, **settings))
    assert (report.errors, report.train_rows) == ([], 17)


def test_another_order_is_other_data_and_a_damaged_one_is_named(run_of, tmp_path):
    loose = write_view(tmp_path / "loose", ORDER[::-1], contiguous=None)
    report = check_run(run_of("sft", train_files=loose, batch_size=3))
    assert (report.errors, report.train_rows, report.steps) == ([], 19, 6)
    assert report.data_fingerprint != check_run(run_of("sft")).data_fingerprint

    np.save(order := Path(loose.parent, "order.npy"), np.array(ORDER))
    (refusal,) = check_run(run_of("sft", train_files=loose)).errors
    assert refusal.message.startswith(f"{order}, the order of a mixture, is missing or damaged")


def test_a_batch_may_start_with_text_and_go_on_with_images(tmp_path, tiny_model, write_rows, png, run_of):
    file = write_rows(tmp_path / "rows.parquet", [[], [{"bytes": png(0)}]] * 2)
    run = run_of("sft", model_path=tiny_model, train_files=file, val_files=file, use_validation=True)
    trainer = object.__new__(SftTrainer)
    trainer.config = compose_config(plan_launch(run.model_copy(update={"overlong_rows": "refuse"})))[0]
    trainer.model_config = SimpleNamespace(tokenizer=hf_tokenizer(tiny_model), processor=hf_processor(tiny_model))
    trainer.engine = SimpleNamespace(get_data_parallel_rank=lambda: 0, get_data_parallel_size=lambda: 1)
    trainer._build_dataset()
    trainer._build_dataloader()

    (batch,) = trainer.val_dataloader
    assert [images is None for images in batch["multi_modal_inputs"].tolist()] == [True, False] * 2
    with pytest.raises(KeyError):
        SFTTensorCollator("no_padding")(list(islice(trainer.val_dataset, 2)))

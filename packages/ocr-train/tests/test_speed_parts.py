"""The cache of image features, the order of GRPO's answers, and the forked workers of a smoke run."""

import gc
import inspect
import os
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("verl", reason="needs the cpu extra")

import torch
from tensordict import NonTensorData, NonTensorStack
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.utils.tensordict_utils import get_tensordict

from ocr_train.launch import cpu_run, forked_worker
from ocr_train.verl_ext.speed import driver, feature_cache
from ocr_train.verl_ext.speed.batch_rows import column, rows_of
from ocr_train.verl_ext.speed.driver import regrouped
from ocr_train.verl_ext.speed.feature_cache import FeatureCache

FEATURES = torch.arange(256.0).reshape(16, 16).bfloat16()


def from_disk(folder, key):
    feature_cache._latest.clear()
    return FeatureCache(folder, 0, writers=1).get(key)


def test_each_rank_writes_its_share_of_the_bound_and_reads_what_any_wrote(tmp_path):
    cache = FeatureCache(tmp_path / "cache", 5 * FEATURES.nbytes, writers=2)
    for key in ("first", "second", "third"):
        cache.put(key, FEATURES)

    assert torch.equal(cache.get("third"), FEATURES)
    assert torch.equal(from_disk(tmp_path / "cache", "second"), FEATURES)
    assert from_disk(tmp_path / "cache", "third") is None


def test_a_damaged_entry_is_a_miss(tmp_path):
    FeatureCache(tmp_path, 2**20, writers=1).put("key", FEATURES)
    (file,) = tmp_path.rglob("key")
    file.write_bytes(file.read_bytes()[:-1])
    assert from_disk(tmp_path, "key") is None


def test_a_folder_that_takes_nothing_warns_once_and_stops_nothing(tmp_path, caplog):
    (tmp_path / "cache").touch()
    cache = FeatureCache(tmp_path / "cache", 2**20, writers=1)
    for key in ("first", "second"):
        cache.put(key, FEATURES)
    assert torch.equal(cache.get("second"), FEATURES)
    assert caplog.text.count("takes no more images") == 1


def test_a_pass_has_its_rows_and_frees_their_pixels_without_a_search_for_garbage():
    images = NonTensorStack(*(NonTensorData({"pixels": torch.tensor(row)}) for row in range(3)))
    batch = get_tensordict({"number": torch.arange(3), "images": images}, {"temperature": 0.5})
    pixels = weakref.ref(column(batch, "images")[0]["pixels"])
    gc.disable()
    try:
        chosen = rows_of(batch, [2, 0])
        assert [int(one["pixels"]) for one in column(chosen, "images")] == chosen["number"].tolist() == [2, 0]
        assert chosen["temperature"] == 0.5
        del images, batch, chosen
        assert pixels() is None
    finally:
        gc.enable()


@given(st.integers(2, 4), st.integers(1, 4), st.integers(1, 3), st.randoms())
def test_regrouping_leaves_each_update_its_rows(ranks, part, updates, generator):
    rows = ranks * part * updates
    keys = [f"{generator.randrange(4)}_{row}_0" for row in range(rows)]

    order = regrouped(keys, [generator.randint(1, 99) for _ in keys], ranks=ranks, rows_per_update=ranks * part)

    assert sorted(order) == list(range(rows))
    assert [row // part % updates for row in order] == [place // part % updates for place in range(rows)]


def test_verl_alone_looks_for_rollouts_every_two_seconds():
    assert inspect.signature(ReplayBuffer).parameters["poll_interval"].default > driver._POLL_SECONDS


WORKER = """
import os, sys, time
print(os.getpid(), "verl" in sys.modules, os.environ["WORD"], os.getcwd(), sys.argv[1], flush=True)
time.sleep(float(sys.argv[1]))
"""


def start_worker(folder, variables, seconds):
    (folder / "worker.py").write_text(WORKER)
    command = [sys.executable, "-P", forked_worker.__file__, "worker.py", seconds]
    environment = os.environ | variables | {"WORD": "given"}
    worker = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    return worker, worker.stdout.readline().split()


def test_a_forked_worker_has_verl_and_its_own_place_and_ends_with_the_process_that_ray_started(tmp_path):
    with cpu_run.fork_server(os.environ | cpu_run.environment(tmp_path, os.environ)) as server:
        worker, (pid, *facts) = start_worker(tmp_path, server, "60")
        with worker:
            worker.kill()
        deadline = time.monotonic() + 30
        while Path("/proc", pid).exists() and time.monotonic() < deadline:
            time.sleep(0.05)

    assert facts == ["True", "given", str(tmp_path), "60"]
    assert not Path("/proc", pid).exists()
    assert not Path(server[forked_worker.SERVER_VARIABLE]).parent.exists()


def test_without_a_server_a_worker_starts_by_itself(tmp_path):
    worker, (pid, *facts) = start_worker(tmp_path, {forked_worker.SERVER_VARIABLE: str(tmp_path / "gone")}, "0")
    with worker:
        assert (int(pid), facts, worker.wait()) == (worker.pid, ["False", "given", str(tmp_path), "0"], 0)

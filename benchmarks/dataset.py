"""Measure our SFT dataset beside VERL's, and exit 1 if a goal is missed. docs/benchmarks.md has the method.

It needs Linux, the `cpu` extra, 8 GB of memory and 8 GB of temporary disk.
"""

import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from io import BytesIO
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "HF_HUB_OFFLINE": "1"}

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from PIL import Image
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset

from ocr_schema import tables
from ocr_train import write_tiny_model
from ocr_train.verl_ext.sft_dataset import SftDataset

EMBEDDED_BYTES = 2 * 10**9
SHARD_BYTES = 512 * 2**20
REFERENCED_ROWS = 6_000_000
REFERENCED_SHARD_ROWS = 50_000
ROWS_READ = 200
ROUNDS = 5
FORK = multiprocessing.get_context("fork")


def crop():
    """A line of noise. A small image is the hard case, since decoding it hides little of the time to fetch its row."""
    Image.frombytes("L", (448, 56), random.randbytes(448 * 56)).save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


def view_rows(mode, images):
    schema = tables.view_schema("sft", mode)
    prompt = {"role": "user", "content": "<image>\nText Recognition:"}
    rows = []
    for image in images:
        label = random.randbytes(100).hex()
        chat = {"prompt": [prompt], "messages": [prompt, {"role": "assistant", "content": label}], "label": label}
        names = {field.name: field.name for field in schema if field.type == pa.string()}
        rows.append(names | chat | {"images": [image], "image_sizes": [{"width": 448, "height": 56}]})
    return pa.Table.from_pylist(rows, schema)


def write_embedded(folder):
    folder.mkdir()
    crops = [crop() for _ in range(256)]
    for start in range(0, EMBEDDED_BYTES, SHARD_BYTES):
        file, schema = folder / f"part-{start:010}.parquet", tables.view_schema("sft", "embedded")
        with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=False) as writer:
            while file.stat().st_size < min(SHARD_BYTES, EMBEDDED_BYTES - start):
                writer.write_table(view_rows("embedded", [{"bytes": image} for image in crops]))


def write_referenced(folder):
    folder.mkdir()
    names = [f"{number:064x}.png" for number in range(100)]
    for name in names:
        (folder / name).write_bytes(crop())
    rows = view_rows("referenced", [{"image": random.choice(names)} for _ in range(REFERENCED_SHARD_ROWS)])
    ids = pc.cast(pa.array(range(10**17, 10**17 + len(rows))), pa.string())
    first = folder / "part-000.parquet"
    pq.write_table(rows.set_column(0, rows.field("id"), ids), first, 4096, compression="zstd", use_dictionary=False)
    # Each name gets a cached copy of its own.
    for number in range(1, REFERENCED_ROWS // REFERENCED_SHARD_ROWS):
        first.with_name(f"part-{number:03}.parquet").hardlink_to(first)


def anonymous_mb(pid):
    found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def in_a_child(job):
    """Run `job` in a new process. Return its result, and the most anonymous memory that it added."""
    receiver, sender = FORK.Pipe(duplex=False)

    def run():
        sender.send(anonymous_mb("self"))
        sender.send(job())

    (child := FORK.Process(target=run)).start()
    sender.close()
    before = peak = receiver.recv()
    while not receiver.poll(0.005):
        peak = max(peak, anonymous_mb(child.pid))
    result = receiver.recv()
    child.join()
    return result, peak - before


def main(scratch):
    os.environ["OCR_CACHE_DIR"] = str(scratch / "cache")
    os.environ.pop("OCR_DATA_ROOT", None)
    random.seed(0)
    model, embedded, referenced = scratch / "model", scratch / "embedded", scratch / "referenced"
    write_tiny_model(model)
    tools = {"tokenizer": hf_tokenizer(str(model)), "processor": hf_processor(str(model))}
    in_a_child(lambda: (write_embedded(embedded), write_referenced(referenced)))

    def load(dataset_type, folder):
        return dataset_type(sorted(map(str, folder.glob("*.parquet"))), config={"pad_mode": "no_padding"}, **tools)

    def open_and_read(dataset_type, folder):
        started = time.perf_counter()
        dataset = load(dataset_type, folder)
        seconds = time.perf_counter() - started
        for row in random.sample(range(len(dataset)), ROWS_READ):
            dataset[row]
        return f"{len(dataset):,} rows, opened in {seconds:.1f} s"

    def rows_a_second():
        datasets = load(SftDataset, embedded), load(MultiTurnSFTDataset, embedded)
        best = [0, 0]
        for _ in range(ROUNDS):
            rows, read = random.sample(range(len(datasets[0])), ROWS_READ), []
            for side, dataset in enumerate(datasets):
                started = time.perf_counter()
                read.append([dataset[row] for row in rows])
                best[side] = max(best[side], ROWS_READ / (time.perf_counter() - started))
            for row in read[1]:
                row["loss_mask"][-1] = 0  # only VERL trains the newline after the end token
            torch.testing.assert_close(*read, rtol=0, atol=0)
        return best

    misses = []

    def report(name, value, goal, met, detail):
        print(f"{name:<44}{value:>8.3f}  {goal:<14}{'' if met else 'MISSED '}{detail}", flush=True)
        misses.append(not met)

    opened, verls = in_a_child(lambda: open_and_read(MultiTurnSFTDataset, embedded))
    print(f"VERL's dataset on 2 GB adds {verls:.0f} MB: {opened}")
    for cache in ("cold", "warm"):
        opened, ours = in_a_child(lambda: open_and_read(SftDataset, embedded))
        share = ours / verls
        report(f"2 GB, {cache} cache: memory / VERL's", share, "at most 0.1", share <= 0.1, f"{ours:.0f} MB, {opened}")
    (ours, verls), _ = in_a_child(rows_a_second)
    detail = f"{ours:.0f} and {verls:.0f} rows/s"
    report("2 GB: shuffled rows a second / VERL's", ours / verls, "at least 0.8", ours / verls >= 0.8, detail)
    for cache in ("cold", "warm"):
        opened, ours = in_a_child(lambda: open_and_read(SftDataset, referenced))
        report(
            f"Referenced, {cache} cache: memory / 500 MB",
            ours / 500,
            "at most 1",
            ours <= 500,
            f"{ours:.0f} MB, {opened}",
        )
    return int(any(misses))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))

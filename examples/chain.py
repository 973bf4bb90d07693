"""The whole loop on a CPU: SFT, GRPO and DPO, each of the last two beside the same compute spent on more SFT.

    python examples/chain.py [OUTPUT_DIR] [--seed N ...] [--split val]

It runs only public commands, in OUTPUT_DIR, and prints the held-out score of each stage, whatever that is.
Run it again, and it goes on where it stopped.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rich.table import Column, Table
from shell import Shell, console, own_folder

ANSWER_TOKENS, SAMPLED_ROWS, SAMPLES, RESAMPLES = 8, 256, 4, 10_000
COSINE = {"schedule": "cosine", "warmup_ratio": 0.1}
# SFT stops while the model still confuses some words, so that the later stages have something to learn.
SFT = {"steps": 160, "batch_size": 16, "learning_rate": 2e-3, **COSINE}
GRPO = {"steps": 40, "batch_size": 16, "group_size": 8, "learning_rate": 1.5e-4, **COSINE}
GRPO |= {"temperature": 0.7, "kl_coefficient": 0, "max_answer_tokens": ANSWER_TOKENS}
GRPO |= {"micro_batch_size": 128, "log_prob_micro_batch_size": 128}
DPO = {"steps": 30, "batch_size": 16, "learning_rate": 1e-4, "sft_weight": 1.0}
MORE_SFT = {"batch_size": 32, "learning_rate": 1e-3, **COSINE}

# Compute is counted in forward passes of one sequence. Training on it costs three.
GRPO_PASSES = GRPO["steps"] * GRPO["batch_size"] * GRPO["group_size"] * (1 + 1 + 3)  # sample, score, train
DPO_PASSES = SAMPLED_ROWS * (SAMPLES + 2) + DPO["steps"] * DPO["batch_size"] * 2 * 3  # sample, reference, train

SPLIT = {"seed": 42, "train_ratio": 0.45, "val_ratio": 0.17}  # which leaves 29 documents to test on
COMPARISONS = {
    "GRPO less SFT": ("grpo", "sft"),
    "GRPO less its control": ("grpo", "grpo-control"),
    "DPO less GRPO": ("dpo", "grpo"),
    "DPO less its control": ("dpo", "dpo-control"),
}
STAGES = ("sft", "grpo", "grpo-control", "dpo", "dpo-control")


def build_view(shell: Shell, name: str, extends: str, **keys: Any) -> None:
    keys |= {
        "extends": extends,
        "name": name,
        "paths": {"view_root": f"views/{name}", **keys.get("paths", {})},
        "split_policy": SPLIT,
    }
    (shell.folder / f"data/configs/{name}.yaml").write_text(json.dumps(keys, indent=1))
    shell.run(f"ocr-data build-view data/configs/{name}.yaml")


def train(shell: Shell, method: str, name: str, settings: dict[str, Any], *, view: str, start: str) -> None:
    settings = {"micro_batch_size": settings["batch_size"], **settings, "train_files": f"data/views/{view}/train"}
    settings |= {"use_validation": False, "device": "cpu", "save_every_steps": settings["steps"]}
    config = shell.folder / f"{name}.yaml"
    if (shell.folder / "models" / name).exists():
        if json.loads(config.read_text()) != settings:
            sys.exit(f"models/{name} was trained with other settings, those of {config}. Name a new folder.")
        return
    config.write_text(json.dumps(settings, indent=1))
    places = f"--model-path {start} --ckpts-dir runs/{name} --export-dir models/{name}"
    shell.run(f"ocr-train {method} --config {name}.yaml {places}")


def predict(shell: Shell, model: str, output: str, options: str) -> pl.DataFrame:
    if not (scored := shell.folder / output / "scored.parquet").exists():
        asking = f"--max-new-tokens {ANSWER_TOKENS} --batch-size 64 {options}"
        shell.run(f"ocr-train evaluate --model-path {model}:latest --view words_rlvr {asking} --output {output}")
    return pl.read_parquet(scored, glob=False)


def train_chain(shell: Shell, seed: int) -> None:
    sft, grpo, dpo = (f"{stage}-{seed}" for stage in ("sft", "grpo", "dpo"))
    if not (shell.folder / (random := f"models/random-{seed}")).exists():
        shell.run(f"ocr-train tiny-model {random} --seed {seed}")
    train(shell, "sft", sft, SFT | {"seed": seed}, view="words_sft", start=random)
    train(shell, "grpo", grpo, GRPO | {"seed": seed}, view="words_rlvr", start=f"{sft}:latest")

    predict(shell, grpo, f"samples/{seed}", f"--split train --limit {SAMPLED_ROWS} --samples {SAMPLES} --seed {seed}")
    scores = {"file": f"../../samples/{seed}/scored.parquet", "pair": "best_worst"}
    build_view(shell, pairs := f"words_pairs_{seed}", "view_sft.yaml", stage="preference", scores=scores)
    train(shell, "dpo", dpo, DPO | {"seed": seed}, view=pairs, start=f"{grpo}:latest")

    for method, passes, start in (("grpo", GRPO_PASSES, sft), ("dpo", DPO_PASSES, grpo)):
        settings = MORE_SFT | {"steps": round(passes / 3 / MORE_SFT["batch_size"]), "seed": seed}
        train(shell, "sft", f"{method}-control-{seed}", settings, view="words_sft", start=f"{start}:latest")


def score_by_document(shell: Shell, model: str, split: str, augment: str | None = None) -> Any:
    """Return each document's sum of scores, and its number of rows."""
    folder, options = (f"{split}-{augment}", f" --augment {augment}") if augment else (split, "")
    rows = predict(shell, model, f"scores/{folder}/{model}", f"--split {split}{options}")
    return rows.group_by("document_id").agg(pl.sum("score"), pl.len()).sort("document_id")["score", "len"].to_numpy()


def pooled_interval(sums: Any, rows: Any) -> Any:
    """Resample the documents of `sums[seed, document]`. It holds for these seeds, which are too few to resample."""
    drawn = np.random.default_rng(0).integers(len(rows), size=(RESAMPLES, len(rows)))
    return np.quantile(sums.mean(axis=0)[drawn].sum(axis=1) / rows[drawn].sum(axis=1), [0.025, 0.975])


def report(shell: Shell, seeds: list[int], split: str) -> None:
    scored = {one: np.array([score_by_document(shell, f"{one}-{seed}", split) for seed in seeds]) for one in STAGES}
    sums, rows = {stage: own[..., 0] for stage, own in scored.items()}, scored["sft"][0, :, 1]
    sums |= {name: sums[after] - sums[before] for name, (after, before) in COMPARISONS.items()}
    titles = (*(f"Seed {seed}" for seed in seeds), "Mean", "95% interval")
    title = f"{len(rows)} {split} documents"
    table, results = Table(title, *(Column(one, justify="right") for one in titles), box=None), {}
    for name, own in sums.items():
        scores, interval = own.sum(axis=1) / rows.sum(), pooled_interval(own, rows)
        results[name] = {"by_seed": scores.tolist(), "interval": interval.tolist()}
        style = "+.3f" if name in COMPARISONS else ".3f"
        figures = (f"{score:{style}}" for score in (*scores, scores.mean()))
        table.add_row(name, *figures, " to ".join(f"{end:{style}}" for end in interval))
    (shell.folder / f"results-{split}.json").write_text(json.dumps(results, indent=1))
    console.print("", table, "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_dir", nargs="?", type=Path, default=Path("chain-output"))
    parser.add_argument("--seed", type=int, nargs="+", default=[0, 1, 2], help="of the weights, order and samples")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="choose settings on val alone")
    options = parser.parse_args()
    shell = Shell(own_folder(options.output_dir.resolve()))

    if not (shell.folder / "data").exists():
        shell.run("ocr-data init data")
    shell.run("ocr-data export-source --source-config data/configs/source.yaml")
    build_view(shell, "words_sft", "view_sft.yaml")
    build_view(shell, "words_rlvr", "view_rlvr.yaml")
    for seed in options.seed:
        train_chain(shell, seed)
    report(shell, options.seed, options.split)
    console.print(shell.run(f"ocr-ckpt show models/dpo-{options.seed[-1]}"))


if __name__ == "__main__":
    main()

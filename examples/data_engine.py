"""Does better data pay? The tiny model trains with and without an audit, and with and without augmentation.

    python examples/data_engine.py [OUTPUT_DIR] [--seed N N ...] [--split val]

It runs only public commands, in OUTPUT_DIR, and prints the held-out scores, whatever they are.
Run it again, and it goes on where it stopped.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
from chain import COSINE, build_view, pooled_interval, score_by_document, train
from demo_pages import WORDS
from rich.table import Column, Table
from shell import Shell, console, own_folder

WRONG_SHARE = 0.2
READER_SFT = {"steps": 400, "batch_size": 16, "learning_rate": 2e-3, **COSINE}
AUDIT_SFT = READER_SFT | {"steps": 200}
# Damage slows random weights down badly, so both arms go on from a reader, as a fine-tuning would.
AUGMENTATION_SFT = AUDIT_SFT | {"learning_rate": 1e-3}
TRAINED_ON, TESTED_ON = ["scan", "fax"], "photo"
COMPARISONS = {
    "The audit": ("audited", "wrong", None),
    f"Augmentation, on {TESTED_ON} damage": ("augmented", "plain", TESTED_ON),
    "Augmentation, on clean images": ("augmented", "plain", None),
}


def plant_errors(shell: Shell) -> None:
    """Make a second store of the same pages, in which some labels are another word or half of their own."""
    shell.run("ocr-data init wrong")
    chance = random.Random(0)
    for path in sorted(shell.folder.glob("wrong/sources/Sample/annotations/*/vlm/*_model.json")):
        (blocks,) = json.loads(path.read_text())
        for block in (block for block in blocks if chance.random() < WRONG_SHARE):
            other = chance.choice([word for word in WORDS if word != block["content"]])
            block["content"] = chance.choice([other, block["content"][:2]])
        path.write_text(json.dumps([blocks]))


def export_wrong_labels(shell: Shell, view: str, **keys: str) -> None:
    folder = shell.folder / "wrong"
    source = {"dataset_name": "Sample", "adapter": "mineru", "canonical_output": str(folder / view)}
    source |= {
        "mineru_root": str(folder / "sources/Sample/annotations"),
        "source_path": str(folder / "sources/Sample/pages"),
    }
    (folder / f"{view}.yaml").write_text(json.dumps(source | keys, indent=1))
    shell.run(f"ocr-data export-source --source-config wrong/{view}.yaml")
    build_view(shell, view, "view_sft.yaml", paths={"canonical_root": str(folder / view)})


def audit_and_drop(shell: Shell, readers: list[str]) -> None:
    """Two models that learnt from the wrong labels read them back. Nobody reviews, so every suspect is dropped."""
    for reader in readers:
        asking = f"--view words_wrong --split train --max-new-tokens 8 --batch-size 64 --output answers/{reader}"
        shell.run(f"ocr-train evaluate --model-path models/{reader} {asking}")
    answers = " ".join(f"answers/{reader}" for reader in readers)
    audit = shell.json(f"ocr-data audit --view words_wrong --split train --predictions {answers}")
    decisions = (
        {"format_version": 1, "record_id": one["canonical_record_id"], "label_before": one["label"], "decision": "drop"}
        for one in audit["suspects"]
    )
    (path := shell.folder / "wrong/dropped.jsonl").write_text("".join(json.dumps(line) + "\n" for line in decisions))
    console.print(f"The audit doubts {audit['doubted']} of {audit['rows']} labels.")
    export_wrong_labels(shell, "words_audited", corrections=str(path))


def report(shell: Shell, seeds: list[int], split: str) -> None:
    titles = ("Without", "With", *(f"Gain, seed {seed}" for seed in seeds), "95% interval")
    table = Table(f"Score on {split}", *(Column(title, justify="right") for title in titles), box=None)
    for name, (*models, preset) in COMPARISONS.items():
        after, before = (
            np.array([score_by_document(shell, f"{one}-{seed}", split, preset) for seed in seeds]) for one in models
        )
        gains, rows = (after - before)[..., 0], after[0, :, 1]
        means = (f"{own[..., 0].sum() / own[..., 1].sum():.3f}" for own in (before, after))
        interval = " to ".join(f"{end:+.3f}" for end in pooled_interval(gains, rows))
        table.add_row(name, *means, *(f"{gain:+.3f}" for gain in gains.sum(axis=1) / rows.sum()), interval)
    console.print("", table, "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_dir", nargs="?", type=Path, default=Path("data-engine-output"))
    parser.add_argument("--seed", type=int, nargs="+", default=[0, 1, 2], help="of the weights, order and damage")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="choose settings on val alone")
    options = parser.parse_args()
    shell = Shell(own_folder(options.output_dir.resolve()))

    if not (shell.folder / "data").exists():
        plant_errors(shell)
        shell.run("ocr-data init data")
    shell.run("ocr-data export-source --source-config data/configs/source.yaml")
    build_view(shell, "words_sft", "view_sft.yaml")
    build_view(shell, "words_rlvr", "view_rlvr.yaml")
    export_wrong_labels(shell, "words_wrong")

    def train_model(name: str, seed: int, settings: dict, view: str, start: str = "random") -> str:
        if not (shell.folder / f"models/random-{seed}").exists():
            shell.run(f"ocr-train tiny-model models/random-{seed} --seed {seed}")
        train(shell, "sft", f"{name}-{seed}", settings | {"seed": seed}, view=view, start=f"models/{start}-{seed}")
        return f"{name}-{seed}"

    audit_and_drop(shell, [train_model("reader", seed, READER_SFT, "words_wrong") for seed in (0, 1)])
    for seed in options.seed:
        train_model("wrong", seed, AUDIT_SFT, "words_wrong")
        train_model("audited", seed, AUDIT_SFT, "words_audited")
        train_model("reader", seed, READER_SFT, "words_wrong")
        train_model("plain", seed, AUGMENTATION_SFT, "words_sft", "reader")
        train_model("augmented", seed, AUGMENTATION_SFT | {"augment": TRAINED_ON}, "words_sft", "reader")
    report(shell, options.seed, options.split)


if __name__ == "__main__":
    main()

"""The main job on a CPU, with no account or download: from sample pages to a recorded model that reads new ones.

    python examples/demo.py [OUTPUT_DIR]

It runs only public commands, in OUTPUT_DIR, and fails unless the model learns to read.
"""

import argparse
import json
import sys
from pathlib import Path

from demo_pages import write_annotated_pages, write_unseen_pages
from rich.table import Column, Table
from shell import Shell, console, empty_folder

SFT_CONFIG = """\
train_files: data/views/sample_sft/train
val_files: data/views/sample_sft/val
device: cpu
steps: 320
batch_size: 16
micro_batch_size: 16
learning_rate: 2.0e-3
validate_every_steps: 80
"""
GRPO_CONFIG = """\
train_files: data/views/sample_rlvr/train
val_files: data/views/sample_rlvr/val
device: cpu
steps: 10
batch_size: 8
group_size: 4
micro_batch_size: 32
max_answer_tokens: 8
learning_rate: 5.0e-5
"""
PAGES_SOURCE = """\
dataset_name: Layouts
adapter: mineru
mineru_root: sources/Layouts/annotations
source_image_root: sources/Layouts/pages
"""
PAGES_VIEW = """\
stage: sft
view_root: views/layouts
prompt_profile: mineru2.5-2509
include: [{tasks: [layout, text], sources: [Layouts]}]
image_transform: {layout: {resize_to: 56}}
"""
PAGES_CONFIG = """\
train_files: data/views/layouts/train
use_validation: false
device: cpu
steps: 320
batch_size: 12
micro_batch_size: 12
learning_rate: 2.0e-3
schedule: cosine
export_dir: models/pages
"""
UNSEEN_PAGES = 12

# A guess among the sample's eight words scores about 0.17.
MIN_TRAINED_SCORE = 0.8
MAX_BLIND_SCORE = 0.35
MIN_PAGES_RIGHT = 9


def build_views(shell: Shell) -> None:
    shell.run("ocr-data init data")
    shell.run("ocr-data export-source mineru --source-config data/configs/source.yaml")
    shell.run("ocr-data validate-canonical --source Sample")
    for stage in ("sft", "rlvr"):
        shell.run(f"ocr-data build-view data/configs/view_{stage}.yaml")
        shell.run(f"ocr-data validate-view sample_{stage}")
    shell.run("ocr-data reward-smoke-test --view sample_rlvr")


def train(shell: Shell, method: str, config: str, *, start_from: str) -> None:
    (shell.folder / f"{method}.yaml").write_text(config)
    shell.run(f"ocr-train {method} --config {method}.yaml --model-path {start_from} --ckpts-dir runs/{method}")
    shell.run(f"ocr-train export runs/{method} models/{method}")
    shell.run(f"ocr-ckpt verify models/{method}")


def evaluate(shell: Shell, model: str, options: str = "") -> dict[str, float]:
    command = f"ocr-train evaluate --model-path {model} --view sample_rlvr --split test --max-new-tokens 8 {options}"
    overall: dict[str, float] = shell.json(command.strip())["overall"]
    return overall


def run_demo(shell: Shell, seed: int) -> None:
    build_views(shell)
    shell.run(f"ocr-train tiny-model models/random --seed {seed}")
    train(shell, "sft", SFT_CONFIG, start_from="models/random")
    train(shell, "grpo", GRPO_CONFIG, start_from="models/sft")
    results = {
        "Before training": evaluate(shell, "models/random"),
        "After SFT": evaluate(shell, "models/sft"),
        "After GRPO": evaluate(shell, "models/grpo"),
        "After GRPO, images shuffled": evaluate(shell, "models/grpo", "--shuffle-images"),
    }

    table = Table("Held-out words", *(Column(name, justify="right") for name in ("Rows", "Score", "Exact")), box=None)
    for name, result in results.items():
        table.add_row(name, str(result["rows"]), f"{result['score']:.3f}", f"{result['perfect']:.0%}")
    console.print("", table, "", sep="\n")
    before, after_sft, after_grpo, shuffled = (result["score"] for result in results.values())
    if before > MAX_BLIND_SCORE or min(after_sft, after_grpo) < MIN_TRAINED_SCORE:
        sys.exit(f"The score should have risen from under {MAX_BLIND_SCORE} to over {MIN_TRAINED_SCORE}.")
    if shuffled > MAX_BLIND_SCORE:
        sys.exit(f"With the wrong images, the score should have fallen back under {MAX_BLIND_SCORE}.")
    console.print("The score rose, and fell back with the wrong images: the model reads the pixels.")


def read_new_pages(shell: Shell) -> None:
    """Teach the model layouts too, and have it read a document from its pixels alone."""
    write_annotated_pages(shell.folder / "data/sources/Layouts", 300)
    truths = write_unseen_pages(shell.folder / "unseen.tif", UNSEEN_PAGES)
    for name, config in {"pages_source": PAGES_SOURCE, "pages_view": PAGES_VIEW, "pages": PAGES_CONFIG}.items():
        (shell.folder / f"{name}.yaml").write_text(config)
    shell.run("ocr-data export-source --source-config pages_source.yaml")
    shell.run("ocr-data build-view pages_view.yaml")
    shell.run("ocr-train sft --config pages.yaml --model-path models/grpo --ckpts-dir runs/pages")
    shell.run(
        "ocr-train parse unseen.tif --model-path models/pages --profile layouts --max-new-tokens 120 --output read"
    )

    _, *pages = map(json.loads, (shell.folder / "read/unseen.pages.jsonl").read_text().splitlines())
    table = Table("Unseen page", "Its words", "Read as", box=None)
    for page, words in zip(pages, truths, strict=True):
        table.add_row(str(page["page"]), " ".join(words), " ".join(page["markdown"].split()))
    console.print("", table, "", sep="\n")
    right = sum(page["markdown"].split() == words for page, words in zip(pages, truths, strict=True))
    if right < MIN_PAGES_RIGHT:
        sys.exit(f"The model should have read at least {MIN_PAGES_RIGHT} pages without a fault, and read {right}.")
    console.print(f"It found and read the words of {right} of {UNSEEN_PAGES} pages without a fault: read/unseen.md")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_dir", nargs="?", type=Path, default=Path("demo-output"))
    parser.add_argument("--seed", type=int, default=0, help="the seed of the model's first weights")
    options = parser.parse_args()
    run_demo(shell := Shell(empty_folder(options.output_dir.resolve())), options.seed)
    read_new_pages(shell)


if __name__ == "__main__":
    main()

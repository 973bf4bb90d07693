"""Time `ocr-train check` beside VERL's overlong-prompt filter on one view, and exit 1 if a goal is missed.

python benchmarks/check.py
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
os.environ |= {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}

import datasets
from omegaconf import OmegaConf
from pages import draw_page, encode, write_source
from verl.utils import hf_processor, hf_tokenizer

import ocr_data
import ocr_train
from ocr_schema import load_source_config, load_view_config
from ocr_train.verl_ext.rl_dataset import RlDataset

GOAL = 30
PAGES = 300
DRAWN_PAGES = 8
ROUNDS = 3
# Between a paragraph's crop and a layout page, so that both sides have rows to keep and rows to drop.
MAX_PROMPT_TOKENS = 1024
SOURCE = "{adapter: mineru, dataset_name: Pages, mineru_root: ./raw/annotations, source_image_root: ./raw/pages}"
VIEW = """
stage: rlvr
prompt_profile: mineru2.5
paths: {view_root: views/pages}
include: [{task: layout, sources: [Pages]}, {task: text, sources: [Pages]}]
split_policy: {train_ratio: 1, val_ratio: 0}
image_policy: {materialization: {mode: source_reference}}
"""


def build_view(root: Path) -> Path:
    os.environ["OCR_DATA_ROOT"] = str(root)
    drawn = map(draw_page, range(DRAWN_PAGES))
    write_source(root / "raw", [(encode(page, "jpeg", 0), [blocks]) for page, blocks in drawn], "jpg", PAGES)
    (root / "source.yaml").write_text(SOURCE)
    (root / "view.yaml").write_text(VIEW)
    ocr_data.export_source(load_source_config(root / "source.yaml"), workers=ocr_data.Workers(1))
    ocr_data.build_view(load_view_config(root / "view.yaml"), workers=ocr_data.Workers(1))
    return root / "views/pages/train"


def cpu_seconds(job: Callable[[], object]) -> tuple[float, object]:
    started = time.process_time()
    result = job()
    return time.process_time() - started, result


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        root = Path(scratch)
        datasets.config.HF_DATASETS_CACHE = root / "cache"
        split = build_view(root)
        ocr_train.write_tiny_model(model := root / "model")
        flags = {"model_path": model, "train_files": split, "ckpts_dir": root / "run", "device": "cpu"}
        flags |= {"use_validation": False, "max_prompt_tokens": MAX_PROMPT_TOKENS, "overlong_rows": "drop"}
        run = ocr_train.resolve_run("grpo", environment={}, flags=flags)
        rounds = [cpu_seconds(lambda: ocr_train.check_run(run)) for _ in range(ROUNDS)]
        ours, report = median(seconds for seconds, _ in rounds), rounds[0][1]

        # Our dataset only finds the images here. The filter is VERL's, in one process.
        config = {"filter_overlong_prompts": False, "filter_overlong_prompts_workers": None}
        dataset = RlDataset(
            str(split),
            tokenizer=hf_tokenizer(str(model)),
            processor=hf_processor(str(model)),
            config=OmegaConf.create(config | {"max_prompt_length": MAX_PROMPT_TOKENS}),
        )
        dataset.filter_overlong_prompts = True
        verls, kept = cpu_seconds(lambda: dataset.maybe_filter_out_long_prompts(dataset.dataframe))
        agree = {*dataset.dataframe["id"]} - {*kept["id"]} == {row.id for row in report.dropped} != set()

    ratio = verls / ours
    print(f"{len(dataset):,} rows. All of check: {ours:.2f} CPU s. VERL's filter: {verls:.1f} CPU s.")
    print(f"check is {ratio:.1f} times as fast (at least {GOAL}){'  MISSED' if ratio < GOAL else ''}")
    print(f"Both drop the same {len(report.dropped):,} rows." if agree else "They drop different rows.  MISSED")
    sys.exit(ratio < GOAL or not agree or bool(report.errors))


if __name__ == "__main__":
    main()

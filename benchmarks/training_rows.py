"""The model and the rows of the training benchmark: MinerU2.5's shape with random weights, and OmniDocBench's pages."""

import io
import json
import os
import random
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import transformers
from PIL import Image

import ocr_data
from ocr_schema import DataRoots, load_source_config, load_view_config
from ocr_train.export.random_models import save_tiny_model
from ocr_train.models.registry import family_named

CROPS_A_PAGE = 15


class Size(NamedTuple):
    shrink: int
    """Divides widths, depths, an image's area and an answer's length. The vocabulary is divided by its square."""
    heads: dict[str, Any]
    pages: int


FULL = Size(1, {"num_attention_heads": 14, "num_key_value_heads": 2, "sections": [8, 12, 12]}, pages=4)
SCALED = Size(4, {"num_attention_heads": 4, "num_key_value_heads": 1, "sections": [8, 10, 10]}, pages=2)


def write_model_and_rows(work: Path, size: Size) -> None:
    """Write `model/`, `rows.parquet` for VERL and `rows.jsonl` for ms-swift. Each page comes before 15 crops."""
    rows, generator = _sample_rows(work), random.Random(0)
    tokenizer = _write_model(work / "model", size, [row["messages"][-1]["content"] for row in rows])
    pages, crops = ([row for row in rows if (row["task"] == "layout") == is_page] for is_page in (True, False))
    pages, crops = generator.sample(pages, size.pages), generator.sample(crops, size.pages * CROPS_A_PAGE)
    chosen = [row for number, page in enumerate(pages) for row in (page, *crops[number :: size.pages])]
    for_verl, for_swift = [], []
    for number, row in enumerate(chosen):
        image = Image.open(io.BytesIO(row["images"][0]["bytes"])).convert("RGB")
        # In whole tokens, since the three trainers would each round in their own way.
        sides = [max(round(side / size.shrink**0.5 / 28), 2) * 28 for side in image.size]
        image.resize(sides).save(file := work / f"{number}.png")
        *prompt, answer = row["messages"]
        ids = tokenizer.encode(answer["content"])
        messages = [*prompt, answer | {"content": tokenizer.decode(ids[: -(-len(ids) // size.shrink)]).strip()}]
        for_verl.append({"messages": messages, "images": [{"bytes": file.read_bytes()}]})
        for_swift.append(json.dumps({"messages": messages, "images": [str(file)]}))
    pq.write_table(pa.Table.from_pylist(for_verl), work / "rows.parquet")
    (work / "rows.jsonl").write_text("\n".join(for_swift))


def _sample_rows(work: Path) -> list[dict[str, Any]]:
    if not (samples := os.environ.get("OCR_SAMPLES_DIR")):
        sys.exit("Set OCR_SAMPLES_DIR to the folder that holds omnidocbench/.")
    roots, inline = DataRoots(work / "data"), ocr_data.Workers(1)
    setup = ocr_data.init_from_dataset(work / "data", f"{samples}/omnidocbench", name="pages")
    ocr_data.export_source(load_source_config(setup.source_config, roots=roots), workers=inline)
    view = {"view_root": "views/mix", "prompt_profile": "mineru2.5-2509", "split_policy": {"train_ratio": 1}}
    view |= {"train_on_benchmarks": True}  # nothing that is learnt is kept
    view |= {"include": [{"task": task} for task in ("layout", "text", "table", "formula")]}
    (work / "view.yaml").write_text(json.dumps(view | {"image_policy": {"materialization": {"mode": "embedded"}}}))
    built = ocr_data.build_view(load_view_config(work / "view.yaml", roots=roots), workers=inline).view
    rows = pq.read_table(built.root / "train").sort_by("id").to_pylist()
    shutil.rmtree(work / "data")
    return rows


def _write_model(folder: Path, size: Size, labels: list[str]) -> Any:
    family, shrink = family_named("qwen2-vl"), size.shrink
    tiny = family.tiny_model()
    # Learnt from the labels, so that an answer has about as many tokens as with a real model's tokenizer.
    tokenizer = tiny.processor.tokenizer = tiny.processor.tokenizer.train_new_from_iterator(labels, 2000)
    heads = dict(size.heads)
    text = {"hidden_size": 896 // shrink, "intermediate_size": 4864 // shrink, "num_hidden_layers": 24 // shrink}
    text |= {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": heads.pop("sections")}}
    text |= {"vocab_size": 151936 // shrink**2, "bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    tower = {
        "depth": 32 // shrink,
        "embed_dim": 1280 // shrink,
        "num_heads": 16 // shrink,
        "hidden_size": 896 // shrink,
    }
    markers = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{token}|>") for name, token in markers.items()}
    config = transformers.Qwen2VLConfig(text_config=text | heads, vision_config=tower, tie_word_embeddings=True, **ids)
    save_tiny_model(family, tiny._replace(config=config), folder, seed=0)
    return tokenizer

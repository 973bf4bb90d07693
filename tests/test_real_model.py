"""granite-docling-258M on real scans, and exports in the tools that their base models are used with."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

pytestmark = [pytest.mark.integration, pytest.mark.skipif(find_spec("verl") is None, reason="needs the cpu extra")]

EXAMPLES = Path(__file__).parents[1] / "examples"

LOGITS = """
import sys, numpy, torch, transformers
from PIL import Image

folder, image, output = sys.argv[1:]
processor = transformers.AutoProcessor.from_pretrained(folder)
model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Convert this page to docling."}]}]
text = processor.apply_chat_template(turn, add_generation_prompt=True) + "<doctag><text>Zweck des Staates, naͤher"
one_tile = {}
if model.config.model_type == "idefics3":
    one_tile = {"size": {"longest_edge": 512}}
    # In float32 alone, 4.57 moves every patch's position by one, for the base model too. So this layer is in bfloat16.
    patches = model.model.vision_model.embeddings.bfloat16()
    patches.register_forward_pre_hook(
        lambda _, args, named: (args, named | {"pixel_values": named["pixel_values"].bfloat16()}), with_kwargs=True
    )
    patches.register_forward_hook(lambda _, __, output: output.float())
inputs = processor(text=[text], images=[Image.open(image)], return_tensors="pt", **one_tile)
with torch.no_grad():
    numpy.savez(output, ids=inputs["input_ids"], logits=model(**inputs).logits, version=transformers.__version__)
"""
# Its config is flat, like those of the published models, and its rope_theta is not the default.
QWEN2_VL_FROM_TRANSFORMERS_4 = """
import json, sys, transformers as t

tiny, folder = sys.argv[1:]
template = open(f"{tiny}/chat_template.jinja").read()
tokenizer = t.Qwen2TokenizerFast(tokenizer_file=f"{tiny}/tokenizer.json", eos_token="<|im_end|>")
tokenizer.chat_template = template
ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{token}|>") for name, token in
       {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "eos": "im_end"}.items()}
config = dict(
    architectures=["Qwen2VLForConditionalGeneration"], model_type="qwen2_vl",
    vocab_size=len(tokenizer), hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, rope_theta=300.0, rope_scaling={"type": "mrope", "mrope_section": [2, 3, 3]},
    vision_config={"depth": 1, "num_heads": 4, "embed_dim": 64, "hidden_size": 64}, tie_word_embeddings=True,
    initializer_range=0.2, **ids,
)
flat = json.dumps(config)
t.Qwen2VLForConditionalGeneration(t.Qwen2VLConfig.from_dict(config)).save_pretrained(folder)
open(f"{folder}/config.json", "w").write(flat)
t.Qwen2VLProcessor(t.Qwen2VLImageProcessor(), tokenizer, t.Qwen2VLVideoProcessor(), template).save_pretrained(folder)
"""
DOCLING = """
import sys
from pathlib import Path
from docling.datamodel import vlm_model_specs
from docling.datamodel.base_models import InputFormat
from docling.datamodel.pipeline_options import VlmPipelineOptions
from docling.document_converter import DocumentConverter, ImageFormatOption
from docling.pipeline.vlm_pipeline import VlmPipeline

folder, image = map(Path, sys.argv[1:])
model = vlm_model_specs.GRANITEDOCLING_TRANSFORMERS.model_copy(
    update={"repo_id": folder.name, "max_new_tokens": 48, "torch_dtype": "float32"}
)
options = VlmPipelineOptions(vlm_options=model, artifacts_path=folder.parent)
images = ImageFormatOption(pipeline_cls=VlmPipeline, pipeline_options=options)
converter = DocumentConverter(format_options={InputFormat.IMAGE: images})
print(*(item.text for item in converter.convert(image).document.texts))
"""


def run_python(script, *arguments, packages=None):
    """`packages` is the variable that names a folder of other packages, which go first."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "2"}
    if packages:
        if not os.environ.get(packages):
            pytest.skip(f"`nox -s integration` installs other packages, and names their folder in {packages}")
        environment["PYTHONPATH"] = os.environ[packages]
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def assert_equal_logits(model, scratch):
    Image.effect_noise((512, 512) if "fraktur" in model.name else (112, 56), 64).convert("RGB").save(scratch / "a.png")
    run_python(LOGITS, model, scratch / "a.png", scratch / "4.npz", packages="OCR_TRANSFORMERS_4")
    run_python(LOGITS, model, scratch / "a.png", scratch / "5.npz")
    old, new = np.load(scratch / "4.npz"), np.load(scratch / "5.npz")
    assert (str(old["version"])[:4], str(new["version"])[0]) == ("4.57", "5")
    assert np.array_equal(old["ids"], new["ids"])
    np.testing.assert_allclose(old["logits"], new["logits"], atol=1e-3)


def run_example(name, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    command = [sys.executable, EXAMPLES / name, *arguments, "--device=cpu"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def job(tmp_path_factory, job_in, samples):
    output = tmp_path_factory.mktemp("real") / "output"
    run_example("fraktur.py", samples / "fraktur", "--output", output, "--samples", samples, "--short")
    job = job_in(output)
    job.environment["OCR_DATA_ROOT"] = str(output / "data")
    return job


def test_the_short_example_trains_and_compares(job):
    results = json.loads((job.root / "results.json").read_text())
    assert results["Base"]["lines"] == 2
    assert results["Base"]["rates"]["Base"] != results["Base"]["rates"]["Fine-tuned"]
    assert results["forgetting"].keys() == {"tables", "english"}


def test_its_export_has_equal_logits_in_transformers_4_and_5(job, tmp_path):
    assert_equal_logits(job.root / "models/fraktur", tmp_path)


def test_its_export_reads_a_page_in_docling(job, tmp_path):
    page = Image.new("RGB", (1000, 240), "white")
    ImageDraw.Draw(page).text((60, 60), "Seven lanterns hung above the harbour.", "black", ImageFont.load_default(18))
    page.save(tmp_path / "page.png")
    assert "lanterns" in run_python(DOCLING, job.root / "models/fraktur", tmp_path / "page.png", packages="OCR_DOCLING")


def test_grpo_steps_finish_with_rewards_that_differ_within_a_group(job):
    run_example("fraktur_grpo.py", "--output", job.root, "--steps=2", "--limit=2")

    lines = (job.root / "runs/fraktur-grpo/launches/001/metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line)["data"] for line in lines]
    assert json.loads((job.root / "results-grpo.json").read_text())["lines"] == len(steps) == 2
    assert (job.root / "runs/fraktur-grpo/global_step_2").is_dir()
    assert all(step["critic/advantages/min"] < 0 < step["critic/advantages/max"] for step in steps)
    assert all(step["actor/grad_norm"] > 0 and step["training/rollout_probs_diff_max"] < 1e-3 for step in steps)


def test_an_export_of_qwen2_vl_has_equal_logits_too(tmp_path, job_in):
    job = job_in(tmp_path)
    job.run("ocr-train tiny-model tiny")
    run_python(QWEN2_VL_FROM_TRANSFORMERS_4, tmp_path / "tiny", tmp_path / "base", packages="OCR_TRANSFORMERS_4")
    job.run("ocr-data init .")
    job.run("ocr-data export-source --source-config configs/source.yaml")
    job.run("ocr-data build-view configs/view_sft.yaml")
    command = "ocr-train sft --device cpu --model-path base --train-file views/sample_sft/train --export-dir tuned"
    job.run(command, CKPTS_DIR="run", TOTAL_TRAINING_STEPS=1)

    assert_equal_logits(tmp_path / "tuned", tmp_path)

"""A step that VERL saved becomes a drop-in for its base."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from ocr_train.export.base_files import BASE_FILES, keep_base_files
from ocr_train.models.chat import Chat
from ocr_train.models.loading import load_processor
from ocr_train.verl_ext.merger import export

LOGITS = """
import sys, numpy, torch, transformers
from PIL import Image

folder, output = sys.argv[1:]
processor = transformers.AutoProcessor.from_pretrained(folder)
model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
if model.config.model_type == "idefics3":
    # In float32 alone, 4.57 moves every patch's position by one, for the base model too. So this layer is in bfloat16.
    patches = model.model.vision_model.embeddings.bfloat16()
    patches.register_forward_pre_hook(
        lambda _, args, named: (args, named | {"pixel_values": named["pixel_values"].bfloat16()}), with_kwargs=True
    )
    patches.register_forward_hook(lambda _, __, output: output.float())
text = processor.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}], add_generation_prompt=True)
side = 2048 if model.config.model_type == "idefics3" else 448
image = Image.fromarray(numpy.random.default_rng(0).integers(0, 256, (side // 2, side, 3), numpy.uint8))
inputs = processor(text=[text], images=[image], return_tensors="pt")
with torch.no_grad():
    numpy.savez(output, ids=inputs["input_ids"], logits=model(**inputs).logits, version=transformers.__version__)
"""


@pytest.fixture
def exported(either_base, in_verl, tmp_path):
    """The export of the untrained base, through a checkpoint of VERL's."""
    run = either_base.run("sft", tmp_path)
    with in_verl(either_base.config(run)) as trainer:
        trainer.ckpt_handler.save_checkpoint(step=1)
    keep_base_files(run, [])
    export(tmp_path / "run/global_step_1", tmp_path / "export", tmp_path / "run" / BASE_FILES)
    return tmp_path / "export"


def test_an_export_has_the_bases_weights_under_their_names_and_its_files(either_base, exported):
    base = either_base
    before, after = (load_file(folder / "model.safetensors") for folder in (base.folder, exported))
    files = {file.name: file.read_bytes() for file in base.folder.iterdir() if file.suffix != ".safetensors"}
    if Chat(base.processor).closing_of_thinking():
        del files["chat_template.jinja"]

    assert before.keys() == after.keys()
    assert all(torch.equal(before[name].bfloat16(), after[name]) for name in before)
    assert {name: (exported / name).read_bytes() for name in files} == files
    turns = [{"role": "user", "content": [{"type": "text", "text": "Read:"}]}]
    served = load_processor(exported).apply_chat_template(turns, add_generation_prompt=True)
    assert served == Chat(base.processor).prompt(turns, "text")


@pytest.mark.integration
def test_it_has_equal_logits_in_transformers_4(either_base, exported, tmp_path):
    either_base.skip_if_gap("transformers 4")
    if not (old := os.environ.get("OCR_TRANSFORMERS_4")):
        pytest.skip("`nox -s integration` installs transformers 4, and names its folder in OCR_TRANSFORMERS_4")
    for version, variables in (("4", {"PYTHONPATH": old}), ("5", {})):
        subprocess.run(
            [sys.executable, "-c", LOGITS, exported, tmp_path / version], env=os.environ | variables, check=True
        )

    four, five = np.load(tmp_path / "4.npz"), np.load(tmp_path / "5.npz")
    assert (str(four["version"])[:4], str(five["version"])[0]) == ("4.57", "5")
    assert np.array_equal(four["ids"], five["ids"])
    np.testing.assert_allclose(four["logits"], five["logits"], atol=1e-4)

"""A model family that VERL does not know, each part beside plain transformers or beside VERL's own fault."""

import asyncio
import json
import shutil
from types import SimpleNamespace

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers import AutoModelForImageTextToText
from verl.utils import hf_processor
from verl.utils.model import extract_multi_modal_inputs

from ocr_schema import ConfigError
from ocr_train import ImageShape, write_tiny_model
from ocr_train.export.base_files import model_overrides, write_base_files
from ocr_train.models.family import option_errors
from ocr_train.models.loading import load_processor
from ocr_train.models.registry import family_at, family_named, family_of
from ocr_train.verl_ext import agent_loop
from ocr_train.verl_ext.cpu.rollout import Server

IDEFICS3 = family_named("idefics3")
SMALL_TILES = {"size": {"longest_edge": 256}, "max_image_size": {"longest_edge": 256}, "image_seq_len": 4}
OPTIONS = [{}, {"size": {"longest_edge": 1024}}, {"size": {"longest_edge": 2560}}, {"do_image_splitting": False}]
SIDE = st.integers(1, 60) | st.integers(1, 2500)


@pytest.fixture(scope="module")
def processor(tiled_model):
    return load_processor(str(tiled_model))


@pytest.fixture
def model(tiled_model):
    return AutoModelForImageTextToText.from_pretrained(tiled_model)


def noise(width, height):
    return Image.effect_noise((width, height), 64).convert("RGB")


def test_verl_alone_has_no_processor_for_it(tiled_model, processor):
    with pytest.warns(UserWarning, match="Unsupported processor"):
        assert hf_processor(str(tiled_model)) is None
    assert type(processor).__name__ == "Idefics3Processor"


@settings(max_examples=25)
@given(SIDE, SIDE, st.sampled_from([*OPTIONS, SMALL_TILES]))
@example(1240, 1754, {})
@example(1024, 512, OPTIONS[1])
@example(2048, 1025, {})
def test_an_images_tokens_are_counted_exactly(processor, width, height, options):
    real = processor(text="<image>", images=[Image.new("RGB", (width, height))], **options)["input_ids"][0]
    assert IDEFICS3.image_tokens(processor, ImageShape(width, height), options) == len(real)


@pytest.mark.parametrize(
    "options",
    [
        {"size": {"shortest_edge": 3136, "longest_edge": 20000}},
        {"min_pixels": 3136, "max_pixels": 9000},
    ],
)
def test_so_are_those_of_flat_patches_with_options(tiny_model, options):
    own, image = load_processor(str(tiny_model)), noise(560, 280)
    real = own(text="<|image_pad|>", images=[image], **options)["input_ids"][0]
    assert family_at(tiny_model).image_tokens(own, ImageShape(*image.size), options) == len(real)


@pytest.mark.parametrize("options", [{"max_pixels": 9000}, {"size": {"longest_edge": 9000}}])
def test_half_a_range_of_areas_is_refused(tiny_model, options):
    (problem,) = option_errors(family_at(tiny_model), load_processor(str(tiny_model)), [options], shares_passes=True)
    assert "Give both" in problem


def test_verl_alone_cannot_batch_unequal_tiles(processor):
    rows = [IDEFICS3.image_inputs(processor, [image], OPTIONS[1]) for image in (noise(900, 100), noise(300, 300))]
    assert len(IDEFICS3.batch_images(rows, processor.config)["pixel_values"]) == 3 + 5
    with pytest.raises(RuntimeError, match="Failed to concatenate"):
        extract_multi_modal_inputs(rows)


def test_a_rollouts_pixels_are_found_again_where_verl_fails(processor):
    image = noise(900, 100)
    expected = processor(text="<image>Read:", images=[image], return_tensors="pt", **OPTIONS[1])
    worker = SimpleNamespace(processor=processor, tokenizer=processor.tokenizer)
    output = SimpleNamespace(multi_modal_data={"images": [image]}, mm_processor_kwargs=OPTIONS[1])

    found = agent_loop.AgentLoopWorker._compute_multi_modal_inputs(worker, output, expected["input_ids"])

    assert torch.equal(found["pixel_values"], expected["pixel_values"])
    with pytest.raises(ValueError, match="<image> tokens"):
        agent_loop.verls_image_inputs(worker, output, expected["input_ids"])


def test_the_cpu_rollout_gives_the_models_own_log_probabilities(tiled_model, processor, model):
    server, image = Server(str(tiled_model), 5, 0), noise(300, 100)
    asyncio.run(server.load_weights(model.state_dict(), 0))
    inputs = processor(text="<image>Read:", images=[image], return_tensors="pt", **SMALL_TILES)
    prompt = inputs["input_ids"][0].tolist()

    greedy = {"temperature": 0, "top_p": 1, "top_k": -1, "logprobs": True}
    answer = asyncio.run(server.generate(processor.tokenizer.encode("<image>Read:"), greedy, [image], SMALL_TILES))

    logits = model(input_ids=torch.tensor([prompt + answer.token_ids]), pixel_values=inputs["pixel_values"]).logits
    expected = logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(answer.token_ids)), answer.token_ids]
    assert answer.log_probs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([{"longest_edge": 512}], "no option 'longest_edge'"),
        ([{"max_image_size": {"longest_edge": 256}}], "does not give 16 tokens"),
        ([SMALL_TILES, {}], "Tiles of 256 and 512 pixels cannot share a pass"),
        ([{"size": {"longest_edge": 2600}}], "Give a multiple of 512"),
        ([{"size": 1024}], "fails with the options"),
        ([{"max_image_size": {"longest_edge": 0}}], "fails with the options"),
        ([{"do_pad": False}], "fails with the options"),
        ([{"do_resize": False}], "a server miscounts"),
    ],
)
def test_options_that_would_misread_are_named(processor, options, words):
    (problem,) = option_errors(IDEFICS3, processor, options, shares_passes=True)
    assert words in problem
    assert option_errors(IDEFICS3, processor, [SMALL_TILES, OPTIONS[1]], shares_passes=False) == []


PLUGIN = """
from ocr_train.models.idefics3 import Idefics3

class Lab(Idefics3):
    model_types = ("lab",)
"""


def test_a_package_can_add_a_family(tmp_path, monkeypatch):
    (tmp_path / "lab_family.py").write_text(PLUGIN)
    (info := tmp_path / "lab-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ocr_train.families]\nlab = lab_family:Lab\n")
    monkeypatch.syspath_prepend(tmp_path)

    assert type(family_of("lab")).__name__ == "Lab"
    assert write_tiny_model(tmp_path / "model", family="lab") > 0
    with pytest.raises(ConfigError, match="Did you mean 'lab'"):
        write_tiny_model(tmp_path / "other", family="labb")


def test_the_bases_files_are_kept_as_they_are_unless_an_override_changed_them(tmp_path, tiny_model):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    for name in ("model.safetensors.index.json", "ocr-checkpoint.json", "hf_token.txt", "train.py", "merges.txt"):
        (base / name).write_text("{}")

    def kept(**overridden):
        (target := tmp_path / f"kept-{len(overridden)}").mkdir()
        write_base_files(str(base), model_overrides(overridden), target)
        return {file.name: file.read_bytes() for file in target.iterdir()}

    plain = kept(**{"model.override_config.attn_implementation": "sdpa"})
    changed = kept(**{"model.custom_chat_template": "é", "model.override_config.text_config.attention_dropout": 0.5})

    names = {file.name for file in tiny_model.iterdir()} - {"model.safetensors"} | {"merges.txt"}
    assert plain == {name: (base / name).read_bytes() for name in names}
    assert {name for name in names if changed[name] != plain[name]} == {"config.json", "chat_template.jinja"}
    before, after = (json.loads(files["config.json"])["text_config"] for files in (plain, changed))
    assert after == before | {"attention_dropout": 0.5}


def test_an_override_keeps_a_flat_config_flat(tmp_path):
    (base := tmp_path / "base").mkdir()
    (base / "config.json").write_text('{"hidden_size": 896}')
    write_base_files(str(base), model_overrides({"model.override_config.text_config.attention_dropout": 0.5}), tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()) == {"hidden_size": 896, "attention_dropout": 0.5}

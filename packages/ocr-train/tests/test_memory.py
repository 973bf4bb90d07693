"""The estimate of device memory: its arithmetic against real tensors, and its remedies against itself."""

import re
import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ocr_schema import ConfigError
from ocr_train import resolve_run
from ocr_train.checks.activations import Architecture
from ocr_train.checks.memory import check_memory
from ocr_train.checks.memory_estimate import GIB, Estimator
from ocr_train.checks.model import load_model
from ocr_train.checks.settings import check_settings
from ocr_train.cli import app
from ocr_train.models.registry import family_named
from ocr_train.settings.fields import read_device_memory

FILES = {"MODEL_PATH": "/model", "TRAIN_FILE": "/train", "VAL_FILE": "/val", "CKPTS_DIR": "/ckpts"}


def make_run(method, device="npu", **variables):
    return resolve_run(method, environment=FILES | variables, flags={"device": device})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    pytest.importorskip("verl", reason="needs the cpu extra")
    write = runpy.run_path(str(Path(__file__).with_name("real_sizes.py")))["write_real_sizes"]
    folders = write(tmp_path_factory.mktemp("sizes"))
    return {
        name: load_model(make_run("sft", MODEL_PATH=str(folder), RANDOM_WEIGHTS="True"))[0]
        for name, folder in folders.items()
    }


def test_the_folders_have_the_published_numbers_of_weights(models):
    assert [model.parameters for model in models.values()] == [1_156_026_624, 8_292_166_656, 8_767_123_696]


@pytest.mark.parametrize("name", ["MinerU2.5", "Qwen2.5-VL-7B", "Qwen3-VL-8B"])
def test_the_arithmetic_is_near_the_bytes_that_torch_saves_for_backward(models, name):
    import torch
    import transformers

    # The real proportions, a quarter as wide and two layers deep.
    values = models[name].config.to_dict()
    text, vision = values["text_config"], values["vision_config"]
    text |= {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2, "vocab_size": 300}
    text["rope_parameters"]["mrope_section"] = [size // 4 for size in text["rope_parameters"]["mrope_section"]]
    vision |= {"depth": 2, "num_heads": 2, "deepstack_visual_indexes": []}
    for sizes, keys in ((text, ["head_dim"]), (vision, ["embed_dim", "out_hidden_size"])):
        sizes |= {key: sizes[key] // 4 for key in [*keys, "hidden_size", "intermediate_size"] if key in sizes}
    config = transformers.AutoConfig.for_model(**values)
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).train()

    def saved_by(layers, forward):
        weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
        saved, inside = {}, []

        def note(tensor):
            if inside and (storage := tensor.untyped_storage()).data_ptr() not in weights:
                saved[storage.data_ptr()] = storage
            return tensor

        class Watched(torch.nn.Module):
            def __init__(self, layer):
                super().__init__()
                self.layer = layer

            def forward(self, *args, **kwargs):
                inside.append(True)
                return (self.layer(*args, **kwargs), inside.pop())[0]

        for number, layer in enumerate(layers):
            layers[number] = Watched(layer)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            forward()
        return sum(storage.nbytes() for storage in saved.values())

    reader, tower, tokens = model.model.language_model, model.model.visual, 16
    architecture = Architecture(config)
    patches = tokens * architecture.patches_per_token
    pixels = torch.zeros(patches, 6 * config.vision_config.patch_size**2, dtype=torch.bfloat16)

    def ratios(checkpointing):
        real_text = saved_by(reader.layers, lambda: reader(torch.arange(tokens)[None], use_cache=False))
        real_vision = saved_by(tower.blocks, lambda: tower(pixels, torch.tensor([[1, 8, 8]])))
        return (
            tokens * architecture.text.saved_bytes(checkpointing=checkpointing) / real_text,
            patches * architecture.vision.saved_bytes(checkpointing=checkpointing) / real_vision,
        )

    of_text, of_vision = ratios(checkpointing=False)
    assert 0.85 < of_text < 1.05
    assert 0.85 < of_vision < 1.5
    model.gradient_checkpointing_enable({"use_reentrant": True})  # whose saved inputs the hook can see
    assert ratios(checkpointing=True) == (1, 1)


def test_weights_gradients_and_optimiser_are_the_bytes_of_a_real_step(tiny_model):
    import torch
    import transformers

    module = transformers.AutoModelForImageTextToText.from_pretrained(tiny_model, dtype=torch.float32)
    weights = list(module.parameters())
    sum(weight.sum() for weight in weights).backward()
    (optimiser := torch.optim.AdamW(weights)).step()
    real = {
        "weights": sum(weight.nbytes for weight in weights),
        "gradients": sum(weight.grad.nbytes for weight in weights),
        "optimiser": sum(state["exp_avg"].nbytes + state["exp_avg_sq"].nbytes for state in optimiser.state.values()),
    }
    run = make_run("sft", MODEL_PATH=str(tiny_model), NPUS_PER_NODE="4")
    (stage,) = Estimator(run, load_model(run)[0], 64).stages(run)
    assert {name: 4 * stage.parts[name] for name in real} == real


def test_qwen3_vls_cache_for_its_own_longest_text_is_36_gib(models):
    assert Architecture(models["Qwen3-VL-8B"].config).cache_bytes(262144) == 36 * GIB


@pytest.mark.parametrize(("device", "memory"), [("npu", "910b"), ("cuda", "h100")])
@pytest.mark.parametrize("method", ["sft", "dpo", "grpo"])
def test_mineru_fits_one_node_and_the_report_says_that_it_is_an_estimate(models, method, device, memory):
    (finding,) = check_memory(make_run(method, device, DEVICE_MEMORY=memory), models["MinerU2.5"])
    assert finding.level == "unchecked"
    assert re.search(r"By an estimate, the run fits.\s+Training needs .* vision tower .* logits", finding.message)


TOO_LARGE = [
    ("sft", "MinerU2.5", "npu", "910b GRADIENT_CHECKPOINTING=False MICRO_BATCH_SIZE_PER_GPU=4", "GRADIENT_CHECK"),
    ("sft", "Qwen2.5-VL-7B", "cuda", "h100 NPUS_PER_NODE=1", "LORA_RANK=16"),
    ("sft", "Qwen2.5-VL-7B", "npu", "910b FSDP_SIZE=2", "FSDP_SIZE=-1"),
    ("sft", "Qwen3-VL-8B", "npu", "910b USE_DYNAMIC_BSZ=True", "MAX_TOKEN_LEN_PER_GPU="),
    ("sft", "Qwen3-VL-8B", "npu", "910b RECIPE=megatron", "TP_SIZE=2"),
    ("dpo", "Qwen3-VL-8B", "npu", "910b GRADIENT_ACCUMULATION_STEPS=1", "GRADIENT_ACCUMULATION_STEPS=8"),
    ("grpo", "Qwen2.5-VL-7B", "npu", "910b RECIPE=ocr", "ROLLOUT_GPU_MEMORY_UTILIZATION=0.4"),
    ("grpo", "Qwen3-VL-8B", "cuda", "h100 ROLLOUT_GPU_MEMORY_UTILIZATION=0.2", "ROLLOUT_GPU_MEMORY_UTILIZATION=0.3"),
    ("grpo", "Qwen3-VL-8B", "cuda", "a100-40 RECIPE=ocr", "ROLLOUT_"),
]


@pytest.mark.parametrize(("method", "name", "device", "settings", "remedy"), TOO_LARGE)
def test_what_cannot_fit_is_refused_and_each_remedy_fits_as_it_is_given(models, method, name, device, settings, remedy):
    variables = dict(word.split("=") for word in f"DEVICE_MEMORY={settings}".split())
    (finding,) = check_memory(make_run(method, device, **variables), models[name])
    assert (finding.level, finding.check) == ("error", "memory")
    assert re.search(r"By an estimate.*ALLOW_CHECKS=memory", finding.message)
    remedies = re.search(r"It would fit with (.*)\. To try", finding.message)[1]
    assert remedy in remedies
    for words in remedies.split(", or with "):
        mended = make_run(method, device, **variables | dict(word.split("=") for word in words.split()))
        assert [one.level for one in [*check_settings(mended), *check_memory(mended, models[name])]] == ["unchecked"]


def test_where_nothing_helps_no_remedy_is_made_up(models):
    (finding,) = check_memory(make_run("grpo", DEVICE_MEMORY="4GiB"), models["Qwen3-VL-8B"])
    assert "No change of settings was found" in finding.message


def test_short_rows_need_less_than_the_limit_allows(models):
    run = make_run("sft", DEVICE_MEMORY="910b", MAX_LENGTH="100000")
    levels = [finding.level for longest in (None, 900) for finding in check_memory(run, models["MinerU2.5"], longest)]
    assert levels == ["error", "unchecked"]


def test_with_no_device_named_nothing_is_refused(models):
    (finding,) = check_memory(make_run("sft", NPUS_PER_NODE="1"), models["Qwen3-VL-8B"])
    assert (finding.level, "DEVICE_MEMORY=910b" in finding.message) == ("unchecked", True)


def test_a_device_of_the_other_kind_is_named():
    (finding,) = check_memory(make_run("sft", DEVICE_MEMORY="H100"), None)
    assert (finding.level, "--device cuda" in finding.message) == ("error", True)


@pytest.mark.parametrize("text", ["64", "64GiB", "64 GB", "64g", " 910B ", "64.0", 64, 64.0])
def test_a_size_is_read_as_people_write_it(text):
    run = resolve_run("sft", environment=FILES, flags={"device_memory": text})
    assert read_device_memory(run.device_memory).gib == 64


@pytest.mark.parametrize("text", ["910", "4090", "0", "-8", "65536MiB", "h1000", "nan", "64,5", True])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ConfigError, match="--device-memory is"):
        resolve_run("sft", environment=FILES, flags={"device_memory": text})


def test_the_flag_reaches_the_run():
    result = CliRunner().invoke(app, ["sft", "--dry-run", "--json", "--device-memory=910b"], env=FILES)
    assert '"device_memory": "910b"' in result.stdout


@pytest.mark.parametrize("family", ["idefics3", "qwen3.5", "paddleocr-vl", "glm-ocr", "lightonocr"])
def test_other_makers_configs_give_every_size(family):
    pytest.importorskip("verl", reason="needs the cpu extra")
    architecture = Architecture(family_named(family).tiny_model().config)
    assert all([*vars(architecture.text).values(), *vars(architecture.vision).values(), architecture.cached_layers])
    assert architecture.patches_per_token > 1

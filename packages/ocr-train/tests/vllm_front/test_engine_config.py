"""A planned GRPO run goes through VERL's own server class into vLLM's engine config, with no engine and no Ray."""

import asyncio
import os
import runpy
import socket
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from ocr_train import resolve_run
from ocr_train.checks.hydra_keys import compose_config, validate_with_verl
from ocr_train.checks.memory_estimate import GIB, Estimator
from ocr_train.checks.model import load_model
from ocr_train.launch.plan import plan_launch
from ocr_train.settings.recipes import recipe_names

MODELS = ["MinerU2.5", "Qwen2.5-VL-7B", "Qwen3-VL-8B"]
DEVICE_GIB = {"npu": 64, "cuda": 79}
ROLLOUT = "actor_rollout_ref.rollout"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    write = runpy.run_path(str(Path(__file__).parents[1] / "real_sizes.py"))["write_real_sizes"]
    return write(tmp_path_factory.mktemp("sizes"))


@pytest.fixture(autouse=True)
def _own_environment():
    """VERL's server sets variables for the engine that it starts."""
    with mock.patch.dict(os.environ):
        yield


def make_run(folder, device="cuda", overrides=(), **flags):
    files = {"model_path": str(folder), "train_files": "/train", "val_files": "/val", "ckpts_dir": "/ckpts"}
    return resolve_run("grpo", environment={}, flags=files | {"device": device} | flags, overrides=overrides)


def verl_server(run, replica=0):
    """Build the server of the class that VERL's trainer would take, with a stand-in for only Ray's context."""
    import ray
    from verl.utils.config import omega_conf_to_dataclass
    from verl.workers.rollout.replica import RolloutMode, get_rollout_replica_class

    plan = plan_launch(run, environment={})
    os.environ["VERL_FILE_LOGGER_PATH"] = plan.environment["VERL_FILE_LOGGER_PATH"]
    config = compose_config(plan)[0].actor_rollout_ref
    omega_conf_to_dataclass(config.model)  # which imports `external_lib`, as in the trainer
    actor = get_rollout_replica_class(config.rollout.name)(replica, config.rollout, config.model).server_class
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_job_id=lambda: "01000000"))
        patch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
        server_type = ray.cloudpickle.loads(ray.cloudpickle.dumps(actor.__ray_actor_class__))  # as Ray sends it
        return server_type(config.rollout, config.model, RolloutMode.HYBRID, [], replica, 0, 1, 1, str(replica))


def engine_config(run):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.usage.usage_lib import UsageContext

    server, built = verl_server(run), []

    async def stop_before_the_engine(arguments):
        built.append(AsyncEngineArgs.from_cli_args(arguments).create_engine_config(UsageContext.OPENAI_API_SERVER))

    server.run_server = stop_before_the_engine
    asyncio.run(server.launch_server())
    return built[0]


def tokens_by_modality(config):
    """What vLLM puts through the vision tower to measure its memory."""
    from vllm.multimodal import MULTIMODAL_REGISTRY
    from vllm.multimodal.encoder_budget import MultiModalBudget

    return dict(MultiModalBudget(config, MULTIMODAL_REGISTRY).mm_max_toks_per_item)


def cache_of(config):
    import torch
    from vllm.v1.kv_cache_interface import FullAttentionSpec

    model, parallel = config.model_config, config.parallel_config
    layer = FullAttentionSpec(
        block_size=config.cache_config.block_size,
        num_kv_heads=model.get_num_kv_heads(parallel),
        head_size=model.get_head_size(),
        dtype=torch.bfloat16,
    )
    return {f"layer.{number}": layer for number in range(model.get_num_layers(parallel))}


def estimate(run):
    model = load_model(run.model_copy(update={"random_weights": True}))[0]
    estimator = Estimator(run, model, DEVICE_GIB[run.device])
    return estimator, estimator.stages(run)[-1]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("device", ["cuda", "npu"])
@pytest.mark.parametrize("recipe", recipe_names("grpo"))
def test_each_recipe_gives_vllm_a_cache_that_fits_and_no_video(folders, recipe, device, name):
    from vllm.v1.core.kv_cache_utils import check_enough_kv_cache_memory, max_memory_usage_bytes

    run = make_run(folders[name], device, recipe=recipe)
    config = engine_config(run)
    estimator, stage = estimate(run)

    assert config.model_config.max_model_len == run.max_prompt_tokens + run.max_answer_tokens
    assert tokens_by_modality(config) == {"image": estimator.largest_image_tokens}
    assert config.cache_config.gpu_memory_utilization == run.rollout_memory
    assert config.compilation_config.cudagraph_mode.name == ("NONE" if device == "npu" else "FULL_AND_PIECEWISE")
    ours = stage.parts["cache for one request"]
    assert max_memory_usage_bytes(config, cache_of(config).values()) == ours
    check_enough_kv_cache_memory(config, cache_of(config), int(stage.room - (stage.needed - ours)))


def test_left_to_itself_vllm_still_asks_for_the_models_longest_text_and_a_video(folders):
    from vllm.v1.core.kv_cache_utils import check_enough_kv_cache_memory

    unset = [f"{ROLLOUT}.max_model_len=null", f"+{ROLLOUT}.engine_kwargs.vllm.limit_mm_per_prompt.video=1"]
    config = engine_config(make_run(folders["Qwen3-VL-8B"], overrides=unset))
    beside_the_weights = (DEVICE_GIB["cuda"] / 2 - 16) * GIB
    with pytest.raises(ValueError, match=r"max seq len \(262144\)"):
        check_enough_kv_cache_memory(config, cache_of(config), int(beside_the_weights))
    assert "video" in tokens_by_modality(config)


@pytest.mark.parametrize("model", ["tiled_model", "text_model"])
def test_a_model_that_knows_no_video_takes_the_same_arguments(request, model):
    config = engine_config(make_run(request.getfixturevalue(model), max_prompt_tokens=900, max_answer_tokens=100))
    assert config.model_config.max_model_len == 1000
    assert not config.model_config.is_multimodal_model or list(tokens_by_modality(config)) == ["image"]


def test_lora_half_precision_and_tensor_parallelism_reach_the_engine(folders):
    run = make_run(folders["Qwen3-VL-8B"], lora_rank=12, precision="fp16", rollout_tensor_parallel_size=2)
    config = engine_config(run)
    assert (config.lora_config.max_lora_rank, str(config.model_config.dtype)) == (16, "torch.float16")
    assert config.parallel_config.tensor_parallel_size == 2


def test_a_lora_rank_that_vllm_refuses_is_named(folders):
    run = make_run(folders["MinerU2.5"], lora_rank=1000)
    (finding,) = validate_with_verl(run, compose_config(plan_launch(run))[0])
    assert (finding.level, "lora_rank must be" in finding.message) == ("error", True)


def test_engines_that_start_together_pick_different_ports_which_the_system_gives_nobody_else(folders):
    from vllm.utils.network_utils import get_open_port

    ports = []
    for ckpts_dir in ("/one", "/two"):
        for replica in range(8):
            verl_server(make_run(folders["MinerU2.5"], ckpts_dir=ckpts_dir), replica)
            ports.append(get_open_port())
    lowest_handed_out = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    assert len(set(ports)) == 16
    assert max(ports) < lowest_handed_out
    with socket.create_server(("127.0.0.1", ports[-1])):
        assert get_open_port() not in ports

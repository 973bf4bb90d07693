"""What every model family must show, on its tiny model. An installed package's family is included.

    pytest conformance -m "" -k NAME

It needs a process of its own, since VERL chooses its platform when it is imported.
"""

import io
import os
import sys
from contextlib import contextmanager
from importlib import import_module

os.environ |= {"VERL_PLATFORM": "cpu", "VERL_USE_EXTERNAL_MODULES": "ocr_train.verl_ext.cpu.plugin"}
os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
os.environ |= {
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "29500",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from PIL import Image

from ocr_train import plan_launch, resolve_run
from ocr_train.checks.hydra_keys import compose_config
from ocr_train.export.random_models import save_tiny_model
from ocr_train.launch import speed_ups
from ocr_train.models.loading import auto_class, load_config, load_processor, load_weights
from ocr_train.models.registry import family_named, family_names

SYSTEM = {"role": "system", "content": "You are a helpful assistant."}
# The first image has a side below one token, and another grid if it is resized twice.
ROWS = [
    ([SYSTEM, {"role": "user", "content": "<image>\nText Recognition:"}], [(457, 33)], "Zweck des Staates"),
    ([{"role": "user", "content": "Transcribe this page.<image>"}], [(130, 171)], "naͤher 数学"),
    ([{"role": "user", "content": "No image."}], [], "a"),
    ([{"role": "user", "content": "<image><image>"}], [(60, 90), (200, 61)], "x^2"),
]
PATCHED_BY_VERL = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")


class Base:
    """A family's tiny model as a folder, with rows to train it on."""

    def __init__(self, name, folder, *, tied, tiny=None):
        self.name, self.family, self.folder = name, family_named(name), folder / "base"
        tiny = tiny or self.family.tiny_model()
        tiny.config.tie_word_embeddings = tiny.config.get_text_config().tie_word_embeddings = tied
        save_tiny_model(self.family, tiny, self.folder, seed=0)
        self.processor, self._prompts = load_processor(self.folder), {}
        self.rows = [self._row(number, *row) for number, row in enumerate(ROWS)]
        self.file = folder / "rows.parquet"
        pq.write_table(pa.Table.from_pylist(self.rows), self.file)

    def _row(self, number, prompt, sizes, label):
        images = []
        for width, height in sizes:
            pixels = np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)
            Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
            images.append({"bytes": png.getvalue()})
        return {
            "task": "text",
            "data_source": "text",
            "prompt": prompt,
            "images": images,
            "messages": [*prompt, {"role": "assistant", "content": label}],
            "chosen": label,
            "rejected": "no",
            "reward_model": {"ground_truth": label},
            "extra_info": {"index": number},
        }

    def run(self, method, folder, **flags):
        own = {"model_path": self.folder, "train_files": [self.file], "ckpts_dir": folder / "run", "device": "cpu"}
        sizes = {"batch_size": len(ROWS), "micro_batch_size": len(ROWS), "use_validation": False}
        return resolve_run(method, flags=own | sizes | flags)

    def config(self, run):
        """Return VERL's config, and set the variable that goes with it."""
        plan = plan_launch(run)
        os.environ[speed_ups.VARIABLE] = plan.environment[speed_ups.VARIABLE]
        return compose_config(plan)[0]

    def plain_model(self, folder=None):
        config = load_config(folder or self.folder)
        return load_weights(auto_class(config), folder or self.folder, config=config, dtype=torch.float32)

    def plain_prompt(self, row):
        """Return the prompt's tensors from transformers alone."""
        if (number := row["extra_info"]["index"]) not in self._prompts:
            self._prompts[number] = self._plain_prompt(row)
        return dict(self._prompts[number])

    def _plain_prompt(self, row):
        images = iter(Image.open(io.BytesIO(image["bytes"])) for image in row["images"])

        def parts(text):
            pieces = filter(None, text.replace("<image>", "\0<image>\0").split("\0"))
            return [
                {"type": "image", "image": next(images)} if piece == "<image>" else {"type": "text", "text": piece}
                for piece in pieces
            ]

        turns = [turn | {"content": parts(turn["content"])} for turn in row["prompt"]]
        thinking = {"enable_thinking": False} if "enable_thinking" in self.processor.chat_template else {}
        return dict(
            self.processor.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt", **thinking
            )
        )

    def plain_log_probs(self, model, row, answer_ids):
        inputs, answer = self.plain_prompt(row), torch.tensor([answer_ids])
        after = {"input_ids": answer, "attention_mask": torch.ones_like(answer), "mm_token_type_ids": 0 * answer}
        inputs |= {name: torch.cat([inputs[name], more], 1) for name, more in after.items() if name in inputs}
        logits = model(**inputs, use_cache=False).logits[0, -len(answer_ids) - 1 : -1]
        return logits.log_softmax(-1).gather(1, answer.T)[:, 0]

    def skip_if_gap(self, check):
        if reason := self.family.gaps.get(check):
            pytest.skip(f"{self.name}, {check}: {reason}")


@pytest.fixture(scope="session", autouse=True)
def _one_rank(tmp_path_factory):
    os.environ["OCR_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="session", params=family_names())
def name(request):
    return request.param


@pytest.fixture(scope="session")
def base(name, tmp_path_factory):
    return Base(name, tmp_path_factory.mktemp("untied"), tied=False)


@pytest.fixture(scope="session")
def tied_base(name, tmp_path_factory):
    return Base(name, tmp_path_factory.mktemp("tied"), tied=True)


@pytest.fixture
def base_with_no_family(tmp_path):
    """GLM-4.6V, a relative of GLM-OCR with the same processor."""
    tiny = family_named("glm-ocr").tiny_model()
    values = tiny.config.to_dict()
    for part, model_type in ((values["text_config"], "glm4v_text"), (values["vision_config"], "glm4v_vision")):
        part["model_type"] = model_type
    config = transformers.AutoConfig.for_model(**values | {"model_type": "glm46v"})
    return Base("glm-ocr", tmp_path, tied=False, tiny=tiny._replace(config=config))


@pytest.fixture(params=["untied", pytest.param("tied", marks=pytest.mark.integration)])
def either_base(request, base, tied_base):
    return tied_base if request.param == "tied" else base


@pytest.fixture
def in_verl():
    """Yield VERL's SFT trainer. It changes transformers' classes, which are put back afterwards."""
    from transformers.integrations import flash_attention
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    from ocr_train.verl_ext.sft_trainer import SftTrainer
    from ocr_train.verl_ext.speed import feature_cache

    modules = [import_module(f"transformers.models.{one}.modeling_{one}") for one in PATCHED_BY_VERL]
    classes = [one for module in modules for one in vars(module).values() if isinstance(one, type)]

    @contextmanager
    def trainer(config):
        with pytest.MonkeyPatch.context() as undo:
            for one in classes:
                for method in vars(one).keys() & {"forward", "fast_pos_embed_interpolate"}:
                    undo.setattr(one, method, vars(one)[method])
            undo.setattr(flash_attention, "_flash_attention_forward", flash_attention._flash_attention_forward)
            undo.setattr(FSDPEngine, "_build_fsdp_module", FSDPEngine._build_fsdp_module)
            sys.modules.pop("ocr_train.verl_ext.frozen_vision", None)
            feature_cache._latest.clear()
            yield SftTrainer(config)

    return trainer

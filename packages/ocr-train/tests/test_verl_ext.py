"""Our classes beside the VERL classes that they extend. These fail when VERL changes a private method that we use."""

import asyncio

import pytest

pytest.importorskip("verl", reason="needs the cpu extra")

import datasets
import numpy as np
import torch
from omegaconf import OmegaConf
from tensordict import TensorDict
from verl import DataProto
from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.utils.tensordict_utils import chunk_tensordict, maybe_fix_3d_position_ids

from ocr_rewards.verl import compute_score
from ocr_train.verl_ext.position_ids import nest_position_ids_by_token
from ocr_train.verl_ext.reward_manager import MarkupRewardManager
from ocr_train.verl_ext.rl_dataset import RlDataset
from ocr_train.verl_ext.sft_dataset import SftDataset

IMAGE_FORMS = {
    "bytes": lambda file: {"bytes": file.read_bytes()},
    "bytes and a name": lambda file: {"bytes": file.read_bytes(), "path": "gone.png"},
    "bytes and a null": lambda file: {"bytes": file.read_bytes(), "image": None},
    "bare bytes": lambda file: file.read_bytes(),
    "relative": lambda file: {"image": file.name},
    "absolute": lambda file: {"image": str(file)},
    "url": lambda file: {"image": f"file://{file}"},
    "path and a null": lambda file: {"bytes": None, "path": file.name},
    "bare path": lambda file: file.name,
}


@pytest.fixture(autouse=True)
def _own_arrow_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture(scope="module")
def load(tiny_model):
    tools = {"tokenizer": hf_tokenizer(str(tiny_model)), "processor": hf_processor(str(tiny_model))}

    def load_dataset(dataset_type, files, max_samples=-1, **config):
        config = OmegaConf.create({"pad_mode": "no_padding", "filter_overlong_prompts": False, **config})
        return dataset_type(list(map(str, files)), config=config, max_samples=max_samples, **tools)

    return load_dataset


@pytest.fixture
def two_folders(tmp_path, write_rows, png):
    """Write files in two folders whose images have one name, and a file that stock VERL reads with the same rows."""

    def write(form):
        files, plain = [], []
        for shade in (10, 200):
            image = tmp_path / f"it's [{shade}]" / "crop.png"
            image.parent.mkdir()
            image.write_bytes(png(shade))
            files.append(write_rows(image.with_name("rows.parquet"), [[IMAGE_FORMS[form](image)]] * 3))
            plain.append(write_rows(tmp_path / f"{shade}.parquet", [[{"bytes": png(shade)}]] * 3))
        return files, plain

    return write


def stock_sft_rows(load, files, **config):
    """VERL also trains the line break after the end token, which a model never writes."""
    rows = list(load(MultiTurnSFTDataset, files, **config))
    for row in rows:
        row["loss_mask"][-1] = 0
    return rows


def rl_inputs(dataset):
    return [
        (row["index"], row["reward_model"], images[0].tobytes())
        for row in dataset
        for images, _ in [asyncio.run(dataset.process_vision_info(row["raw_prompt"], 14, dataset.config))]
    ]


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_each_image_form_gives_what_verl_gives_for_embedded_images(load, two_folders, form):
    files, plain = two_folders(form)

    torch.testing.assert_close(list(load(SftDataset, files)), stock_sft_rows(load, plain), rtol=0, atol=0)
    assert rl_inputs(load(RlDataset, files)) == rl_inputs(load(RLHFDataset, plain))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_cap_keeps_the_rows_that_verl_keeps(load, two_folders, shuffle):
    files, plain = two_folders("relative")
    cap = {"max_samples": 4, "shuffle": shuffle, "seed": 3}

    torch.testing.assert_close(list(load(SftDataset, files, **cap)), stock_sft_rows(load, plain, **cap))
    kept = rl_inputs(load(RlDataset, files, filter_overlong_prompts=True, filter_overlong_prompts_workers=None, **cap))
    assert kept == rl_inputs(load(RLHFDataset, plain, **cap))
    assert len(kept) == 4


def test_a_row_may_have_no_image_or_its_own_pixel_limit(load, tmp_path, write_rows, png):
    file = write_rows(tmp_path / "rows.parquet", [[{"bytes": png(0), "min_pixels": 784, "max_pixels": 1600}], [], None])
    limited, *texts = load(SftDataset, [file])
    assert len(limited["multi_modal_inputs"]["pixel_values"]) < 24
    assert ["multi_modal_inputs" in row for row in texts] == [False, False]


@pytest.mark.parametrize(
    "label", ["<|box_start|>1 2 30 40<|box_end|><|ref_start|>text<|ref_end|><|rotate_up|>", "<fcel>a , b<ecel><nl>"]
)
def test_a_perfect_response_scores_one_with_our_manager_and_not_with_verls(tiny_model, label):
    tokenizer = hf_tokenizer(str(tiny_model))
    answer = torch.tensor([[*tokenizer.encode(label), tokenizer.eos_token_id]])
    rollout = DataProto.from_dict(
        tensors={"responses": answer, "attention_mask": torch.ones_like(answer)},
        non_tensors={"data_source": np.array(["layout"], object), "reward_model": np.array([{"ground_truth": label}])},
    )

    async def reward(manager_type):
        return (await manager_type(None, tokenizer, compute_score).run_single(rollout))["reward_score"]

    assert asyncio.run(reward(MarkupRewardManager)) == 1
    assert asyncio.run(reward(NaiveRewardManager)) < 0.5


def split_position_ids(lengths, fix):
    """Nest a batch as VERL's transfer queue does, fix it, and split it into micro-batches of one."""
    sent = [torch.arange(4 * length).view(4, length) + 100 * row for row, length in enumerate(lengths)]
    columns = {"position_ids": sent, "input_ids": [ids[0] for ids in sent]}
    nested = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in columns.items()}
    fix(batch := TensorDict(nested, batch_size=len(lengths)))
    return sent, [part["position_ids"].values() for part in chunk_tensordict(batch, len(lengths))]


@pytest.mark.parametrize("lengths", [[9], [9, 9], [8, 8], [4, 4, 4], [3, 5], [9, 7, 9]])
def test_position_ids_survive_a_batch_of_any_lengths(lengths):
    torch.testing.assert_close(*split_position_ids(lengths, nest_position_ids_by_token))


def test_verl_still_needs_the_position_id_patch():
    with pytest.raises(RuntimeError):
        split_position_ids([9] * 4, maybe_fix_3d_position_ids)
    sent, received = split_position_ids([9] * 2, maybe_fix_3d_position_ids)
    assert not torch.equal(sent[1], received[1])

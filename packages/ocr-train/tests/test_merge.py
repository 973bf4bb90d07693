import json
import shutil
import tracemalloc

import pytest
from typer.testing import CliRunner

import ocr_ckpt
import ocr_train
from ocr_ckpt.cli import app as ckpt_app
from ocr_ckpt.publishing.card import model_card, public_record
from ocr_schema import OcrError
from ocr_train.cli import app

torch = pytest.importorskip("torch", reason="needs the cpu extra")

from safetensors.torch import load_file, save_file  # noqa: E402


def model_of(folder, **tensors):
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_the_mean_by_weight_loads_and_its_record_names_every_parent(tmp_path):
    from ocr_train.inference.local_model import LocalModel

    parents = [tmp_path / name for name in ("first", "second", "unrecorded")]
    for seed, parent in enumerate(parents):
        ocr_train.write_tiny_model(parent, seed=seed)
    facts = {"global_step": 3, "training_mode": "sft", "model_id": "org/base", "config_hash": "c"}
    records = [ocr_ckpt.register_checkpoint(one, checkpoint_name=one.name, **facts) for one in parents[:2]]
    command = ["merge", *map(str, parents), f"--output={tmp_path}/soup", "--weight=2", "--weight=1", "--weight=1"]

    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0

    a, b, c, merged = (load_file(one / "model.safetensors") for one in (*parents, tmp_path / "soup"))
    expected = {
        name: (a[name].double() / 2 + b[name].double() / 4 + c[name].double() / 4).to(a[name].dtype) for name in a
    }
    torch.testing.assert_close(merged, expected, rtol=0, atol=0)
    LocalModel(tmp_path / "soup", "cpu")
    record = ocr_ckpt.resolve(tmp_path / "soup").record
    fingerprints = [one.fingerprint for one in records]
    assert [(one.fingerprint, one.weight) for one in record.merged_from] == [
        (fingerprints[0], 0.5),
        (fingerprints[1], 0.25),
        (None, 0.25),
    ]
    assert [one.fingerprint for one in record.ancestors] == fingerprints
    assert ocr_ckpt.verify(tmp_path / "soup").ok
    shown = CliRunner().invoke(ckpt_app, ["show", str(tmp_path / "soup")]).stdout
    assert ["0.5 of " in shown, "from first:step-3" in shown, "from second:step-3" in shown] == [True] * 3
    public = public_record(record)
    assert "mean of first (0.5), second (0.25), unrecorded (0.25)." in model_card(public)
    assert str(tmp_path) not in public.model_dump_json()

    shutil.move(parents[0] / "model.safetensors", tmp_path / "gone")
    assert ocr_ckpt.resolve(parents[0]).model_folder() is None  # and not the merged model


def test_shards_and_types_may_differ_and_no_whole_tensor_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr("ocr_train.export.merge._VALUES_AT_ONCE", 1000)
    first = model_of(tmp_path / "a", big=torch.ones(2000, 1000).bfloat16(), ids=torch.arange(3), one=torch.tensor(1.0))
    second = model_of(tmp_path / "b", big=torch.full((2000, 1000), 2.0))
    (second / "model.safetensors").rename(second / "1.safetensors")
    save_file({"ids": torch.arange(3), "one": torch.tensor(2.0)}, second / "2.safetensors")
    places = {"big": "1.safetensors", "ids": "2.safetensors", "one": "2.safetensors"}
    (second / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    merge = ocr_train.merge_models

    tracemalloc.start()
    merge([first, second], tmp_path / "soup")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    merged = load_file(tmp_path / "soup/model.safetensors")
    assert (merged["big"].dtype, merged["big"].unique().tolist(), merged["one"].item()) == (torch.bfloat16, [1.5], 1.5)
    assert (merged["ids"].tolist(), peak < 4_000_000) == ([0, 1, 2], True)


@pytest.mark.parametrize(
    ("tensors", "weights", "message"),
    [
        ({"w": torch.ones(3)}, None, r"w is \[2\] in .* and \[3\] in"),
        ({"v": torch.ones(2)}, None, "v is absent in"),
        ({"w": torch.tensor([1, torch.nan])}, None, "not finite"),
        ({"w": torch.ones(2, dtype=torch.int8)}, None, "have no mean"),
        ({"w": torch.ones(2)}, [1], "for each of the 2 models"),
        ({"w": torch.ones(2)}, [1, -1], "over 0"),
    ],
)
def test_what_has_no_mean_is_refused_and_nothing_is_written(tmp_path, tensors, weights, message):
    models = [model_of(tmp_path / "a", w=torch.ones(2)), model_of(tmp_path / "b", **tensors)]
    with pytest.raises(OcrError, match=message):
        ocr_train.merge_models(models, tmp_path / "soup", weights=weights)
    assert sorted(tmp_path.iterdir()) == models


def test_a_parent_is_never_replaced_and_a_damaged_one_is_named(tmp_path):
    models = [model_of(tmp_path / name, w=torch.ones(20)) for name in "ab"]
    with pytest.raises(OcrError, match="holds one of the models"):
        ocr_train.merge_models(models, models[1], overwrite=True)
    (file := models[1] / "model.safetensors").write_bytes(file.read_bytes()[:-8])
    with pytest.raises(OcrError, match="b has no whole safetensors weights"):
        ocr_train.merge_models(models, tmp_path / "soup")

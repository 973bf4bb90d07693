import json
import pickle

import pytest

from ocr_schema import BusyError, StoreError, View, ViewManifest
from ocr_schema.disk import hold_lock
from ocr_schema.manifests import StoredFile
from ocr_schema.view import image_finder_for


@pytest.fixture
def view_root(data_root):
    manifest = ViewManifest(
        fingerprint="f",
        name="papers",
        stage="sft",
        image_mode="referenced",
        profile="default",
        split_level="document",
        config_hash="c",
        image_root="../..",
        canonical_root="../../canonical",
        sources={"S": "s"},
        codecs={},
        row_counts=(),
        rejects={},
        deselected={},
        repairs={},
        image_bytes=0,
        splits={"train": (StoredFile(path="train/part-0.parquet", rows=2, size_bytes=1, sha256="x"),)},
        reject_files=(),
    )
    (root := data_root / "views/papers/train").mkdir(parents=True)
    (data_root / "canonical").mkdir()
    (root.parent / View.MANIFEST).write_bytes(manifest.to_bytes())
    (root.parent / View.CONFIG).touch()
    return root.parent


def test_a_view_is_found_by_path_or_name_and_from_its_files(view_root):
    assert {View.open(name).root for name in (view_root, "views/papers", "papers")} == {view_root}
    assert View.containing(view_root / "train").files("train") == [view_root / "train/part-0.parquet"]
    with pytest.raises(StoreError, match="Did you mean 'papers'"):
        View.open("paper")
    with pytest.raises(StoreError, match="no 'val' rows, only train"):
        View.open("papers").files("val")


def test_images_are_found_when_a_view_moves_alone(view_root, data_root, tmp_path, monkeypatch):
    assert image_finder_for(view_root / "train/part-0.parquet").root == data_root
    (tmp_path / "far/away").mkdir(parents=True)
    assert image_finder_for(view_root.rename(tmp_path / "far/away/v") / "train/part-0.parquet").root == data_root
    monkeypatch.delenv("OCR_DATA_ROOT")
    assert image_finder_for(tmp_path / "far/bare.parquet").root == tmp_path / "far"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "new_key": 1}, "format version 2.*Upgrade"),
        ({"splits": {"train": [{"path": "../x", "rows": 1, "size_bytes": 1, "sha256": ""}]}}, "leaves its folder"),
        ({"stage": None}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(view_root, change, message):
    path = view_root / View.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(StoreError, match=message):
        View.open(view_root)


def test_readers_share_a_lock_and_keep_a_writer_out(view_root):
    view, writing = View.open(view_root), {"shared": False, "busy_message": "in use"}
    with view.in_use(), view.in_use(), pytest.raises(BusyError) as refusal, hold_lock(view_root / View.LOCK, **writing):
        pass
    assert str(pickle.loads(pickle.dumps(refusal.value))) == "in use"
    with hold_lock(view_root / View.LOCK, **writing), pytest.raises(BusyError, match="being written"), view.in_use():
        pass

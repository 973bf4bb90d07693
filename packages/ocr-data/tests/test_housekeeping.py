"""`status`, `gc`, and `sync` between folders."""

import shutil

import pytest

import ocr_data
from ocr_data import DataError
from ocr_schema import BusyError, StoreError, View

INLINE = ocr_data.Workers(1)
REFERENCED = {"mode": "source_reference"}


@pytest.fixture
def source(root):
    for name in "abc":
        root.add(name)
    root.export(shard_size=1)
    return root


def crops(folder):
    return sorted(path.relative_to(folder) for path in folder.glob("canonical/assets/files/*/*/*"))


def test_status_says_which_views_are_stale(source):
    source.build("old", **REFERENCED)
    source.add("d")
    source.export(shard_size=1)
    source.build("new", view_root=str(source.path.parent / "elsewhere"))
    status = ocr_data.read_status()
    assert [(one.name, one.pages) for one in status.sources] == [("S", 4)]
    assert {one.name: one.stale_sources for one in status.views} == {"old": ["S"], "elsewhere": []}
    assert status.views[1].referenced_bytes == sum((source.path / crop).stat().st_size for crop in crops(source.path))
    (source.path / "views/old/manifest.json").write_text("{")
    result = source.run("status")
    assert (result.returncode, "elsewhere" in result.stdout, "damaged" in result.stderr) == (1, True, True)


def test_gc_previews_then_removes_only_what_no_view_uses(source):
    source.build("text", view_root=str(source.path.parent / "elsewhere"), **REFERENCED)
    used = crops(source.path)
    source.build("layout", include={"task": "layout"}, **REFERENCED)
    (source.path / "views/layout").rename(source.path / "views/renamed")
    assert ocr_data.collect_garbage(delete=True).unused_files == 0
    shutil.rmtree(source.path / "views/renamed")
    assert (ocr_data.collect_garbage().unused_files, len(crops(source.path))) == (3, 6)
    assert ocr_data.collect_garbage(delete=True).kept_files == 3
    assert crops(source.path) == used


def test_gc_leaves_an_unfinished_build_its_crops(source):
    (source.pages / "c.png").rename(source.path / "c.png")
    with pytest.raises(DataError):
        source.build(**REFERENCED)
    assert ocr_data.collect_garbage(delete=True).kept_files == 2
    (source.path / "c.png").rename(source.pages / "c.png")
    source.build(**REFERENCED)
    assert ocr_data.validate_view("v", workers=INLINE).ok


def test_gc_removes_nothing_while_it_cannot_read_a_view(source):
    source.build(**REFERENCED).view.files("train")[0].unlink()
    with pytest.raises(StoreError, match="missing or changed"):
        ocr_data.collect_garbage(delete=True)
    assert len(crops(source.path)) == 3


def test_gc_waits_for_a_build(source):
    def collect(*_):
        with pytest.raises(BusyError):
            ocr_data.collect_garbage(delete=True)
        attempts.append(1)

    attempts = []
    source.build(flags={"workers": ocr_data.Workers(1, on_progress=collect)}, **REFERENCED)
    assert attempts


@pytest.mark.parametrize("mode", ["embedded", "source_reference"])
def test_a_copy_stands_alone_with_just_its_images(source, tmp_path, mode):
    source.build("other", include={"task": "layout"}, **REFERENCED)
    view = source.build(mode=mode).view
    ocr_data.sync_view("v", tmp_path / "copy")
    shutil.rmtree(source.path)
    assert len(crops(tmp_path / "copy")) == (0 if mode == "embedded" else 3)
    ocr_data.sync_view(tmp_path / "copy", tmp_path / "copy of the copy")
    shutil.rmtree(tmp_path / "copy")
    assert ocr_data.validate_view(tmp_path / "copy of the copy", workers=INLINE).ok
    assert View.open(tmp_path / "copy of the copy").manifest.fingerprint == view.manifest.fingerprint


def test_sync_repairs_a_copy_and_follows_its_view(source, tmp_path):
    copy = tmp_path / "copy"
    source.build(**REFERENCED)
    assert ocr_data.sync_view("v", copy).copied_files == 6
    damaged = copy / crops(copy)[0]
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"x")
    assert ocr_data.sync_view("v", copy).copied_files == 1
    source.build(exclude={"where": {"source_document_id": "a"}}, **REFERENCED)
    result = ocr_data.sync_view("v", copy)
    assert (result.copied_files, result.removed_files, len(crops(copy))) == (0, 2, 2)
    assert ocr_data.validate_view(copy, workers=INLINE).ok


@pytest.mark.parametrize("damage", ["shard", "crop"])
def test_a_damaged_view_gives_no_copy(source, tmp_path, damage):
    view = source.build(**REFERENCED).view
    if damage == "shard":
        view.files("train")[1].write_bytes(b"PAR1")
    else:
        (source.path / crops(source.path)[0]).unlink()
    with pytest.raises(StoreError, match=r"hash recorded|is missing"):
        ocr_data.sync_view("v", tmp_path / "copy")
    assert not (tmp_path / "copy/manifest.json").exists()


def test_sync_never_writes_over_another_view(source):
    source.build()
    source.build("other")
    for destination in ("v", "other"):
        with pytest.raises(DataError, match="Give another place"):
            ocr_data.sync_view("v", source.path / "views" / destination)


def test_gc_does_not_take_an_unmounted_disk_for_a_deleted_view(source, tmp_path):
    source.build(view_root=str(tmp_path / "disk/v"), **REFERENCED)
    (tmp_path / "disk/v").rename(tmp_path / "aside")
    with pytest.raises(StoreError, match="--forget-missing"):
        ocr_data.collect_garbage(delete=True)
    assert ocr_data.collect_garbage(delete=True, forget_missing=True).unused_files == 3
    (tmp_path / "aside").rename(tmp_path / "disk/v")
    assert source.build(view_root=str(tmp_path / "disk/v"), **REFERENCED).reused_units == 0
    assert len(crops(source.path)) == 3


def test_sync_never_writes_into_a_data_root(source):
    source.build(**REFERENCED)
    with pytest.raises(DataError, match="a data root"):
        ocr_data.sync_view("v", source.path)


def test_a_view_is_stale_once_its_file_is_edited_or_takes_in_a_new_source(source):
    def is_stale():
        return ocr_data.read_status().views[0].stale_config

    source.build()
    source.view_file(description="a note changes no row")
    assert not is_stale()
    source.view_file(stage="rlvr")
    assert is_stale()
    source.view_file()
    source.export(dataset_name="T")
    assert is_stale()


def test_a_file_damaged_at_the_same_size_is_named(source):
    def damage(path):
        content = path.read_bytes()
        path.write_bytes(content[:4] + b"\xff" * (len(content) // 3) + content[4 + len(content) // 3 :])

    damage(source.build(**REFERENCED).view.files("train")[0])
    with pytest.raises(StoreError, match="is damaged"):
        ocr_data.smoke_test_rewards("v")
    damage(next(source.path.glob("canonical/records/text/*/*")))
    assert "unreadable_file" in ocr_data.validate_canonical(workers=INLINE).problems
    with pytest.raises(StoreError, match="--overwrite-partitions"):
        source.build("other")
    source.export(overwrite=True)
    assert ocr_data.validate_canonical(workers=INLINE).ok


@pytest.mark.parametrize("command", ["preview", "audit", "export-view"])
def test_a_shard_with_damaged_rows_is_named_by_each_reader(source, tmp_path, command):
    shard = source.build().view.files("train")[0]
    content = shard.read_bytes()
    shard.write_bytes(content[:4] + b"\xff" * 100 + content[104:])
    readers = {
        "preview": lambda: ocr_data.write_preview("v", output=tmp_path / "v.html"),
        "audit": lambda: ocr_data.audit("v", review=tmp_path / "v.html", workers=INLINE),
        "export-view": lambda: ocr_data.write_messages("v", tmp_path / "messages"),
    }
    with pytest.raises(StoreError, match=f"{shard.name} is damaged"):
        readers[command]()


@pytest.mark.parametrize("mode", ["embedded", "source_reference"])
def test_sync_names_a_missing_shard(source, tmp_path, mode):
    shard = source.build(mode=mode).view.files("train")[0]
    shard.unlink()
    with pytest.raises(StoreError, match=f"{shard.name} is missing. Build the view again"):
        ocr_data.sync_view("v", tmp_path / "copy")

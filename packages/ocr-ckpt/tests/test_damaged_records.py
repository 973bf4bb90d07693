import pytest

import ocr_ckpt
from ocr_schema import StoreError


def cut_off(path):
    path.write_bytes(path.read_bytes()[:200])


def empty(path):
    path.write_bytes(b"")


def from_a_newer_release(path):
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))


DAMAGES = [cut_off, empty, from_a_newer_release]


@pytest.mark.parametrize("damage", DAMAGES)
def test_another_runs_damaged_record_is_passed_over_with_a_warning(workshop, damage, caplog):
    export = workshop.chain()
    damage(path := workshop.root / "sft/records/global_step_3.json")

    assert ocr_ckpt.resolve_model("grpo:best") == export
    assert str(path) in caplog.text
    assert len(ocr_ckpt.ancestry(ocr_ckpt.resolve(export))) == 3
    assert len(ocr_ckpt.list_checkpoints()) == 6
    assert [(one.kind, one.path) for one in ocr_ckpt.verify(workshop.root).problems] == [("unreadable", path)]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("reference", ["run:best", "run:latest", "root/moved:best"])
def test_a_runs_own_damaged_record_is_never_passed_over(workshop, damage, reference):
    run = workshop.train("run", {1: 0.5, 2: 0.1}).rename(workshop.root / "moved")
    damage(run / "records/global_step_2.json")
    with pytest.raises(StoreError, match=r"global_step_2\.json"):
        ocr_ckpt.resolve(reference)
    assert ocr_ckpt.resolve(run / "global_step_1").record.global_step == 1


@pytest.mark.parametrize("damage", [cut_off, from_a_newer_release])
def test_an_older_export_does_not_stand_in_for_a_damaged_one_of_its_name(workshop, damage):
    run = workshop.train("run", {1: 0.5, 2: 0.1})
    workshop.export(run / "global_step_1", workshop.root / "old")
    damage(workshop.export(run / "global_step_2", workshop.root / "new") / "ocr-checkpoint.json")
    with pytest.raises(StoreError, match=r"new/ocr-checkpoint\.json"):
        ocr_ckpt.resolve("run-export:latest")


def test_prune_deletes_nothing_while_a_record_that_may_name_an_ancestor_is_damaged(workshop):
    run = workshop.train("run", {1: 0.9, 2: 0.1})
    empty(workshop.export(run / "global_step_1", workshop.root / "model") / "ocr-checkpoint.json")
    with pytest.raises(StoreError, match=r"none was deleted.*model/ocr-checkpoint\.json"):
        ocr_ckpt.prune("run", delete=True)
    assert ocr_ckpt.verify(run / "global_step_1").ok


def test_sync_records_the_other_runs_and_then_fails(workshop):
    empty(workshop.train("a", {1: 0.5}) / "records/global_step_1.json")
    workshop.train("b", {})
    workshop.save("b", 1)
    with pytest.raises(StoreError, match=r"a/records/global_step_1\.json"):
        ocr_ckpt.sync_records(workshop.root)
    assert ocr_ckpt.resolve("b:latest").record.global_step == 1

import json
import struct
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from ocr_ckpt import CheckpointRecord, register_checkpoint, verify
from ocr_ckpt.record import record_path_for
from ocr_schema import ConfigError, OcrError, StoreError

MARKER = b"these-bytes-stand-for-the-weights"
DETAILS = {"training_mode": "sft", "model_id": "opendatalab/MinerU2.5", "config_hash": "abc", "wandb_project": "ocr"}


def logged_artifacts(wandb_folder):
    """Read the artifacts out of W&B's offline run files, which are LevelDB logs of protobuf records."""
    wandb.teardown()
    for run_file in sorted(wandb_folder.glob("*/wandb/offline-run-*/run-*.wandb")):
        data, at, pending = run_file.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if 0 < (padding := -at % 32768) < 7:  # a chunk's header never straddles a block
                at += padding
                continue
            _checksum, size, kind = struct.unpack_from("<IHB", data, at)
            pending += data[at + 7 : at + 7 + size]
            at += 7 + size
            if kind in (1, 4):  # a whole record, or its last chunk
                record, pending = Record.FromString(pending), b""
                if record.HasField("artifact"):
                    yield record.artifact


def copies_of_the_weights(wandb_folder):
    return [path for path in wandb_folder.rglob("*") if path.is_file() and MARKER in path.read_bytes()]


def referenced_files(artifact):
    return {entry.path: Path(url2pathname(urlparse(entry.ref).path)) for entry in artifact.manifest.contents}


def ocr_ckpt(*arguments):
    command = [sys.executable, "-c", "from ocr_ckpt.cli import main; main()", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_artifact_has_references_and_no_payload(save_step, wandb_folder):
    step = save_step(10, grpo=True, weights=MARKER)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in DETAILS.items()]

    result = ocr_ckpt("register-checkpoint", "--checkpoint-dir", step, "--global-step", 10, *flags, "--json")

    assert result.returncode == 0, result.stderr
    (artifact,) = logged_artifacts(wandb_folder)
    files = {path.relative_to(step).as_posix(): path for path in step.rglob("*") if path.is_file()}
    assert len(files) == 9
    assert referenced_files(artifact) == files
    assert all(entry.ref.startswith("file:///") and not entry.local_path for entry in artifact.manifest.contents)
    assert copies_of_the_weights(wandb_folder) == []
    assert (artifact.name, artifact.type) == ("opendatalab-MinerU2.5-sft", "model-checkpoint")
    assert set(artifact.aliases) == {"latest", "step-10", f"id-{json.loads(result.stdout)['fingerprint']}"}
    expected = {
        "global_step": 10,
        "config_hash": "abc",
        "checkpoint_uri": step.as_uri(),
        "optimizer_state_included": True,
    }
    assert json.loads(artifact.metadata).items() >= expected.items()
    assert json.loads(result.stdout)["wandb"]["digest"] == artifact.digest


def test_an_upload_would_fail_those_checks(save_step, wandb_folder):
    with wandb.init(project="ocr") as run:
        upload = wandb.Artifact("upload", type="model-checkpoint")
        upload.add_dir(str(save_step(10, weights=MARKER)))
        run.log_artifact(upload)

    (artifact,) = logged_artifacts(wandb_folder)
    assert all(entry.local_path and not entry.ref for entry in artifact.manifest.contents)
    assert copies_of_the_weights(wandb_folder)


def test_odd_names_and_linked_folders_are_referenced_truly(save_step, wandb_folder, tmp_path):
    step = save_step(1, run="run #2 100%")
    (step / "p%20q#.bin").write_bytes(b"odd")
    (step / "huggingface").rename(tmp_path / "elsewhere")
    (step / "huggingface").symlink_to(tmp_path / "elsewhere")

    register_checkpoint(step, global_step=1, **DETAILS)

    (artifact,) = logged_artifacts(wandb_folder)
    assert referenced_files(artifact)["p%20q#.bin"].read_bytes() == b"odd"
    assert referenced_files(artifact)["huggingface/config.json"] == tmp_path / "elsewhere" / "config.json"


def test_the_digest_follows_the_weights(save_step):
    def digest(weights):
        return register_checkpoint(save_step(1, weights=weights), global_step=1, **DETAILS).wandb.digest

    assert digest(b"one") == digest(b"one") != digest(b"two")


def test_the_record_moves_with_its_run(save_step, tmp_path):
    record = register_checkpoint(save_step(4).parent, global_step=4, **DETAILS | {"wandb_project": None})

    path = (tmp_path / "run").rename(tmp_path / "moved") / "records" / "global_step_4.json"

    assert CheckpointRecord.read(path) == record
    assert verify(tmp_path / "moved").intact == (tmp_path / "moved/global_step_4",)


def test_the_record_is_kept_when_wandb_refuses(save_step):
    step = save_step(4)
    with pytest.raises(OcrError, match="W&B did not take it"):
        register_checkpoint(step, global_step=4, **DETAILS | {"wandb_project": "no/slashes"})
    assert CheckpointRecord.read(record_path_for(step)).wandb is None


def test_a_failed_second_registration_keeps_the_first_ones_link(save_step):
    step = save_step(4)
    first = register_checkpoint(step, global_step=4, **DETAILS)
    with pytest.raises(OcrError):
        register_checkpoint(step, global_step=4, **DETAILS | {"wandb_project": "no/slashes"})
    assert CheckpointRecord.read(record_path_for(step)).wandb == first.wandb


def test_a_record_of_a_later_release_is_refused(tmp_path):
    (tmp_path / "record.json").write_text('{"format_version": 2}')
    with pytest.raises(StoreError, match="Upgrade the toolkit"):
        CheckpointRecord.read(tmp_path / "record.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"checkpoint_name": "a/b"}, "cannot name"),
        ({"config_hash": ""}, "is empty"),
        ({"training_mode": "gpro"}, "'grpo'"),
    ],
)
def test_bad_details_are_refused_before_anything_is_written(save_step, change, message):
    step = save_step(1)
    with pytest.raises(ConfigError, match=message):
        register_checkpoint(step, global_step=1, **DETAILS | change)
    assert not record_path_for(step).exists()


def test_an_error_is_one_plain_message(tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in DETAILS.items()]
    result = ocr_ckpt("register-checkpoint", "--checkpoint-dir", tmp_path / "[red]x", "--global-step", 1, *flags)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "[red]x is not a folder" in result.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, ocr_ckpt.cli; print({'wandb', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

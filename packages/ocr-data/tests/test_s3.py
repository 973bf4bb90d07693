"""`sync` against a real S3 server on loopback."""

import json
import random
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from hashlib import sha256
from io import BytesIO

import pytest

import ocr_data
from ocr_schema import StoreError

pytestmark = pytest.mark.integration

KEYS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    boto3 = pytest.importorskip("boto3")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH")
    folder = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = f"weed server -dir={folder} -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64"
    command += " -volume.max=20 -s3 -s3.config=identities.json -s3.port.iceberg=0"
    arguments = [*command.split(), *(f"-{flag}={port}" for flag, port in ports.items())]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        settings = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "AWS_DEFAULT_REGION": "us-east-1"}
        for name, value in (KEYS | settings | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            patch.setenv(name, value)
        server = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                        break
                time.sleep(0.5)
            client = boto3.Session().client("s3")
            client.create_bucket(Bucket="views")
            yield client
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def view(root):
    for name in "abcd":
        root.add(name)
    root.export(shard_size=2)
    return root.build(mode="source_reference").view


def keys_under(bucket, prefix):
    return [entry["Key"] for entry in bucket.list_objects_v2(Bucket="views", Prefix=prefix)["Contents"]]


def test_a_view_goes_up_and_comes_down_whole(root, view, bucket, tmp_path):
    assert json.loads(root.run("sync", "v", "s3://views/a b/v", "--json").stdout)["copied_files"] == 6
    bucket.delete_object(Bucket="views", Key=keys_under(bucket, "a b/v/canonical")[0])
    assert ocr_data.sync_view("v", "s3://views/a b/v/").copied_files == 1
    root.build(mode="source_reference", exclude={"where": {"source_document_id": "a"}})
    assert ocr_data.sync_view("v", "s3://views/a b/v").removed_files == 2
    shutil.rmtree(root.path)
    ocr_data.sync_view("s3://views/a b/v", tmp_path / "node")
    findings = ocr_data.validate_view(tmp_path / "node", workers=ocr_data.Workers(1))
    assert (findings.ok, findings.rows) == (True, 3)


def test_an_object_that_does_not_match_its_hash_is_refused(view, bucket, tmp_path):
    ocr_data.sync_view("v", "s3://views/damaged")
    key = keys_under(bucket, "damaged/canonical")[0]
    metadata = bucket.head_object(Bucket="views", Key=key)["Metadata"]
    bucket.put_object(Bucket="views", Key=key, Body=b"other bytes", Metadata=metadata)
    with pytest.raises(StoreError, match="hash recorded"):
        ocr_data.sync_view("s3://views/damaged", tmp_path / "node")
    assert not (tmp_path / "node/manifest.json").exists()


def test_a_missing_shard_is_named(view, bucket, tmp_path):
    ocr_data.sync_view("v", "s3://views/lacking")
    bucket.delete_object(Bucket="views", Key=keys_under(bucket, "lacking/train")[0])
    with pytest.raises(StoreError, match=r"\.parquet is missing"):
        ocr_data.sync_view("s3://views/lacking", tmp_path / "node")


def test_a_wrong_key_bucket_or_prefix_is_explained(root, view, bucket, monkeypatch):
    assert "There is no view at" in root.run("sync", "s3://views/nothing", root.path / "copy").stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = root.run("sync", "v", "s3://views/v")
    assert (result.returncode, "your keys" in result.stderr) == (1, True)


def test_a_mistyped_endpoint_is_explained(view, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1")
    with pytest.raises(StoreError, match="AWS_ENDPOINT_URL"):
        ocr_data.sync_view("v", "s3://views/v")


def test_a_file_too_large_for_one_request_goes_in_parts(bucket, monkeypatch):
    from ocr_data.transfer import s3

    monkeypatch.setattr(s3, "_MAX_PUT_BYTES", 2**20)
    place, content = s3.Bucket("s3://views/large", connections=4), random.Random(0).randbytes(20 * 2**20)
    place.write("part", BytesIO(content), digest := sha256(content).hexdigest())

    assert bucket.head_object(Bucket="views", Key="large/part")["ETag"].endswith('-3"')
    with place.open("part") as stored:
        assert (sha256(stored.read()).hexdigest(), place.sha256("part")) == (digest, digest)


def test_parts_are_listed_past_the_first_page(bucket):
    from ocr_data.transfer.s3 import Bucket

    names = [f"train/part-{number:05}.parquet" for number in range(1001)]
    for name in names:
        bucket.put_object(Bucket="views", Key=f"many/{name}", Body=b"rows")
    assert Bucket("s3://views/many", connections=1).parts() == names

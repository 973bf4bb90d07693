"""The mirror with the real W&B SDK: offline, and online against a stand-in for the service on loopback."""

import gzip
import json
import re
import shutil
import socket
import subprocess
import sys

import pytest

import ocr_ckpt
from ocr_ckpt import sync
from ocr_schema import OcrError

TARGET = {"wandb_project": "ocr", "wandb_entity": "team", "wandb_run_id": "trainer"}


class Service:
    """As much of W&B's GraphQL API as logging and using an artifact takes."""

    def __init__(self):
        self.artifacts, self.uses, self.runs, self.url = {}, [], set(), None

    def answer(self, _method, path, headers, body):
        if path != "/graphql":
            return 200, {}
        request = json.loads(gzip.decompress(body) if headers["Content-Encoding"] == "gzip" else body)
        operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
        variables = request.get("variables") or {}
        return 200, {"data": self.data(operation, variables | (variables.get("input") or {}))}

    def data(self, operation, given):
        project = {"id": "p", "internalId": "p", "name": "ocr", "entity": {"id": "t", "name": "team"}}
        if operation == "UpsertBucket":
            self.runs |= {given["name"]} if given.get("name") else set()
            return {"upsertBucket": {"bucket": {"id": "r", "name": given.get("name") or "r", "project": project}}}
        if operation == "CreateArtifact":
            aliases = [alias["alias"] for alias in given.get("aliases") or ()]
            name = given.get("artifactCollectionName") or given["artifactCollectionNames"][0]
            self.artifacts[key := f"{name}@{given['digest']}"] = given | {"name": name, "aliases": aliases}
            # An artifact that is already committed needs no upload of its manifest.
            return {"createArtifact": {"artifact": {"id": key, "state": "COMMITTED", "artifactSequence": {}}}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": "r", "uploadHeaders": [], "files": files}}
        if operation == "ArtifactType":
            return {"project": None}
        if operation == "UseArtifact":
            self.uses.append(given["artifactID"])
            return {"useArtifact": {"artifact": {"id": given["artifactID"]}}}
        if operation == "ArtifactByID":
            return {"artifact": self.fragment(given["id"], project)}
        if operation == "ArtifactMembershipByName":
            name, alias = given["name"].split(":")
            keys = [key for key, one in self.artifacts.items() if one["name"] == name and alias in one["aliases"]]
            collection = {"__typename": "ArtifactSequence", "name": name, "project": project}
            membership = keys and {
                "__typename": "ArtifactCollectionMembership",
                "id": "m",
                "versionIndex": 0,
                "aliases": [],
                "createdAt": "",
                "artifactCollection": collection,
                "artifact": self.fragment(keys[0], project),
            }
            return {"project": {"artifactCollectionMembership": membership or None}}
        return {"viewer": {"id": "u", "entity": "team", "username": "user", "flags": "{}"}, "model": {"bucket": None}}

    def fragment(self, key, project):
        logged = self.artifacts[key]
        return dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt")) | {
            "__typename": "Artifact",
            "id": key,
            "artifactSequence": {"__typename": "ArtifactSequence", "name": logged["name"], "project": project},
            "artifactType": {"name": logged["artifactTypeName"]},
            "digest": logged["digest"],
            "state": "COMMITTED",
            "createdAt": "",
            "ttlIsInherited": False,
            "tags": [],
            "aliases": [],
            **dict.fromkeys(("versionIndex", "ttlDurationSeconds", "size", "fileCount"), 0),
        }


@pytest.fixture
def unreachable(monkeypatch):
    """Point the SDK at a port of this machine on which nothing listens yet."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"WANDB_MODE": "online", "WANDB_BASE_URL": f"http://127.0.0.1:{port}", "WANDB_API_KEY": "0" * 40}
    for name, value in (settings | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    return port


def test_a_run_is_mirrored_offline_beside_the_trainers_own_run(workshop, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "trainer")
    workshop.train("run", {1: 0.2, 2: 0.5}, **TARGET)

    first, second = (found.record.wandb for found in ocr_ckpt.list_checkpoints())
    assert ("best" in first.aliases, "best" in second.aliases, first.digest == second.digest) == (True, False, False)
    assert first.run_id == second.run_id == "trainer-checkpoints"
    assert ocr_ckpt.sync_records(workshop.root).mirrored == ()


@pytest.mark.integration
def test_runs_go_on_while_wandb_is_down_and_the_mirror_catches_up_with_edges(
    workshop, serve, unreachable, monkeypatch, caplog
):
    with monkeypatch.context() as impatient:
        impatient.setattr(sync, "_MIRROR_SECONDS", 1.5)
        workshop.chain(**TARGET)
        with pytest.raises(OcrError, match=r"did not answer.*safe on disk"):
            ocr_ckpt.sync_records(workshop.root / "grpo")
    assert "W&B is behind" in caplog.text
    assert [found.record.wandb for found in ocr_ckpt.list_checkpoints()] == [None] * 7
    shutil.rmtree(workshop.root / "sft/global_step_3")
    service = Service()
    service.url = serve(service.answer, unreachable)

    assert len(ocr_ckpt.sync_records(workshop.root).mirrored) == 7

    keys = {
        found.record.reference: f"{found.record.name}@{found.record.wandb.digest}"
        for found in ocr_ckpt.list_checkpoints()
    }
    assert json.loads(service.artifacts[keys["sft:step-3"]]["metadata"])["state"] == "gone"
    assert {"step-2", "best"} <= set(service.artifacts[keys["sft:step-2"]]["aliases"])
    parents = [key for key in service.uses if "-view@" not in key]
    assert parents == [keys["sft:step-1"], keys["sft-export:step-1"], keys["grpo:step-5"]]
    assert {key.partition("@")[0] for key in service.uses if key not in parents} == {"sft-rows-view", "grpo-rows-view"}
    assert "trainer" not in service.runs
    assert ocr_ckpt.sync_records(workshop.root).mirrored == ()


@pytest.mark.integration
def test_wandb_sync_delivers_every_offline_step_though_they_share_a_run(workshop, serve, unreachable, monkeypatch):
    with monkeypatch.context() as offline:
        offline.setenv("WANDB_MODE", "offline")
        workshop.train("run", {1: 0.2, 2: 0.5}, **TARGET)
    mirrors = [found.record.wandb for found in ocr_ckpt.list_checkpoints()]
    service = Service()
    service.url = serve(service.answer, unreachable)

    for mirror in mirrors:
        subprocess.run([sys.executable, "-m", "wandb", "sync", mirror.offline_folder], check=True, timeout=60)

    delivered = {one["digest"]: set(one["aliases"]) for one in service.artifacts.values() if one["name"] == "run"}
    assert delivered == {mirror.digest: set(mirror.aliases) for mirror in mirrors}

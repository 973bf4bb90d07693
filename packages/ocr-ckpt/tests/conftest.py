import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from ocr_ckpt.cli import app
from ocr_ckpt.layout import find_checkpoint
from ocr_ckpt.record import Provenance, ViewOrigin
from ocr_ckpt.register import record_export
from ocr_ckpt.watch import record_checkpoints


@pytest.fixture(autouse=True)
def wandb_folder(tmp_path, monkeypatch):
    """Keep W&B offline, with all that it writes in one folder."""
    folder = tmp_path / "wandb-home"
    for variable in ("WANDB_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        (folder / variable).mkdir(parents=True)
        monkeypatch.setenv(variable, str(folder / variable))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield folder
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


@pytest.fixture
def save_step(tmp_path):
    """Lay a step out as VERL's FSDP engine does, and return its folder."""

    def save(step, *, run="run", grpo=False, ranks=2, weights=b"weights"):
        folder = tmp_path / run / f"global_step_{step}"
        shards = folder / "actor" if grpo else folder
        (shards / "huggingface").mkdir(parents=True, exist_ok=True)
        for kind in ("model", "optim", "extra_state"):
            for rank in range(ranks):
                (shards / f"{kind}_world_size_{ranks}_rank_{rank}.pt").write_bytes(weights)
        (shards / "fsdp_config.json").write_text(f'{{"world_size": {ranks}}}')
        (shards / "huggingface" / "config.json").write_text("{}")
        (folder / ("data.pt" if grpo else "data_0.pt")).write_bytes(b"position")
        (folder.parent / "latest_checkpointed_iteration.txt").write_text(str(step))
        return folder

    return save


@pytest.fixture(autouse=True)
def checkpoint_root(tmp_path, monkeypatch):
    monkeypatch.setenv("OCR_CKPT_ROOT", str(tmp_path / "root"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "root"


class Workshop:
    """Runs and exports under the checkpoint root, made as `ocr-train` makes them."""

    def __init__(self, root, save_step):
        self.root, self._save_step = root, save_step

    def launch(self, name, *, model="org/base", mode="sft", role="train", view=None, **options):
        fingerprint = view or f"view-of-{name}"
        view = ViewOrigin(name=f"{name}-rows", fingerprint=fingerprint, sources={f"{name}-pages": "f00d"}, role=role)
        view = view.model_copy(update={"teachers": options.pop("teachers", {})})
        provenance = Provenance(
            name=name, training_mode=mode, model_id=str(model), config_hash="c0ffee", git_commit="abc", views=(view,)
        )
        folder = self.root / name
        self.log = folder / "launches" / f"{len(list(folder.glob('launches/*'))) + 1:03}" / "metrics.jsonl"
        self.log.parent.mkdir(parents=True)
        return record_checkpoints(folder, provenance, metrics_log=self.log, **options)

    def save(self, name, step, metrics=None, **options):
        if metrics is not None:
            self.write_metrics(step, metrics)
        options.setdefault("weights", f"{name} at {step}".encode())
        return self._save_step(step, run=self.root / name, **options)

    def write_metrics(self, step, metrics):
        with self.log.open("a") as log:
            print(json.dumps({"step": step, "data": metrics}), file=log)

    def train(self, name, losses, **options):
        with self.launch(name, **options):
            for step, loss in losses.items():
                self.save(name, step, {"val/loss": loss}, grpo=options.get("mode") == "grpo")
        return self.root / name

    def export(self, step_folder, folder, weights=None):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text("{}")
        (folder / "model.safetensors").write_bytes(weights or f"merged {step_folder}".encode())
        record_export(folder, find_checkpoint(step_folder))
        return folder

    def chain(self, **options):
        """SFT, GRPO from an export of its first step, and an export of that."""
        sft = self.train("sft", {1: 0.9, 2: 0.2, 3: 0.5, 4: 0.4}, **options)
        start = self.export(sft / "global_step_1", self.root / "models/sft")
        grpo = self.train("grpo", {5: 0.1}, model=start, mode="grpo", **options)
        return self.export(grpo / "global_step_5", self.root / "models/grpo")


@pytest.fixture
def workshop(checkpoint_root, save_step):
    return Workshop(checkpoint_root, save_step)


@pytest.fixture
def cli():
    def run(*arguments):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in arguments else result

    return run


@pytest.fixture
def serve():
    """Serve a function of the method, the path, the headers and the body, which returns a status and JSON."""
    servers = []

    def start(answer, port=0):
        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                status, reply = answer(self.command, self.path, self.headers, body)
                content = json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = handle_any  # noqa: N815

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", port), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()

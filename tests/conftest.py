import json
import os
import subprocess
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ocr_schema import View


class Job:
    """A data root, and commands run in it with no settings from the caller's shell."""

    def __init__(self, root):
        self.root = root
        inherited = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "PYTHON", "LD_"))}
        self.environment = inherited | {"HOME": str(root), "OCR_DATA_ROOT": str(root), "HF_HUB_OFFLINE": "1"}
        self.environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}

    def attempt(self, command, *arguments, **variables):
        program, *words = command.split()
        return subprocess.run(
            [Path(sysconfig.get_path("scripts"), program), *words, *map(str, arguments)],
            cwd=self.root,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            check=False,
        )

    def run(self, command, *arguments, **variables):
        result = self.attempt(command, *arguments, "--json", **variables)
        assert result.returncode == 0, result.stdout + result.stderr[-6000:]
        return json.loads(result.stdout)

    def view(self, name):
        return View.open(self.root / "views" / name)

    def rows(self, name, split="train"):
        return [row for file in self.view(name).files(split) for row in pq.read_table(file).to_pylist()]


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 256


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        listed = {"data": [{"id": "reader", "root": self.server.weights()}]}
        self.reply(200 if self.path == "/v1/models" else 404, listed)

    def do_POST(self):
        self.reply(*self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    def reply(self, status, content):
        if status:  # else the connection is dropped
            self.send_response(status)
            self.end_headers()
            for piece in content if isinstance(content, Iterator) else [json.dumps(content)]:
                self.wfile.write(piece.encode())

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # a client that gives up hangs up in mid-request
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Start a server on loopback, and return its address. `answer` gives the status and the reply to a request."""
    monkeypatch.setattr("ocr_train.inference.server._FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def start(answer, weights=lambda: "/models/first"):
        server = running.enter_context(ScriptedServer(("127.0.0.1", 0), Handler))
        server.answer, server.weights = answer, weights
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        running.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with ExitStack() as running:
        yield start


@pytest.fixture(scope="session")
def job_in():
    return Job


@pytest.fixture(scope="session")
def samples():
    if not (folder := os.environ.get("OCR_SAMPLES_DIR")):
        pytest.skip("set OCR_SAMPLES_DIR to the folder of public samples")
    return Path(folder).resolve()

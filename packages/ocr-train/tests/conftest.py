import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from PIL import Image

from ocr_train import DpoRun, GrpoRun, write_tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"
# On a busy machine, torch's threads wait for each other far longer than a tiny model computes.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch, tmp_path_factory):
    marks = [*DpoRun.variables().values(), *GrpoRun.variables().values()]
    others = ["OCR_DATA_ROOT", "OCR_CKPT_ROOT", "SLACK_WEBHOOK_URL", "TRAINING_MODE", "WANDB_RUN_ID"]
    for variable in [*others, *(name for env in marks for name in (env.name, env.alias) if name)]:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("OCR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    pytest.importorskip("verl", reason="needs the cpu extra")
    folder = tmp_path_factory.mktemp("tiny") / "model"
    write_tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def text_model(tiny_model):
    write_tiny_model(folder := tiny_model.with_name("text"), text_only=True)
    return folder


@pytest.fixture(scope="session")
def tiled_model(tiny_model):
    write_tiny_model(folder := tiny_model.with_name("tiled"), family="idefics3")
    return folder


@pytest.fixture
def slack(monkeypatch):
    """Stand in for a webhook on loopback, and yield the texts that it is sent."""
    texts = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200 if self.path == "/secret" else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("SLACK_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/secret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield texts
        server.shutdown()


@pytest.fixture(scope="session")
def png():
    def encode(shade, size=(84, 56)):
        Image.new("RGB", size, (shade,) * 3).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    return encode


@pytest.fixture(scope="session")
def write_rows():
    """Write a Parquet file that serves SFT and GRPO, with a row for each list of images."""

    def write(path, images_by_row, *, without=(), label="<fcel>{}<nl>", prompt_text="Read:"):
        rows = []
        for index, images in enumerate(images_by_row):
            prompt = [{"role": "user", "content": "<image>" * len(images or ()) + prompt_text}]
            row = {
                "prompt": prompt,
                "messages": [*prompt, {"role": "assistant", "content": label.format(index)}],
                "images": images,
                "data_source": "table",
                "reward_model": {"ground_truth": label.format(index)},
                "extra_info": {"index": index},
            }
            rows.append({key: value for key, value in row.items() if key not in without})
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), path)
        return path

    return write

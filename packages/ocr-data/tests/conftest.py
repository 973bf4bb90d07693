import json
import os
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import settings
from PIL import Image

import ocr_data
from ocr_schema import DataRoots, Source, View, load_source_config, load_view_config

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

INLINE = ocr_data.Workers(num_workers=1)


class DataRoot:
    """A data root with one MinerU source, `S`, to fill and run commands on. JSON is YAML, so configs are JSON."""

    def __init__(self, path):
        self.path = path
        self.annotations = path / "sources/S/annotations"
        self.pages = path / "sources/S/pages"
        self.annotations.mkdir(parents=True)
        self.pages.mkdir()

    @staticmethod
    def block(content="words", bbox=(0.1, 0.1, 0.9, 0.5), type="text", **more):
        return {"type": type, "bbox": list(bbox), "angle": 0, "content": content, **more}

    @staticmethod
    def noise(size=(100, 100), seed=0):
        return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))

    def write(self, name, value, ending="model.json", subdir="vlm"):
        path = self.annotations / name / subdir / f"{name}_{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(value if isinstance(value, str) else json.dumps(value))
        return path

    def add(self, name, blocks=None, image=None):
        """Add a one-page sample with an image of its own."""
        (image or self.noise(seed=list(name.encode()))).save(self.pages / f"{name}.png")
        return self.write(name, [[self.block(name)] if blocks is None else blocks])

    def add_pdf(self, name, num_pages, subdir="vlm", size=(144, 144)):
        first, *rest = (self.noise(size, seed) for seed in range(num_pages))
        path = self.annotations / name / subdir / f"{name}_origin.pdf"
        path.parent.mkdir(parents=True, exist_ok=True)
        first.save(path, save_all=True, append_images=rest, resolution=72)
        return path

    def source_file(self, **keys):
        path = self.path / "source.yaml"
        defaults = {"dataset_name": "S", "adapter": "mineru", "mineru_root": "sources/S/annotations"}
        path.write_text(json.dumps(defaults | {"source_image_root": "sources/S/pages"} | keys))
        return path

    def view_file(self, name="v", mode="embedded", **keys):
        defaults = {
            "view_root": f"views/{name}",
            "model_family": "mineru2.5",
            "include": [{"tasks": ["text", "table", "formula"]}],
            "split_policy": {"train_ratio": 1, "val_ratio": 0},
            "image_policy": {"materialization": {"mode": mode}} | keys.pop("image_policy", {}),
        }
        (path := self.path / f"{name}.yaml").write_text(json.dumps(defaults | keys))
        return path

    def export(self, overwrite=False, workers=INLINE, **keys):
        config = load_source_config(self.source_file(**keys))
        return ocr_data.export_source(config, overwrite=overwrite, workers=workers)

    def build(self, name="v", flags=None, **keys):
        config = load_view_config(self.view_file(name, **keys))
        return ocr_data.build_view(config, **{"workers": INLINE} | (flags or {}))

    def report(self, **keys):
        return self.export(**keys).source.manifest.report

    def table(self, table, source="S"):
        return pl.read_parquet(Source.open(self.path / "canonical", source).files(table))

    def labels(self, task="text"):
        return (
            self.table(task).select(pl.coalesce(pl.col("target").struct.field("text", "html", "latex")))[:, 0].to_list()
        )

    def rows(self, name="v", split="train"):
        return pl.read_parquet(self.path / "views" / name / split)

    def images(self, name="v"):
        finder = View.open(self.path / "views" / name).images
        return [Image.open(BytesIO(finder.find(images[0]).read())) for images in self.rows(name)["images"].to_list()]

    def published(self):
        """Every file that people read, with its bytes."""
        files = (path for folder in ("canonical", "views") for path in (self.path / folder).rglob("*"))
        return {
            str(path.relative_to(self.path)): path.read_bytes()
            for path in files
            if path.is_file() and not any(part.startswith(".") for part in path.relative_to(self.path).parts)
        }

    def start(self, *arguments, prefix=(), **options):
        command = [*prefix, sys.executable, "-c", "from ocr_data.cli import main; main()", *map(str, arguments)]
        environment = os.environ | {"OCR_DATA_ROOT": str(self.path)}
        return subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=300)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


class Dataset:
    """A folder to fill with a user's files, and to export as the source `D`."""

    def __init__(self, root):
        self.root, self.path = root, root.path / "sources/D"

    def write(self, name, content):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list) and name.endswith(".jsonl"):
            content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
        elif isinstance(content, list | dict):
            content = json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def picture(self, seed=0, size=(40, 20), format="PNG", **options):
        self.root.noise(size, seed).save(content := BytesIO(), format, **options)
        return content.getvalue()

    def images(self, *names, size=(40, 20)):
        for name in names:
            self.write(name, self.picture(list(name.encode()), size))

    def pdf(self, name, num_pages):
        self.write(name, self.picture(format="PDF", save_all=True, append_images=[self.root.noise()] * (num_pages - 1)))

    def export(self, adapter="pairs", **keys):
        config = {"dataset_name": "D", "adapter": adapter, "source_path": "sources/D"} | keys
        (file := self.root.path / "d.yaml").write_text(json.dumps(config))
        self.result = ocr_data.export_source(load_source_config(file), workers=INLINE)
        assert not ocr_data.validate_canonical("D", workers=INLINE).problems
        return self.result.source.manifest.report

    def pairs(self, *stems, images="", labels="", size=(40, 20)):
        """Write an image for each stem, and a transcript that holds that image's path."""
        for stem in stems:
            self.images(image := f"{images}{stem}.png", size=size)
            self.write(f"{labels}{stem}.txt", f"of {image}")

    def init(self, below="", **settings):
        """Run `init --from` and each export."""
        self.setup = ocr_data.init_from_dataset(self.root.path, self.path / below, name="D", settings=settings)
        configs = [load_source_config(path) for path in self.setup.source_configs]
        self.sources = [ocr_data.export_source(config, workers=INLINE).source for config in configs]
        assert not any(self._problems(config.dataset_name) for config in configs)
        return self.sources[0].manifest.report

    def _problems(self, name):
        return ocr_data.validate_canonical(name, roots=DataRoots(self.root.path), workers=INLINE).problems

    def view_rows(self):
        self.view = ocr_data.build_view(load_view_config(self.setup.view_config), workers=INLINE).view
        assert not ocr_data.validate_view(self.view.root, workers=INLINE).problems
        return pl.read_parquet([path for split in self.view.manifest.splits for path in self.view.files(split)])

    def left(self):
        return {path: group.reason for group in self.setup.files.left for path in group.paths}

    def labelled(self, task="text"):
        """Each label of a task, with the path of its image."""
        images = self.table("assets").select("page_id", "path")
        rows = self.table(task).join(images, on="page_id")
        return dict(zip(rows["target"].struct.field("text"), rows["path"], strict=True))

    def table(self, name):
        return self.root.table(name, "D")

    def targets(self, task, field="text"):
        return self.table(task)["target"].struct.field(field).to_list()


@pytest.fixture(scope="session")
def new_data(tmp_path_factory):
    return lambda: Dataset(DataRoot(tmp_path_factory.mktemp("root")))


@pytest.fixture
def data(root):
    return Dataset(root)


@pytest.fixture
def new_root(tmp_path, monkeypatch):
    def make(name):
        monkeypatch.setenv("OCR_DATA_ROOT", str(tmp_path / name))
        return DataRoot(tmp_path / name)

    return make


@pytest.fixture
def root(new_root):
    return new_root("root")


@pytest.fixture
def samples():
    if not os.environ.get("OCR_SAMPLES_DIR"):
        pytest.skip("OCR_SAMPLES_DIR does not point to the public samples")
    return Path(os.environ["OCR_SAMPLES_DIR"]).resolve()

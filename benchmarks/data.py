"""Time ocr-data beside its baselines, and exit 1 if a goal is missed. The manual has the method and figures.

python benchmarks/data.py [export] [views] [second_view] [scaling] [planning]
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from pathlib import Path

os.environ |= {"POLARS_MAX_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}

import pyarrow as pa
import pyarrow.parquet as pq
import pypdfium2
from figures import Figure, cpu_seconds, report, run_command
from pages import KINDS, draw_page, encode, reword, sample_paths, with_comment, write_source
from PIL import Image

import ocr_data
from ocr_schema import load_source_config, load_view_config

INLINE = ocr_data.Workers(1)
VIEW_PAGES = 16
# The goals are held on JPEG pages. PNG has a lower floor and mostly misses them, as the manual shows.
EXPORT_GOALS = {"jpeg": 1.5, "png": None}
VIEW_GOALS = {"png": (20, 4, 3.5, 0.6), "jpeg": (10, 4, 5, 0.65), "scan": (6, 3, None, 1.25)}


@cache
def drawn(seed: int, kind: str) -> tuple[bytes, list[list[dict]]]:
    page, blocks = draw_page(seed)
    return encode(page, kind, seed), [blocks]


def source_file(folder: Path, **keys: object) -> Path:
    places = {"mineru_root": "./annotations", "source_image_root": "./pages", "canonical_output": "./store"}
    (folder / "source.yaml").write_text(json.dumps({"dataset_name": "S", "adapter": "mineru"} | places | keys))
    return folder / "source.yaml"


def view_file(folder: Path, name: str, **keys: object) -> Path:
    places = {"canonical_root": "./store", "view_root": f"./out/{name}", "model_family": "mineru2.5"}
    rows = {"include": {"task": "text"}, "split_policy": {"train_ratio": 1, "val_ratio": 0}}
    (folder / f"{name}.yaml").write_text(json.dumps(places | rows | keys))
    return folder / f"{name}.yaml"


def export(work: Path) -> Iterator[Figure]:
    for kind in ("jpeg", "png"):
        yield from _export_of_kind(work / kind, kind)


def _export_of_kind(work: Path, kind: str) -> Iterator[Figure]:
    count = 2400
    write_source(work, [drawn(seed, kind) for seed in range(8)], KINDS[kind], count)
    paths = [tuple(map(str, sample_paths(work, number, KINDS[kind]))) for number in range(count)]
    for number, (_, annotation) in enumerate(paths):
        reword(Path(annotation), seed=number)  # or the tables would compress to almost nothing
    config = load_source_config(source_file(work))

    def floor() -> None:
        for image, annotation in paths:
            with open(annotation, "rb") as text, open(image, "rb") as pixels:  # noqa: PTH123
                json.loads(text.read())
                Image.open(pixels)
                pixels.seek(0)
                hashlib.sha256(pixels.read()).hexdigest()

    ours, least = cpu_seconds(
        lambda: ocr_data.export_source(config, workers=INLINE),
        floor,
        rounds=15,
        before=lambda: shutil.rmtree(work / "store", ignore_errors=True),
    )
    detail = f"{count / ours:,.0f} pages a CPU-second"
    yield Figure(f"{kind}: export / floor", ours / least, at_most=EXPORT_GOALS[kind], detail=detail)


def views(work: Path) -> Iterator[Figure]:
    for kind in KINDS:
        yield from _view_of_kind(work / kind, kind)


def _view_of_kind(folder: Path, kind: str) -> Iterator[Figure]:
    import datasets

    pages = [drawn(seed, kind) for seed in range(VIEW_PAGES)]
    write_source(folder, pages, KINDS[kind], len(pages))
    ocr_data.export_source(load_source_config(source_file(folder)), workers=INLINE)
    config = load_view_config(view_file(folder, "v"))
    blocks = {str(sample_paths(folder, number, KINDS[kind])[0]): page[1][0] for number, page in enumerate(pages)}

    def cut(page: Image.Image, box: list[float]) -> Image.Image:
        return page.crop([value * page.size[axis % 2] for axis, value in enumerate(box)])

    def as_png(crop: Image.Image) -> bytes:
        crop.save(content := BytesIO(), "PNG")
        return content.getvalue()

    def with_datasets_map() -> None:
        rows = [
            {"path": path, "bbox": block["bbox"], "label": block["content"]}
            for path in blocks
            for block in blocks[path]
        ]
        mapped = datasets.Dataset.from_list(rows).map(
            lambda row: {"image": as_png(cut(Image.open(row["path"]), row["bbox"]))}
        )
        mapped.to_parquet(folder / "map.parquet")

    def with_pillow_loop() -> None:
        rows = []
        for path, own in blocks.items():
            page = Image.open(path)
            rows += [{"label": block["content"], "image": as_png(cut(page, block["bbox"]))} for block in own]
        pq.write_table(pa.Table.from_pylist(rows), folder / "loop.parquet")

    def floor() -> None:
        import imagecodecs

        for path, own in blocks.items():
            if kind == "png":
                pixels = imagecodecs.png_decode(Path(path).read_bytes())
                height, width, _ = pixels.shape
                for x0, y0, x1, y1 in (block["bbox"] for block in own):
                    pixels[round(y0 * height) : round(y1 * height), round(x0 * width) : round(x1 * width)].copy()
            else:
                page = Image.open(path)
                for block in own:
                    cut(page, block["bbox"])

    ours, least = cpu_seconds(
        lambda: ocr_data.build_view(config, workers=INLINE),
        floor,
        before=lambda: shutil.rmtree(folder / "out", ignore_errors=True),
    )
    mapped, looped = cpu_seconds(with_datasets_map, with_pillow_loop, rounds=1)
    shards = sorted((folder / "out/v/train").iterdir())
    for ours_row, theirs in zip(
        pq.read_table(shards)["images"].to_pylist(),
        pq.read_table(folder / "map.parquet")["image"].to_pylist(),
        strict=True,
    ):
        assert (
            Image.open(BytesIO(ours_row[0]["bytes"])).convert("RGB").tobytes() == Image.open(BytesIO(theirs)).tobytes()
        )
    size = sum(path.stat().st_size for path in shards)
    over_map, over_loop, over_floor, of_bytes = VIEW_GOALS[kind]
    source_size = sum(len(page[0]) for page in pages) / len(pages)
    yield Figure(
        f"{kind}: speed-up over datasets.map",
        mapped / ours,
        over_map,
        detail=f"{ours / len(pages) * 1000:.0f} ms a page",
    )
    yield Figure(f"{kind}: speed-up over a Pillow loop", looped / ours, over_loop)
    yield Figure(f"{kind}: view / floor", ours / least, at_most=over_floor)
    detail = f"{size / len(pages) / 1000:,.0f} kB a page, from {source_size / 1000:,.0f}"
    yield Figure(
        f"{kind}: bytes / datasets.map's",
        size / (folder / "map.parquet").stat().st_size,
        at_most=of_bytes,
        detail=detail,
    )


def second_view(work: Path) -> Iterator[Figure]:
    count = 200
    pages = [
        (with_comment(drawn(number % 8, "png")[0], str(number)), drawn(number % 8, "png")[1]) for number in range(count)
    ]
    write_source(work, pages, "png", count)
    ocr_data.export_source(load_source_config(source_file(work)), workers=INLINE)
    referenced = {"image_policy": {"materialization": {"mode": "source_reference"}}}
    configs = [load_view_config(view_file(work, stage, stage=stage, **referenced)) for stage in ("sft", "rlvr")]
    first, second = cpu_seconds(
        *(lambda config=config: ocr_data.build_view(config, workers=INLINE) for config in configs),
        rounds=3,
        before=lambda: [shutil.rmtree(work / made, ignore_errors=True) for made in ("out", "store/assets/files")],
    )
    yield Figure(
        "second view: speed-up over the first", first / second, 20, detail=f"{second / count * 1000:.2f} ms a page"
    )


def scaling(work: Path) -> Iterator[Figure]:
    """Pages are a tenth as wide here, so that what grows with the corpus is not hidden behind the codecs."""
    pages = [(encode(page.reduce(10), "png", 0), [blocks]) for page, blocks in map(draw_page, range(8))]
    costs = []
    for count in (5_000, 50_000):
        write_source(folder := work / str(count), pages, "png", count)
        exported = run_command("export-source", "--source-config", source_file(folder))
        costs.append({"export": exported, "view": run_command("build-view", view_file(folder, "v", model_family=None))})
    for step in costs[0]:
        (small_time, small_peak), (large_time, large_peak) = (cost[step] for cost in costs)
        yield Figure(
            f"{step}, 50,000 / 5,000 pages: time", large_time / small_time, at_most=11, detail=f"{large_time:.0f} s"
        )
        yield Figure(
            f"{step}, 50,000 / 5,000 pages: memory",
            large_peak / small_peak,
            at_most=1.3,
            detail=f"{large_peak:.2f} GiB",
        )


def planning(work: Path) -> Iterator[Figure]:
    """Plan, sample by record and count a view of 7.5 million rows, from documents of 100 pages."""
    pdf = pypdfium2.PdfDocument.new()
    for _ in range(100):
        pdf.new_page(612, 792)
    pdf.save(content := BytesIO())
    blocks = [draw_page(seed)[1] for seed in range(4)]
    write_source(work, [(content.getvalue(), blocks * 25)], "pdf", 4412)
    run_command("export-source", "--source-config", source_file(work, export_tasks=["text"]))
    seconds, peak = run_command(
        "build-view", view_file(work, "v", sample={"level": "record", "count": 7_000_000}), "--dry-run"
    )
    yield Figure("planning 7.5 million rows: peak GiB", peak, at_most=1, detail=f"{seconds:.0f} s")


if __name__ == "__main__":
    report(export, views, second_view, scaling, planning)

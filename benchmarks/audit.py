"""Plant wrong labels among real lines and see where `audit` ranks them; then time it on a million rows.

The first needs OCR_SAMPLES_DIR, and Debian's tesseract-ocr-frk and tesseract-ocr-script-frak.
"""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
from figures import Figure, report, run_command
from PIL import Image

import ocr_data
from ocr_schema import View, load_source_config, load_view_config

READERS = ("frk", "Fraktur")
WRONG_SHARE, TOP_SHARE, PLANTINGS, SHIFTED_RUN = 0.05, 0.07, 5, 5
KINDS = ("swapped", "shifted", "halved", "one word changed")


def build_view(work: Path, source: dict[str, str]) -> View:
    view = {
        "name": "lines",
        "include": [{"task": "text"}],
        "view_root": str(work / "view"),
        "canonical_root": str(work / "store"),
    }
    view |= {"image_policy": {"materialization": {"mode": "page_reference"}}, "split_policy": {"duplicates": "ignore"}}
    (work / "source.yaml").write_text(
        json.dumps(source | {"dataset_name": "Lines", "canonical_output": str(work / "store")})
    )
    (work / "view.yaml").write_text(json.dumps(view))
    ocr_data.export_source(load_source_config(work / "source.yaml"))
    return ocr_data.build_view(load_view_config(work / "view.yaml")).view


def tesseract(model: str, image: Path) -> str:
    command = ["tesseract", image, "-", "-l", model, "--psm", "13"]
    return subprocess.check_output(
        command, env=os.environ | {"OMP_THREAD_LIMIT": "1"}, stderr=subprocess.DEVNULL, text=True
    ).strip()


def plant(truths: list[str], chance: random.Random) -> tuple[list[str], dict[int, str]]:
    """Return the labels, and the kind of error in each wrong one. The kinds have equal shares."""
    labels, kinds, each = list(truths), {}, round(len(truths) * WRONG_SHARE / len(KINDS))

    def take(kind: str, length: int = 1) -> range:
        runs = (range(start, start + length) for start in range(len(truths) - length))
        run = chance.choice([one for one in runs if kinds.keys().isdisjoint(one)])
        kinds.update(dict.fromkeys(run, kind))
        return run

    for _ in range(each // 2):
        (first,), (second,) = take("swapped"), take("swapped")
        labels[first], labels[second] = truths[second], truths[first]
    for at in (at for _ in range(each // SHIFTED_RUN) for at in take("shifted", SHIFTED_RUN)):
        labels[at] = truths[at + 1]
    for (at,) in (take("halved") for _ in range(each)):
        labels[at] = truths[at][: max(1, len(truths[at]) // 2)]
    while len(kinds) < round(len(truths) * WRONG_SHARE):
        (at,) = take("one word changed")
        words = truths[at].split()
        words[chance.randrange(len(words))] = chance.choice(chance.choice(truths).split())
        labels[at] = " ".join(words)
    return labels, kinds


def planted(work: Path) -> Iterator[Figure]:
    if not set(READERS) <= set(subprocess.getoutput("tesseract --list-langs").split()):
        sys.exit("Install Debian's tesseract-ocr, tesseract-ocr-frk and tesseract-ocr-script-frak.")
    images = sorted(Path(os.environ["OCR_SAMPLES_DIR"], "fraktur").resolve().rglob("*.png"))
    truths = [image.with_suffix(".txt").read_text().strip() for image in images]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        answers = {model: list(threads.map(tesseract, [model] * len(images), images)) for model in READERS}
    ways = {"two readers": READERS, "one reader": READERS[:1], "no reader": ()}
    found, total = {way: Counter() for way in ways}, Counter()
    for seed in (*range(PLANTINGS), None):
        labels, kinds = (truths, {}) if seed is None else plant(truths, random.Random(seed))
        total.update(kinds.values())
        rows = [
            {"image": str(image), "text": label, "document": image.name.partition("_")[0]}
            for image, label in zip(images, labels, strict=True)
        ]
        (folder := work / str(seed)).mkdir()
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        view = build_view(folder, {"adapter": "pairs", "task": "text", "data_file": str(folder / "rows.jsonl")})
        numbers = numbers_by_id(view, images)
        for model in READERS:
            lines = (
                json.dumps({"id": row_id, "prediction": answers[model][at]}) + "\n" for row_id, at in numbers.items()
            )
            (folder / f"{model}.jsonl").write_text("".join(lines))
        for way, readers in ways.items():
            files, top = [folder / f"{model}.jsonl" for model in readers], int(len(images) * TOP_SHARE)
            suspects = ocr_data.audit(view.root, files, top=top, review=folder / "review.html").suspects
            found[way].update(kinds.get(numbers[one.id]) for one in suspects)
            for one in suspects[:10] if seed is None and readers == READERS else ():
                print("  Not planted:", images[numbers[one.id]].name, one.reason, [one.label, *one.answers.values()])
    for way, own in found.items():
        detail = ", ".join(f"{kind} {own[kind]} of {total[kind]}" for kind in KINDS)
        share = sum(own[kind] for kind in KINDS[:3]) / sum(total[kind] for kind in KINDS[:3])
        yield Figure(
            f"First three kinds in the top 7%, {way}", share, 0.9 if ways[way] == READERS else None, detail=detail
        )


def numbers_by_id(view: View, images: list[Path]) -> dict[str, int]:
    rows = pl.read_parquet([view.root / shard.path for shard in view.manifest.shards], columns=["id", "images"])
    numbers = {image.name: at for at, image in enumerate(images)}
    return {row_id: numbers[Path(own[0]["page"]).name] for row_id, own in rows.rows()}


def scale(work: Path) -> Iterator[Figure]:
    """A twentieth of the labels are another row's, and each reader misreads one word of a line."""
    chance, costs = random.Random(0), []
    words = ["".join(chance.choices("abcdefghiklmnoprstu", k=chance.randint(2, 9))) for _ in range(20_000)]
    Image.effect_noise((1000, 1000), 60).save(image := work / "page.png")
    boxes = [(x / 10, y / 100, (x + 1) / 10, (y + 1) / 100) for x in range(10) for y in range(100)]
    for count in (100_000, 1_000_000):
        (pages := (folder := work / str(count)) / "pages").mkdir(parents=True)
        for number in range(count // len(boxes)):
            blocks = [
                {"type": "text", "bbox": box, "angle": 0, "content": " ".join(chance.choices(words, k=8))}
                for box in boxes
            ]
            (pages / f"{number}_model.json").write_text(json.dumps([blocks]))
            (pages / f"{number}.png").hardlink_to(image)
        view = build_view(folder, {"adapter": "mineru", "mineru_root": str(pages)})
        rows = pl.read_parquet(
            [view.root / shard.path for shard in view.manifest.shards], columns=["id", "label"]
        ).rows()
        wrong = chance.sample(range(count), int(count * WRONG_SHARE))
        shown = dict(zip(wrong, reversed(wrong), strict=True))
        for model in READERS:
            with (folder / f"{model}.jsonl").open("w") as file:
                for at, (row_id, _) in enumerate(rows):
                    read = rows[shown.get(at, at)][1].split()
                    read[chance.randrange(len(read))] += "e"
                    file.write(json.dumps({"id": row_id, "prediction": " ".join(read)}) + "\n")
        files = [folder / f"{model}.jsonl" for model in READERS]
        costs.append(
            run_command("audit", "--view", view.root, "--review", folder / "review.html", "--predictions", *files)
        )
    (small_time, small_memory), (time, memory) = costs
    yield Figure(
        "Time a row at 1,000,000 rows, over 100,000",
        time / small_time / 10,
        at_most=1.3,
        detail=f"{time:.0f} s against {small_time:.0f} s",
    )
    yield Figure(
        "Peak memory at 1,000,000 rows, over 100,000",
        memory / small_memory,
        at_most=1.2,
        detail=f"{memory:.2f} GiB against {small_memory:.2f} GiB",
    )


if __name__ == "__main__":
    report(planted, scale)

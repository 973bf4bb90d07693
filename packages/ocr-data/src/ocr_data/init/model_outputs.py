"""Find the outputs of MinerU and of `ocr-train parse` among a dataset's files."""

import os
from pathlib import Path
from typing import Any

from ocr_data.init.candidates import Candidate
from ocr_data.init.inventory import Inventory, Why
from ocr_data.init.twin_rules import find_twins
from ocr_data.sources.files.access import is_archive
from ocr_data.sources.files.twins import twins_of
from ocr_data.sources.mineru.file_names import PAINTED_PDFS, Role, parse_file_name
from ocr_schema.parsed import SUFFIX, WORK


def parse_outputs(inventory: Inventory) -> Candidate | None:
    """Each output of `parse` is a teacher. A copy may have lost the hidden folder that marks one."""
    root, records = Path(inventory.root), [path for path in inventory.open_files() if path.endswith(SUFFIX)]
    outputs = [root / folder for folder in inventory.folders if (root / folder / WORK).is_dir()]
    if not (records or outputs):
        return None
    inventory.left |= dict.fromkeys(
        {f"{path.removesuffix(SUFFIX)}.md" for path in records} & {*inventory}, Why("not_needed")
    )
    return Candidate({"adapter": "parse", "teachers": [root] if root in outputs or not outputs else outputs}, records)


def mineru_outputs(inventory: Inventory, images: dict[str, set[str]]) -> Candidate | None:
    """What else MinerU wrote for a sample is left, so that it is taken for no page and no transcript."""
    files: list[str] = []
    without_pages: dict[str, set[str]] = {}
    for folder, names in inventory.folders.items():
        found = {name: parse_file_name(name) for name in names if os.path.join(folder, name) not in inventory.left}
        if not (parsed := {name: own for name, own in found.items() if own and own.role != Role.UNNAMED}):
            continue
        stems = {own.stem for own in parsed.values()}
        files += [os.path.join(folder, name) for name in parsed]
        markdown = {"full.md", "markdown.md", "structured_content.json", *(f"{stem}.md" for stem in stems)}
        others = [os.path.join(folder, name) for name in names if name in markdown or name.endswith(PAINTED_PDFS)]
        crops = os.path.join(folder, "images")
        if stems.isdisjoint(images.get(crops, ())):
            others += [f"{crops}/{name}" for name in inventory.folders.get(crops, ())]
        inventory.left |= dict.fromkeys(others, Why("not_needed"))
        wanted = without_pages.setdefault(_batch_of(Path(folder), stems), set())
        if not any(name.endswith("origin.pdf") for name in names) and stems.isdisjoint(images[folder]):
            wanted |= stems - {""} or {os.path.basename(folder)}
    if not files:
        return None
    twins = find_twins(without_pages, images)
    root, keys = Path(inventory.root), dict[str, Any](adapter="mineru")
    if len(without_pages) > 1:
        keys |= {"mineru_root": root, "batches": [batch or "." for batch in without_pages]}
        return Candidate(keys | ({"twin_folders": twins} if twins else {}), files)
    (batch,) = without_pages
    pages = next((root / twin for twin in twins_of(batch, twins) if images.get("" if twin == "." else twin)), None)
    return Candidate(keys | {"mineru_root": root / batch} | ({"source_image_root": pages} if pages else {}), files)


def _batch_of(folder: Path, stems: set[str]) -> str:
    """A sample is <stem>/<method>/, a folder with fixed names, or loose files."""
    depth = 1 if stems & {"", folder.name} else 2 if folder.parent.name in stems else 0
    return "/".join(folder.parts if is_archive(folder.name) else folder.parts[: -depth or None])

"""What a source's export and a view's build left out, with examples."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ocr_data.views.folders import sources_of
from ocr_schema import Source, View

_FILES_READ, _LINES_READ = 20, 2000
_EXAMPLES = 20


@dataclass(frozen=True)
class Drop:
    source_name: str | None
    """Set for what an export dropped, and None for what a build did."""
    reason: str
    count: int
    examples: Sequence[tuple[str, str]] = ()
    """A file or a record, and what was wrong with it."""
    folder: Path | None = None
    """Where all are listed."""


def drops_of_source(source: Source) -> list[Drop]:
    return _drops(source.manifest.source_name, source.manifest.report.rejects, source.files("rejects"))


def drops_of_view(view: View) -> tuple[list[Drop], list[str]]:
    """Return the drops of the view's sources and then its own, and a note on each source that has changed or gone."""
    manifest, sources = view.manifest, sources_of(view)
    drops, notes = [], []
    for name, fingerprint in manifest.sources.items():
        if name not in sources:
            notes.append(f"The source {name} is not here, so what its export dropped is not listed.")
            continue
        drops += drops_of_source(sources[name])
        if sources[name].manifest.fingerprint != fingerprint:
            notes.append(f"The source {name} has changed since this view was built. Its latest export is listed.")
    drops += _drops(None, manifest.rejects, [view.root / file.path for file in manifest.reject_files])
    drops += [Drop(None, reason, count) for reason, count in manifest.deselected.items()]
    return drops, notes


def _drops(source_name: str | None, counts: Mapping[str, int], files: Sequence[Path]) -> list[Drop]:
    examples = defaultdict(list)
    for path in filter(Path.exists, files[:_FILES_READ]):
        with path.open("rb") as lines:
            for reject in map(json.loads, islice(lines, _LINES_READ)):
                examples[reject["reason"]].append(_example(reject))
    folder = files[0].parent if files else None
    return [Drop(source_name, reason, count, examples[reason][:_EXAMPLES], folder) for reason, count in counts.items()]


def _example(reject: Mapping[str, Any]) -> tuple[str, str]:
    place = [f"{key} {reject[key]}" for key in ("image", "page_index", "block") if reject.get(key) is not None]
    description = ", ".join(filter(None, [*place, reject.get("detail")]))
    return reject.get("canonical_record_id") or reject.get("sample_id", ""), description

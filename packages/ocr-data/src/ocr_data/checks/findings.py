"""What a validation found, and the checks that the store and views have in common."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ocr_schema.disk import sha256_of
from ocr_schema.manifests import StoredFile

_EXAMPLES = 5


@dataclass
class Problem:
    count: int
    examples: list[str]
    remedy: str


@dataclass
class Findings:
    """Problems by kind. However many there are, only a few examples of each are kept."""

    rows: int = 0
    """How many were checked."""
    problems: dict[str, Problem] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.problems

    def add(self, kind: str, example: str, remedy: str, count: int = 1) -> None:
        problem = self.problems.setdefault(kind, Problem(0, [], remedy))
        problem.count += count
        problem.examples = sorted([*problem.examples, example])[:_EXAMPLES]

    def merge(self, other: "Findings") -> None:
        self.rows += other.rows
        for kind, found in other.problems.items():
            for position, example in enumerate(found.examples):
                self.add(kind, example, found.remedy, count=0 if position else found.count)


def check_stored_file(findings: Findings, root: Path, file: StoredFile, schema: pa.Schema | None, remedy: str) -> bool:
    """Check a file against its manifest and schema, and tell whether its rows can be checked too."""
    path = root / file.path
    try:
        if sha256_of(path) != file.sha256:
            findings.add("changed_file", f"{path} is not the file that its manifest lists", remedy)
        if schema is None:
            return False
        found = pq.ParquetFile(path).schema_arrow
    except (OSError, pa.ArrowException) as error:
        findings.add("unreadable_file", f"{path}: {getattr(error, 'strerror', None) or error}", remedy)
        return False
    for name in dict.fromkeys([*schema.names, *found.names]):
        wanted, got = (str(side.field(name).type) if name in side.names else "absent" for side in (schema, found))
        if wanted.replace("item:", "element:") != got.replace("item:", "element:"):
            findings.add("wrong_schema", f"{path}: the column {name} is {got}, and should be {wanted}", remedy)
            return False
    return True


def check_for_strays(findings: Findings, root: Path, folders: Iterable[str], files: Iterable[StoredFile]) -> None:
    listed = {root / file.path for file in files}
    for path in (path for folder in folders for path in sorted((root / folder).glob("*"))):
        if path not in listed:
            findings.add("stray_file", str(path), "Remove it: a reader of the whole folder would take it in.")

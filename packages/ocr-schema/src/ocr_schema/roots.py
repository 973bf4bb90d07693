"""Where data lives, and what a path in a config file means."""

import os
import re
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Self

from ocr_schema.errors import ConfigError

_VARIABLE = re.compile(r"\$(?:\{(?:oc\.env:)?([A-Za-z_]\w*)(?:,\s*([^{}]*))?\}|([A-Za-z_]\w*))")


@dataclass(frozen=True)
class DataRoots:
    """The data root, and any of its three folders that is kept elsewhere."""

    dataset_root: Path | None = None
    _: KW_ONLY
    source_root: Path | None = None
    canonical_root: Path | None = None
    view_root: Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        root = os.environ.get("OCR_DATA_ROOT") or os.environ.get("OCR_DATASET_ROOT")
        return cls(Path(root).expanduser().resolve() if root else None)

    @property
    def sources(self) -> Path:
        return self.source_root or self._under_data_root("sources")

    @property
    def canonical(self) -> Path:
        return self.canonical_root or self._under_data_root("canonical")

    @property
    def views(self) -> Path:
        return self.view_root or self._under_data_root("views")

    def resolve(self, written: str, relative_to: Path) -> Path:
        """Return the path that `written` means in a config file kept in the folder `relative_to`."""
        expanded = _VARIABLE.sub(_variable_value, written)
        if not expanded.strip():
            raise ConfigError("the path is empty. Give a path, or remove the key.")
        first, slash, rest = expanded.partition("/")
        if slash and first in ("sources", "views"):
            path = (self.sources if first == "sources" else self.views) / rest.lstrip("/")
        elif first.startswith("canonical"):
            path = (self.canonical if first == "canonical" else self._under_data_root(first)) / rest.lstrip("/")
        else:
            path = relative_to / os.path.expanduser(expanded)  # noqa: PTH111 (Path's raises on an unknown user)
        # Links are kept: sources/X is often a link to a mount, and stays relative to the data root when stored.
        return Path(os.path.normpath(path.absolute()))

    def _under_data_root(self, folder: str) -> Path:
        if self.dataset_root is None:
            raise ConfigError(
                f"{folder}/ is under the data root, but OCR_DATA_ROOT is not set. Set it, or give an absolute path."
            )
        return self.dataset_root / folder


def _variable_value(match: re.Match[str]) -> str:
    name = match[1] or match[3]
    if value := os.environ.get(name) or match[2]:
        return value
    raise ConfigError(f"the variable {name} is not set. Set it, or write the path out.")

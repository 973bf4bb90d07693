"""One way to read a dataset, with what its trial gave, on its way to becoming a source config."""

from dataclasses import dataclass, field
from typing import Any

from ocr_data.init.trial import Trial
from ocr_schema import SourceConfig
from ocr_schema.configs import config_type

LIST_KEYS = ("data_file", "label_extensions")


@dataclass(eq=False)
class Candidate:
    keys: dict[str, Any]
    """The source config's keys, with paths as `Path`."""
    files: list[str]
    """The files of labels that it is meant for."""
    trial: Trial = field(default_factory=Trial)

    @property
    def adapter(self) -> str:
        return str(self.keys["adapter"])

    def config(self) -> SourceConfig:
        files = {"data_file": list(map(as_relative, self.keys["data_file"]))} if "data_file" in self.keys else {}
        required = {key: self.keys[key] for key in ("adapter", "mineru_root") if key in self.keys}
        return config_type(self.adapter)(dataset_name="Trial", **required).with_settings(**self.keys | files)


def as_relative(path: str) -> str:
    """Without the dot, a config would look for these under the data root, or at home."""
    return f"./{path}" if path.startswith(("sources/", "views/", "canonical", "~")) else path


def grouped(sources: list[Candidate], *, apart_if_overlapping: bool = False) -> list[list[Candidate]]:
    """Group those that one config can read."""
    groups: dict[str, list[Candidate]] = {}
    for source in sources:
        keys = source.keys
        kind = repr({key: None if key in LIST_KEYS else value for key, value in keys.items()})
        # An image cannot have two label files in one source.
        if apart_if_overlapping and "label_extensions" in keys:
            subjects = source.trial.transcripts.keys()
            if any(not subjects.isdisjoint(other.trial.transcripts) for other in groups.get(kind, ())):
                kind += repr(keys["label_extensions"])
        groups.setdefault(kind, []).append(source)
    return list(groups.values())

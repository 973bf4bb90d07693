"""A reading of a dataset with what its trial gave, on its way to becoming a source config."""

from dataclasses import dataclass, field

from ocr_data.init.recognise import Reading
from ocr_data.init.trial import Trial
from ocr_schema import SourceConfig
from ocr_schema.configs import config_type

LIST_KEYS = ("data_file", "label_extensions")


@dataclass(eq=False)
class Candidate:
    reading: Reading
    trial: Trial = field(default_factory=Trial)

    def config(self) -> SourceConfig:
        keys = self.reading.keys
        files = {"data_file": list(map(as_relative, keys["data_file"]))} if "data_file" in keys else {}
        required = {key: keys[key] for key in ("adapter", "mineru_root") if key in keys}
        return config_type(self.reading.adapter)(dataset_name="Trial", **required).with_settings(**keys | files)


def as_relative(path: str) -> str:
    """Without the dot, a config would look for these under the data root, or at home."""
    return f"./{path}" if path.startswith(("sources/", "views/", "canonical", "~")) else path


def grouped(sources: list[Candidate], *, apart_if_overlapping: bool = False) -> list[list[Candidate]]:
    """Group those that one config can read."""
    groups: dict[str, list[Candidate]] = {}
    for source in sources:
        keys = source.reading.keys
        kind = repr({key: None if key in LIST_KEYS else value for key, value in keys.items()})
        # An image cannot have two label files in one source.
        if apart_if_overlapping and "label_extensions" in keys:
            subjects = source.trial.transcripts.keys()
            if any(not subjects.isdisjoint(other.trial.transcripts) for other in groups.get(kind, ())):
                kind += repr(keys["label_extensions"])
        groups.setdefault(kind, []).append(source)
    return list(groups.values())

"""Read a YAML file into a model, and say on which line it is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from ocr_schema.errors import ConfigError, refuse_newer
from ocr_schema.roots import DataRoots

CONFIG_VERSION = 1
"""The newest `format_version` that a config may declare. One that declares none is of version 1."""
MAX_CONFIG_BYTES = 4 * 2**20
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_VALUES = 200_000
_MAX_ERRORS_SHOWN = 10

Model = TypeVar("Model", bound=BaseModel)


def load_config(model: type[Model], path: Path, roots: DataRoots | None = None) -> Model:
    """Read `path` as `model`. Paths in it are resolved against `roots`, by default `OCR_DATA_ROOT`."""
    return ConfigFile.read(path).validate(model, roots)


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    content: bytes
    values: dict[Any, Any]

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        try:
            with Path(path).open("rb") as file:
                content = file.read(MAX_CONFIG_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Give the path of a YAML file.") from None
        if len(content) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is over the {MAX_CONFIG_BYTES >> 20} MiB limit for a config. Is it a data file?")
        _check_syntax(path, content)
        try:
            documents = [document for document in _yaml().load_all(content) if document is not None]
        except (YAMLError, ValueError, TypeError) as error:  # The last two: a date such as 2026-13-01, a list as a key.
            raise _syntax_error(path, error) from None
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise ConfigError(f"{path} must hold one YAML document of `key: value` lines.")
        version = documents[0].pop("format_version", 1)
        if type(version) is not int or version < 1:
            raise ConfigError(f"{path}: format_version is {version!r}. Write {CONFIG_VERSION}, or leave it out.")
        refuse_newer(path, version, CONFIG_VERSION)
        return cls(Path(path), content, documents[0])

    def validate(self, model: type[Model], roots: DataRoots | None, **defaults: object) -> Model:
        context = {"roots": roots or DataRoots.from_environment(), "folder": self.path.absolute().parent}
        try:
            return model.model_validate(defaults | self.values, context=context)
        except ValidationError as error:
            raise ConfigError("\n".join(map(self._describe, error.errors()[:_MAX_ERRORS_SHOWN]))) from None

    def _describe(self, error: ErrorDetails) -> str:
        location = [step for step in error["loc"] if step != "[key]"]
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "missing":
            message = "this key is required. Add it."
        elif error["type"] in ("model_type", "dict_type"):
            message = "expected indented `key: value` lines here."
        elif error["type"] == "string_type" and not isinstance(error["input"], dict | list | None):
            message = f"YAML reads this as {error['input']}, not as text. Put it in quotes."
        elif error["type"] not in ("bad_key", "value_error") and isinstance(error["input"], str | int | float):
            message += f", not {error['input']!r}."
        line = self._line_of([*location, error["ctx"]["key"]] if error["type"] == "bad_key" else location)
        place = [f"{self.path}, line {line}" if line else str(self.path), ".".join(map(str, location))]
        return ": ".join(filter(None, [*place, message]))

    def _line_of(self, location: Sequence[object]) -> int | None:
        node, line = next(iter(_yaml().compose_all(self.content))), None
        for step in location:
            if isinstance(node, MappingNode):
                entries = [(key, value) for key, value in node.value if key.value == str(step)]
            elif isinstance(node, SequenceNode) and isinstance(step, int):
                entries = [(item, item) for item in node.value[step : step + 1]]
            else:
                break
            if entries:
                start, node = entries[0]
                line = start.start_mark.line + 1
        return line


def _yaml() -> YAML:
    # YAML 1.2: `no` is a word, 1e-5 is a number, and a repeated key is an error.
    return YAML(typ="safe", pure=True)


def _check_syntax(path: Path, content: bytes) -> None:
    """Check the depth, and the size with aliases written out, before anything is built."""
    open_collections: list[tuple[str | None, int]] = []
    anchor_sizes: dict[str | None, int] = {}
    size = 0
    try:
        for event in _yaml().parse(content):
            size += anchor_sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
            if isinstance(event, CollectionStartEvent):
                open_collections.append((event.anchor, size))
            elif isinstance(event, CollectionEndEvent):
                anchor, size_at_start = open_collections.pop()
                anchor_sizes[anchor] = size - size_at_start
            if len(open_collections) > MAX_CONFIG_DEPTH:
                raise ConfigError(f"{path} is nested more than {MAX_CONFIG_DEPTH} levels deep. Flatten it.")
            if size > MAX_CONFIG_VALUES:
                raise ConfigError(f"{path} has over {MAX_CONFIG_VALUES:,} values, with its aliases. Shorten it.")
    except YAMLError as error:
        raise _syntax_error(path, error) from None


def _syntax_error(path: Path, error: Exception) -> ConfigError:
    if isinstance(error, ReaderError):
        return ConfigError(f"{path}, byte {error.position}: this is not UTF-8 text. Save the file as UTF-8.")
    if isinstance(error, MarkedYAMLError) and error.problem_mark:
        problem = str(error.problem)[:200]
        if "duplicate key" in problem:
            remedy = "Keep one of the two."
        elif "'\\t'" in problem:
            remedy = "Use spaces, not tabs."
        else:
            remedy = "Check the indentation, look for no-break spaces, and quote a value that holds a colon."
        return ConfigError(f"{path}, line {error.problem_mark.line + 1}: {problem}. {remedy}")
    return ConfigError(f"{path} is not valid YAML: {error}. Put quotes around that value.")

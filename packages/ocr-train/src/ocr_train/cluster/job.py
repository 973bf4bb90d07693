"""What a scheduler needs to know beyond the run itself."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, ConfigDict, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from ocr_schema import ConfigError
from ocr_schema.configs import ClosedModel, load_config
from ocr_train.cluster.job_spec import JobSpec, Sync
from ocr_train.settings import AnyRun
from ocr_train.settings.fields import looks_secret


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", text):
        raise ValueError("a job spec cannot hold a line break or a control character. Leave it out.")
    return text


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f"{name!r} is not the name of a variable. Use letters, digits and _.")
    return name


def _holds_no_secret(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if looks_secret(name):
            raise ValueError(f"{name} looks like a secret, and others can read a job spec. Use --secret {name}.")
    return env


def _holds_only_names(secrets: dict[str, str]) -> dict[str, str]:
    for name, secret in secrets.items():
        if os.environ.get(name) == secret or "://" in secret:
            raise ValueError(f"{name} is given its value. Give the name under which the scheduler stores it.")
    return secrets


def _leads_to_folder(sync: Sync) -> Sync:
    if not sync.to.startswith("/"):
        raise ValueError(f"{sync.to} must be the absolute path of a folder on the nodes.")
    return sync


JOB_FLAGS = {"mounts": "--mount", "secrets": "--secret", "syncs": "--sync"} | {
    name: "--" + name.replace("_", "-")
    for name in (
        *("name", "address", "queue", "account", "namespace", "priority", "preemptible", "time_limit_hours"),
        *("image", "skip_build", "shared_memory_gib", "env"),
    )
}

Value = Annotated[str, AfterValidator(_one_line)]
Line = Annotated[Value, Field(min_length=1)]
Variable = Annotated[str, AfterValidator(_variable_name)]


class Mount(ClosedModel):
    source: Line
    """What to mount: a folder of the host, `pvc://CLAIM` on Kubernetes, or `weka://BUCKET` on Beaker."""
    target: Line
    """The absolute path at which it appears in the container."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        source, *targets = re.split(r":(?!//)", given)
        if len(targets) > 1:
            raise ValueError(
                "write SOURCE:TARGET. For a path with a colon, write {source: ..., target: ...} in a job file."
            )
        return {"source": source, "target": targets[0] if targets else source}

    @model_validator(mode="after")
    def _is_absolute(self) -> Self:
        if not self.target.startswith("/") or not self.source.startswith(("/", "pvc://", "weka://")):
            raise ValueError("write SOURCE:/folder, where SOURCE is /folder, pvc://CLAIM or weka://BUCKET.")
        return self


class JobSettings(ClosedModel):
    """What a scheduler needs to know beyond the run. A scheduler refuses the settings that it does not support."""

    model_config = ConfigDict(allow_inf_nan=False)
    _flags: dict[str, str] = {}

    name: Line | None = None
    """The name of the job. By default, it is the name of the run."""
    address: Line | None = None
    """The URL of the dashboard of the Ray cluster that takes the job."""
    queue: Line | None = None
    """Where the job waits: a Slurm partition, a Beaker cluster, or a Kueue queue."""
    account: Line | None = None
    """Who pays for the job: a Slurm account, or a Beaker budget."""
    namespace: Line | None = None
    """The Kubernetes namespace, or the Beaker workspace, that holds the job."""
    priority: Line | None = None
    """The priority of the job: a Slurm QOS, a Kubernetes priority class, or a Beaker priority."""
    preemptible: bool = False
    """The job may be interrupted, and then resumes from its last checkpoint."""
    max_restarts: PositiveInt = 10
    """How many times a preemptible job on Ray or KubeRay is restarted."""
    time_limit_hours: PositiveFloat | None = None
    """The scheduler ends the job after this many hours."""
    start_timeout_minutes: PositiveFloat = 60
    """How many minutes GRPO's nodes, and Beaker's replicas, wait for each other."""

    cpus_per_node: PositiveInt | None = None
    """The number of CPU cores to reserve on each node. Without it, Slurm reserves whole nodes."""
    memory_gib: PositiveInt | None = None
    """The host memory to reserve on each node, in GiB."""
    shared_memory_gib: PositiveInt | None = None
    """The size of a container's `/dev/shm`, in GiB. By default, it is 64."""
    device_resource: Line | None = None
    """The cluster's name for a device: a Slurm GRES, or a resource limit of a Kubernetes container."""
    ray_port: Annotated[int, Field(ge=1, le=65535)] = 6379
    """The port of the Ray head that a GRPO job starts on Slurm or Beaker."""

    image: Line | None = None
    """The container image. One with a tag is used as it is. For a bare repository, one is built and pushed."""
    skip_build: bool = False
    """Do not build the image, because the registry already has the one for this git commit."""
    mounts: tuple[Mount, ...] = ()
    """The folders to mount in the container, each written as `SOURCE:TARGET`."""
    env: Annotated[dict[Variable, Value], AfterValidator(_holds_no_secret)] = {}
    """Environment variables to set on every node. Secrets are refused here."""
    secrets: Annotated[dict[Variable, Line], AfterValidator(_holds_only_names)] = {}
    """Environment variables that hold secrets, each with the name under which the scheduler stores its value."""
    syncs: tuple[Annotated[Sync, AfterValidator(_leads_to_folder)], ...] = ()
    """The views to copy to the nodes before training."""

    @classmethod
    def load(cls, file: Path | None, *, flags: Mapping[str, object] | None = None) -> Self:
        """Read a job file under these flags, where None means "not given". Lists and maps add to the file's."""
        values = load_config(cls, file).model_dump(exclude_unset=True) if file else {}
        given = {name for name, value in (flags or {}).items() if value not in (None, [], {})}
        flag_names = {name: flag for name, flag in JOB_FLAGS.items() if name in given or file is None}
        for name, value in (flags or {}).items():
            if isinstance(value, dict):
                values[name] = values.get(name, {}) | value
            elif isinstance(value, list):
                values[name] = [*values.get(name, ()), *value]
            elif value is not None:
                values[name] = value
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            problems = {str(one["loc"][0]): one["msg"].removeprefix("Value error, ") for one in error.errors()}
            lines = (f"{flag_names.get(name, name)}: {problem}" for name, problem in problems.items())
            raise ConfigError("\n".join(lines)) from None
        settings._flags = flag_names
        return settings

    def _spell(self, name: str) -> str:
        """Name a setting by its flag, unless the user wrote it, or would write it, in a job file."""
        return self._flags.get(name, f"`{name}`")


@dataclass(frozen=True)
class Job:
    """Everything that a scheduler's spec is rendered from."""

    run: AnyRun
    settings: JobSettings
    name: str
    spec: JobSpec
    image: str | None
    variables: Mapping[str, str]
    """For every node. The job spec is among them."""

    @property
    def shared_memory_gib(self) -> int:
        return self.settings.shared_memory_gib or 64

    @property
    def working_folder(self) -> str | None:
        """VERL's Ascend image starts in `/`, where Python takes the folder `/vllm` for the package."""
        return "/opt" if self.image and self.run.device == "npu" else None

    def spell(self, setting: str) -> str:
        return self.settings._spell(setting)

    def refuse_mounts(self, *kinds: str, scheduler: str) -> None:
        for mount in self.settings.mounts:
            if mount.source.startswith(kinds):
                raise ConfigError(f"{scheduler} cannot mount {mount.source}. Give a folder of the host.")


class Rendered(NamedTuple):
    spec: str
    client: tuple[str, ...]
    """The command that submits the spec on its standard input."""


def as_json(document: Mapping[str, Any]) -> str:
    """Write a spec, leaving out each key whose value is None."""

    def pruned(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: pruned(inner) for key, inner in value.items() if inner is not None}
        return list(map(pruned, value)) if isinstance(value, list) else value

    return json.dumps(pruned(document), indent=2, ensure_ascii=False) + "\n"

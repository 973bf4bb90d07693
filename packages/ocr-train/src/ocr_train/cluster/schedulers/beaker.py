"""A job as a Beaker experiment with a replica for each node."""

import logging
import math
from typing import Any

from ocr_schema import ConfigError
from ocr_schema.configs import did_you_mean
from ocr_train.cluster.job import Job, Mount, Rendered, as_json
from ocr_train.cluster.job_spec import NODE_COMMAND

UNSUPPORTED = ("address", "device_resource", "max_restarts")

_PRIORITIES = ("low", "normal", "high", "urgent", "immediate")
_ON_EACH_NODE = (
    f'exec {NODE_COMMAND} --node-rank "${{BEAKER_REPLICA_RANK:-0}}" '
    '--head-host "${BEAKER_LEADER_REPLICA_HOSTNAME:-127.0.0.1}"'
)

_logger = logging.getLogger(__name__)


def render(job: Job) -> Rendered:
    settings, run = job.settings, job.run
    if run.device != "cuda":
        raise ConfigError(f"Beaker schedules only NVIDIA GPUs. Use {run.spell('device', 'cuda')}.")
    if not job.image:
        raise ConfigError(f"Beaker needs an image. Set {job.spell('image')} to REGISTRY/NAME or beaker://USER/NAME.")
    if settings.priority not in (None, *_PRIORITIES):
        raise ConfigError(
            f"Beaker has no priority {settings.priority!r}. {did_you_mean(str(settings.priority), _PRIORITIES)}"
        )
    if run.method == "grpo" and run.nnodes > 1 and "RAY_AUTH_TOKEN" not in settings.secrets:
        raise ConfigError(
            "GRPO's nodes need a token in common. Store one with `beaker secret write ray-token "
            f'"$(openssl rand -hex 32)"`, and name it for RAY_AUTH_TOKEN in {job.spell("secrets")}.'
        )
    job.refuse_mounts("pvc://", scheduler="Beaker")
    if not settings.preemptible:
        _logger.warning("Beaker may interrupt any job. Set %s to have this one resume.", job.spell("preemptible"))
    document = {"version": "v2", "description": job.name, "budget": settings.account, "tasks": [_task(job, job.image)]}
    workspace = [f"--workspace={settings.namespace}"] if settings.namespace else []
    client = ("beaker", "experiment", "create", f"--name={job.spec.id}", *workspace, "/dev/stdin")
    return Rendered(as_json(document), client)


def _task(job: Job, image: str) -> dict[str, Any]:
    settings, run = job.settings, job.run
    resources = {
        "gpuCount": run.devices_per_node,
        "cpuCount": settings.cpus_per_node,
        "memory": settings.memory_gib and f"{settings.memory_gib}GiB",
        "sharedMemory": f"{job.shared_memory_gib}GiB",
    }
    preemption = {"minRuntime": "0s", "autoResume": True} if settings.preemptible else {"autoResume": False}
    task = {
        "name": run.method,
        "image": {"beaker": image.removeprefix("beaker://")} if image.startswith("beaker://") else {"docker": image},
        "command": ["bash", "-c", _ON_EACH_NODE],
        "envVars": [
            *({"name": name, "value": value} for name, value in job.variables.items()),
            *({"name": name, "secret": secret} for name, secret in settings.secrets.items()),
        ],
        "datasets": list(map(_dataset, settings.mounts)) or None,
        "resources": resources,
        "context": {"priority": settings.priority} | preemption,
        "constraints": settings.queue and {"cluster": settings.queue.split(",")},
        "timeout": settings.time_limit_hours and f"{math.ceil(settings.time_limit_hours * 60)}m",
        "hostNetworking": run.nnodes > 1,
        "leaderSelection": run.nnodes > 1,
    }
    if run.nnodes > 1:
        task |= {"replicas": run.nnodes, "propagateFailure": True, "propagatePreemption": True}
        task["synchronizedStartTimeout"] = f"{math.ceil(settings.start_timeout_minutes)}m"
    return task


def _dataset(mount: Mount) -> dict[str, Any]:
    kind = "weka" if mount.source.startswith("weka://") else "hostPath"
    return {"mountPath": mount.target, "source": {kind: mount.source.removeprefix("weka://")}}

"""A job as a KubeRay `RayJob`, which brings up a cluster of its own, for `kubectl`."""

import json
import math
from typing import Any

from ocr_schema import ConfigError
from ocr_train.cluster.job import Job, Rendered, as_json
from ocr_train.cluster.job_spec import NODE_COMMAND

UNSUPPORTED = ("address", "account", "ray_port")

_DEVICE_LIMITS = {"npu": "huawei.com/Ascend910", "cuda": "nvidia.com/gpu"}
# The image decides which Ray runs. Told of an older one, the operator would probe a pod's health with `wget`.
_OLDEST_RAY = "2.53.0"


def render(job: Job) -> Rendered:
    settings, run = job.settings, job.run
    if not job.image:
        raise ConfigError(f"KubeRay needs an image. Set {job.spell('image')} to REGISTRY/NAME.")
    if run.device == "cpu":
        raise ConfigError("A CPU run stays on one machine. Use --to ray for it.")
    job.refuse_mounts("weka://", scheduler="KubeRay")
    node = {"rayStartParams": _start_parameters(job), "template": {"spec": _pod(job)}}
    workers = {"groupName": "workers", **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), run.nnodes - 1)}
    spec = {
        "entrypoint": NODE_COMMAND,
        "shutdownAfterJobFinishes": True,
        "backoffLimit": settings.max_restarts if settings.preemptible else 0,
        "activeDeadlineSeconds": settings.time_limit_hours and math.ceil(settings.time_limit_hours * 3600),
        "rayClusterSpec": {
            "rayVersion": _OLDEST_RAY,
            "authOptions": {"mode": "token"},
            "headGroupSpec": node,
            "workerGroupSpecs": [workers | node] if run.nnodes > 1 else [],
        },
    }
    metadata = {
        "name": job.spec.id,
        "namespace": settings.namespace,
        "annotations": {"ocr-train/name": job.name},
        "labels": settings.queue and {"kueue.x-k8s.io/queue-name": settings.queue},
    }
    document = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec}
    return Rendered(as_json(document), ("kubectl", "create", "--filename=-"))


def _start_parameters(job: Job) -> dict[str, str]:
    count = job.run.devices_per_node
    # The operator pastes these into a shell command, and does not count Ascend devices itself.
    if job.run.device == "npu":
        return {"resources": json.dumps(json.dumps({"NPU": count}))}
    return {"num-gpus": str(count)}


def _pod(job: Job) -> dict[str, Any]:
    settings = job.settings
    limits = {
        settings.device_resource or _DEVICE_LIMITS[job.run.device]: job.run.devices_per_node,
        "cpu": settings.cpus_per_node,
        "memory": settings.memory_gib and f"{settings.memory_gib}Gi",
    }
    volumes: list[dict[str, Any]] = [
        {"name": "shared-mem", "emptyDir": {"medium": "Memory", "sizeLimit": f"{job.shared_memory_gib}Gi"}}
    ]
    mounts = [{"name": "shared-mem", "mountPath": "/dev/shm"}]
    for number, mount in enumerate(settings.mounts):
        claim = mount.source.removeprefix("pvc://")
        on_host = {"hostPath": {"path": mount.source}}
        source = on_host if claim == mount.source else {"persistentVolumeClaim": {"claimName": claim}}
        volumes.append({"name": f"mount-{number}", **source})
        mounts.append({"name": f"mount-{number}", "mountPath": mount.target})
    container = {
        "name": "ray",
        "image": job.image,
        "workingDir": job.working_folder,
        "env": _environment(job),
        "resources": {"limits": limits},
        "volumeMounts": mounts,
    }
    return {"containers": [container], "volumes": volumes, "priorityClassName": settings.priority}


def _environment(job: Job) -> list[dict[str, Any]]:
    # Kubernetes expands $(NAME) in a value, and reads $$ as $.
    entries: list[dict[str, Any]] = [
        {"name": name, "value": value.replace("$", "$$")} for name, value in job.variables.items()
    ]
    for variable, secret in job.settings.secrets.items():
        name, _, key = secret.partition("/")
        if name != name.lower() or "_" in name:
            raise ConfigError(
                f"{variable} needs the name of a Kubernetes secret in {job.spell('secrets')}: SECRET[/KEY]."
            )
        entries.append({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key or variable}}})
    return entries

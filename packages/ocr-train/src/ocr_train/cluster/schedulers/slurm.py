"""A job as a script for `sbatch`. With an image it needs the Pyxis plug-in."""

import math
import re
import shlex
import sysconfig
from itertools import chain

from ocr_schema import ConfigError
from ocr_train.cluster.job import Job, Rendered
from ocr_train.cluster.job_spec import NODE_COMMAND
from ocr_train.launch.ray_nodes import HOSTS_VARIABLE

UNSUPPORTED = ("address", "namespace", "shared_memory_gib", "max_restarts")

_GRES = {"npu": "npu", "cuda": "gpu", "cpu": None}
_REQUEUE_IF_PREEMPTED = """\
# A grace time signals the tasks first, and Slurm may not requeue a job that has ended within it.
requeue_if_preempted() {
    if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --Format=PreemptTime) == [0-9]* ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
}
trap requeue_if_preempted ERR
"""


def render(job: Job) -> Rendered:
    values, switches = _values(job), _switches(job)
    directives = [*(f"--{name}={_quoted(value)}" for name, value in values.items()), *switches]
    lines = ["#!/bin/bash", *(f"#SBATCH {directive}" for directive in directives)]
    lines += ["# shellcheck disable=SC2016,SC2089,SC2090,SC1003,SC1112", "set -euo pipefail", ""]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in job.variables.items()]
    if not job.image:
        lines.append(f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"')
    lines += [
        f'{HOSTS_VARIABLE}=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | paste -sd, -)',
        f"export {HOSTS_VARIABLE}",
    ]
    if job.run.method == "grpo" and "RAY_AUTH_TOKEN" not in job.settings.secrets:
        lines += [r"RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')", "export RAY_AUTH_TOKEN"]
    on_each_node = f'exec {NODE_COMMAND} --node-rank "$SLURM_NODEID" --head-host "${{{HOSTS_VARIABLE}%%,*}}"'
    lines += ["", *([_REQUEUE_IF_PREEMPTED] if job.settings.preemptible else [])]
    lines += [f"srun {shlex.join(_step_options(job))} \\", f"    bash -c {shlex.quote(on_each_node)}", ""]
    # A site's SBATCH_PARTITION and its like outrank the script's lines, and only the command line outranks those.
    options = (f"--{name}={value}" for name, value in values.items())
    return Rendered("\n".join(lines), ("sbatch", "--parsable", *options, *switches))


def _values(job: Job) -> dict[str, str]:
    settings, run = job.settings, job.run
    gres = settings.device_resource or _GRES[run.device]
    default_memory = None if settings.cpus_per_node else 0  # with 0, the job gets all of a node's
    values = {
        "job-name": job.name,
        "nodes": run.nnodes,
        "ntasks-per-node": 1,
        "gres": gres and f"{gres}:{run.devices_per_node}",
        "cpus-per-task": settings.cpus_per_node,
        "mem": f"{settings.memory_gib}G" if settings.memory_gib else default_memory,
        "partition": settings.queue,
        "account": settings.account,
        "qos": settings.priority,
        "time": settings.time_limit_hours and math.ceil(settings.time_limit_hours * 60),
        # Otherwise a requeued job would overwrite the log of its earlier life.
        "open-mode": "append",
        # Secrets travel in the environment.
        "export": "ALL",
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def _switches(job: Job) -> list[str]:
    whole_nodes = [] if job.settings.cpus_per_node else ["--exclusive"]
    return [*whole_nodes, "--requeue" if job.settings.preemptible else "--no-requeue"]


def _quoted(value: str) -> str:
    """Quote for sbatch, which reads these lines by rules of its own."""
    return value if re.fullmatch(r"[\w.:-]+", value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _step_options(job: Job) -> list[str]:
    settings = job.settings
    # Node 0 exports and evaluates after the others have ended. A site's WaitTime would kill it for that.
    options = ["--kill-on-bad-exit=1", "--wait=0", "--export=ALL"]
    if settings.cpus_per_node:  # srun does not inherit it from sbatch
        options.append(f"--cpus-per-task={settings.cpus_per_node}")
    if job.image:
        # Pyxis lets the image's own variables win over all but these.
        options += [f"--container-image={_for_enroot(job.image)}", f"--container-env={','.join(job.variables)}"]
    if job.working_folder:
        options.append(f"--container-workdir={job.working_folder}")
    if settings.mounts:
        options.append(f"--container-mounts={_mounts(job)}")
    return options


def _for_enroot(image: str) -> str:
    registry, _, rest = image.partition("/")
    return f"{registry}#{rest}" if rest and re.fullmatch(r"localhost|\w[\w-]*[.:][\w.:-]+", registry) else image


def _mounts(job: Job) -> str:
    if not job.image:
        raise ConfigError(
            f"Without {job.spell('image')}, a job sees the nodes' own folders. Unset {job.spell('mounts')}."
        )
    job.refuse_mounts("pvc://", "weka://", scheduler="Slurm")
    pairs = [(mount.source, mount.target) for mount in job.settings.mounts]
    for path in chain(*pairs):
        if re.search(r"[,:\s\\]", path):
            raise ConfigError(f"Pyxis cannot mount {path!r}: no comma, colon, space or backslash. Mount its parent.")
    return ",".join(map(":".join, pairs))

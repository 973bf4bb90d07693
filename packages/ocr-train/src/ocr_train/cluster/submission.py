"""From a resolved run to a job in a scheduler's queue."""

import logging
import os
import re
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ocr_schema import ConfigError, OcrError
from ocr_train.checks.hydra_keys import check_overrides, compose_config, plan_keys
from ocr_train.checks.settings import check_settings
from ocr_train.cluster.image import plan_image
from ocr_train.cluster.job import Job, JobSettings
from ocr_train.cluster.job_spec import JOB_SPEC_VARIABLE, JobSpec
from ocr_train.cluster.schedulers import beaker, kuberay, ray_jobs, slurm
from ocr_train.installation import verl_mismatch
from ocr_train.launch.process import path_with_our_commands
from ocr_train.launch.ray_environment import client_variables
from ocr_train.settings import AnyRun

Scheduler = Literal["ray", "slurm", "kuberay", "beaker"]

_SCHEDULERS = {"ray": ray_jobs, "slurm": slurm, "kuberay": kuberay, "beaker": beaker}
# They shape a run without being among its settings.
_PASSED_ON = ("OCR_DATA_ROOT", "OCR_CKPT_ROOT", "WANDB_MODE", "WANDB_BASE_URL")
# Each node puts in its own.
_FROM_THE_SCHEDULER = {"ray_address", "node_rank", "master_addr"}
# KubeRay allows a name of 47 characters, and seven are the suffix.
_MOST_NAME_CHARACTERS = 40

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Submission:
    """A job that is rendered for one scheduler, and ready for `submit_job`."""

    scheduler: Scheduler
    id: str
    """The job's name on Ray, KubeRay and Beaker. Slurm gives it a number."""
    spec: str
    """A batch script, or JSON."""
    client: tuple[str, ...]
    """The command that submits `spec` on its standard input."""
    image: str | None
    build_script: str | None
    """Shell commands that build and push the image first."""
    secrets_from_shell: tuple[str, ...]
    """The variables that the job inherits from the process that submits it."""


def plan_submission(run: AnyRun, scheduler: Scheduler, *, settings: JobSettings | None = None) -> Submission:
    """Render the job. Nothing is built, written or sent, and the run's files need not be on this machine."""
    settings, module = settings or JobSettings(), _SCHEDULERS[scheduler]
    given = settings.model_dump(exclude_defaults=True)
    if unsupported := [settings._spell(name) for name in module.UNSUPPORTED if name in given]:
        raise ConfigError(f"{scheduler} does not support {', '.join(unsupported)}. Leave that out of this job.")
    check_before_queueing(run, preemptible=settings.preemptible)
    name = " ".join((settings.name or run.name).split())
    spec = JobSpec(
        id=_unique_id(name),
        method=run.method,
        settings=run.model_dump(mode="json", exclude=_FROM_THE_SCHEDULER),
        origins={name: origin for name, origin in run.origins.items() if name not in _FROM_THE_SCHEDULER},
        syncs=settings.syncs,
        secrets=tuple(settings.secrets),
        start_timeout_seconds=settings.start_timeout_minutes * 60,
        ray_port=settings.ray_port,
        restarts=settings.max_restarts if settings.preemptible and scheduler == "ray" else 0,
    )
    image = plan_image(settings.image, device=run.device, skip_build=settings.skip_build) if settings.image else None
    reference, build_script = image or (None, None)
    inherited = {variable: os.environ[variable] for variable in _PASSED_ON if os.environ.get(variable)}
    variables = inherited | settings.env | {JOB_SPEC_VARIABLE: spec.as_text()}
    rendered, client = module.render(Job(run, settings, name, spec, reference, variables))
    if reference:
        _check_output_lasts(run, settings, scheduler)
    from_shell = spec.secrets if scheduler == "slurm" else ()
    return Submission(scheduler, spec.id, rendered, client, reference, build_script, from_shell)


def submit_job(submission: Submission) -> str:
    """Build and push the image if that is planned, submit the job, and return what the scheduler's client said."""
    variables = {**os.environ, "PATH": path_with_our_commands(), **client_variables()}
    client = "ray" if submission.scheduler == "ray" else submission.client[0]
    if not shutil.which(client, path=variables["PATH"]):
        raise OcrError(f"`{client}` is not on PATH. Install it, or take the spec elsewhere with --dry-run.")
    if missing := [name for name in submission.secrets_from_shell if not os.environ.get(name)]:
        raise ConfigError(f"Slurm takes a job's secrets from this shell, which lacks {', '.join(missing)}. Export it.")
    if submission.build_script:
        build = ["bash", "-o", "pipefail", "-c", submission.build_script]
        if status := subprocess.run(build, stdout=2, check=False).returncode:
            raise OcrError(
                f"Building and pushing {submission.image} ended with status {status}, and nothing was submitted. "
                "If the registry has that image already, pass --skip-build."
            )
    result = subprocess.run(
        submission.client, input=submission.spec, env=variables, stdout=subprocess.PIPE, encoding="utf-8", check=False
    )
    if result.returncode:
        raise OcrError(f"`{client}` did not submit the job. Its reason is above. {result.stdout.strip()}".strip())
    return result.stdout.strip()


def _check_output_lasts(run: AnyRun, settings: JobSettings, scheduler: Scheduler) -> None:
    outputs = {"ckpts_dir": run.ckpts_dir, "export_dir": None if run.push_to else run.export_dir}
    for setting, folder in outputs.items():
        if not folder or any(Path(os.path.normpath(folder)).is_relative_to(one.target) for one in settings.mounts):
            continue
        lost = f"{run.spell(setting)} {folder} is under no mount, so what is saved there would end with the container."
        # A Slurm site often mounts its shared disks into every container.
        if scheduler == "slurm" or "disk" in run.allow:
            _logger.warning("%s Set %s, unless the cluster mounts it for you.", lost, settings._spell("mounts"))
        else:
            mounts, allow = settings._spell("mounts"), run.spell("allow", "disk")
            raise ConfigError(f"{lost} Set {mounts}, or use {allow} if the cluster mounts it for you.")


def _unique_id(name: str) -> str:
    """Return a name that all of the schedulers take: a DNS label that starts with a letter."""
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
    stem = words if words[:1].isalpha() else f"ocr-{words}"
    return f"{stem[:_MOST_NAME_CHARACTERS].rstrip('-')}-{secrets.token_hex(3)}"


def check_before_queueing(run: AnyRun, *, preemptible: bool) -> None:
    """Refuse a job before it waits in a queue, if the fault does not depend on the nodes' files or packages."""
    findings = [*check_settings(run), *check_overrides(run)]
    if run.overrides and find_spec("verl") and not verl_mismatch():
        findings += compose_config(plan_keys(run))[1]
    errors = [f"[{one.check}] {one.message}" for one in findings if one.level == "error" and one.check not in run.allow]
    if preemptible and run.resume_mode == "disable":
        errors.append(
            f"A preemptible job must resume from its last checkpoint. Use {run.spell('resume_mode', 'auto')}."
        )
    if preemptible and run.save_every_steps is None:
        errors.append(
            f"A preemptible job would start over each time, as it saves once. Set {run.spell('save_every_steps')}."
        )
    if errors:
        raise ConfigError("\n".join(errors))

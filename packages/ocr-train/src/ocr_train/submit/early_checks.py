"""Refuse a job before it waits in a queue, where the fault does not depend on the nodes' files or packages."""

from importlib.util import find_spec

from ocr_schema import ConfigError
from ocr_train.checks.hydra_keys import check_overrides, compose_config, plan_keys
from ocr_train.checks.settings import check_settings
from ocr_train.settings.methods import AnyRun
from ocr_train.versions import verl_mismatch


def check_before_queueing(run: AnyRun, *, preemptible: bool) -> None:
    findings = [*check_settings(run), *check_overrides(run)]
    if run.overrides and find_spec("verl") and not verl_mismatch():
        findings += compose_config(plan_keys(run))[1]
    errors = [f"[{one.check}] {one.message}" for one in findings if one.level == "error" and one.check not in run.allow]
    if preemptible and run.resume_mode == "disable":
        errors.append("A preemptible job must resume from its last checkpoint. Set RESUME_MODE=auto.")
    if preemptible and run.save_every_steps is None:
        errors.append("A preemptible job that saves only its last step would start over each time. Set SAVE_FREQ.")
    if errors:
        raise ConfigError("\n".join(errors))

"""Check a run, write it down, and wait for VERL to train it."""

import logging
import os
import resource
import secrets
import shutil
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from ocr_ckpt import find_checkpoint, sync_records
from ocr_schema import ConfigError, OcrError, StoreError, View
from ocr_schema.disk import write_atomically
from ocr_train.checks.report import CheckReport
from ocr_train.checks.run import check_run
from ocr_train.data.files import list_parquet_files, views_of
from ocr_train.export.base_files import keep_base_files, local_folder
from ocr_train.export.checkpoint import model_folder_of
from ocr_train.export.random_models import write_random_model
from ocr_train.installation import require_verl, verl_mismatch
from ocr_train.launch import cpu_run, history
from ocr_train.launch.cause import cause_of_death
from ocr_train.launch.history import with_model_folder
from ocr_train.launch.plan import LaunchPlan, plan_launch, require_rendezvous
from ocr_train.launch.process import run_logged
from ocr_train.launch.ray_environment import client_variables
from ocr_train.launch.ray_nodes import wait_for_nodes
from ocr_train.launch.record import RunRecord
from ocr_train.launch.recording import record_of, recording_steps, write_record
from ocr_train.launch.slack import post_to_slack
from ocr_train.launch.speed_ups import image_cache_of
from ocr_train.launch.verl_values import DROPPED_ROWS, INITIAL_MODEL
from ocr_train.post_training import Ending, run_post_training
from ocr_train.settings import AnyRun

_logger = logging.getLogger(__name__)

# Data workers hand each tensor over as an open file.
_OPEN_FILES = 32768


@dataclass(frozen=True)
class TrainingResult:
    """What `train` did: the launch's record and folder, its last step, and the post-training results."""

    record: RunRecord
    launch_folder: Path
    """Holds `run.json`, `check.json`, `metrics.jsonl` and `output.log`."""
    last_step: int | None
    """None where this node does not see a whole checkpoint, as when the nodes share no disk."""
    already_finished: bool = False
    """An earlier launch had trained the run to its end, so nothing was started."""
    ending: Ending = field(default_factory=Ending)


def train(
    run: AnyRun, *, must_resume: bool = False, on_progress: Callable[[int, int], None] | None = None
) -> TrainingResult:
    """Check the run, run VERL to the end with its output on stderr, then export, evaluate and push if it asks.

    Called again, it resumes; with `must_resume`, it does nothing else. The run's views cannot be rebuilt meanwhile.
    `on_progress` follows the check of the rows.
    """
    try:
        if must_resume and history.resume_folder(run) is None:
            raise ConfigError(
                f"{run.ckpts_dir} has no step to resume from. Correct it, or set {run.spell('resume_from')}."
            )
        result = _train(run, on_progress)
        if run.rank == 0:
            result = replace(result, ending=run_post_training(run))
    except Exception as error:
        post_to_slack(f"{_title(run)} failed on {socket.gethostname()}: {error}")
        raise
    if run.rank == 0 and not result.already_finished:
        post_to_slack(f"{_title(run)} finished. Last saved step: {result.last_step or 'none'}, in {run.ckpts_dir}")
    return result


def _train(run: AnyRun, on_progress: Callable[[int, int], None] | None) -> TrainingResult:
    require_rendezvous(run)
    if mismatch := verl_mismatch():
        raise OcrError(mismatch)
    given_model = run.model_path
    run, unexported = with_model_folder(run)
    if unexported:
        _logger.warning("Exporting %s to %s first.", unexported.record.reference, run.model_path)
        model_folder_of(unexported, trust_remote_code=run.trust_remote_code)
    views = views_of(list_parquet_files([*run.train_files, *run.validation_files]))
    with ExitStack() as held:
        for view in views:
            held.enter_context(view.in_use())
        report = check_run(run, on_progress=on_progress)
        _report_findings(report)
        require_verl(run.method)
        if report.finished:
            return _earlier_result(run, report)

        if run.device == "cpu":  # where VERL works offline
            local_folder(run.model_path, with_weights=not run.random_weights)
        fresh_id = {} if history.resumed_wandb_run(run) else {"WANDB_RUN_ID": secrets.token_hex(6)}
        plan = replace(plan_launch(_without_idle_cache(run, report), environment=fresh_id | dict(os.environ)), run=run)
        record = _record_launch(plan, views, report, None if given_model == run.model_path else given_model)
        if run.method == "grpo" and run.cluster_address:
            wait_for_nodes(run, run.cluster_address, timeout_seconds=run.node_wait_seconds)
        if run.random_weights:
            held.callback(shutil.rmtree, plan.folder / INITIAL_MODEL, ignore_errors=True)
            write_random_model(run, plan.folder / INITIAL_MODEL)
        if run.rank == 0:
            shutil.rmtree(image_cache_of(run), ignore_errors=True)  # that of a launch that was killed
            held.callback(shutil.rmtree, image_cache_of(run), ignore_errors=True)
            start = f"resumed from step {report.resume_step}" if report.resume_step else "started"
            post_to_slack(f"{_title(run)} {start}: {report.steps} steps on {run.world_size} x {run.device}")
        with recording_steps(plan, record):
            _run(plan)
    last_step = _last_step(run)
    in_our_hands = run.trains and not (run.entry_point or run.has_custom_dataset)
    if in_our_hands and last_step and report.steps and last_step < report.steps:
        raise OcrError(
            f"VERL ended, but saved step {last_step} last, not {report.steps}. See {plan.folder}/output.log."
        )
    return TrainingResult(record, plan.folder, last_step)


def _without_idle_cache(run: AnyRun, report: CheckReport) -> AnyRun:
    """Turn the image cache off for a run that sees each row only once, which only the check can tell."""
    ends_in_first_epoch = report.steps and report.train_rows and report.steps * run.batch_size <= report.train_rows
    return run.model_copy(update={"image_cache_gib": 0}) if ends_in_first_epoch else run


def _title(run: AnyRun) -> str:
    return f"{run.method.upper()} run {run.name}"


def _report_findings(report: CheckReport) -> None:
    for finding in report.findings:
        if finding.level != "error":
            _logger.warning("Not checked: %s" if finding.level == "unchecked" else "%s", finding.message)
    if errors := report.errors:
        raise ConfigError("\n".join(f"[{finding.check}] {finding.message}" for finding in errors))


def _earlier_result(run: AnyRun, report: CheckReport) -> TrainingResult:
    """A scheduler may repeat a command that had just finished, and that is no failure."""
    if run.rank == 0:
        try:
            sync_records(Path(run.ckpts_dir), mirror=False)  # it may have been killed before its last record
        except StoreError as problem:
            _logger.warning("%s", problem)
    record = RunRecord.read(Path(run.ckpts_dir, "run.json"))
    folder = Path(run.ckpts_dir, "launches", Path(record.environment["VERL_FILE_LOGGER_PATH"]).parent.name)
    return TrainingResult(record, folder, report.resume_step, already_finished=True)


def _record_launch(plan: LaunchPlan, views: list[View], report: CheckReport, model_reference: str | None) -> RunRecord:
    record = record_of(plan, views=views, data_fingerprint=report.data_fingerprint, model_reference=model_reference)
    try:
        write_record(record, plan)
        write_atomically(plan.folder / "check.json", report.model_dump_json(indent=1, exclude={"dropped"}).encode())
        if plan.run.overlong_rows == "drop":
            lines = "".join(f"{row.model_dump_json()}\n" for row in report.dropped)
            write_atomically(plan.folder / DROPPED_ROWS, lines.encode())
        if plan.run.trains and plan.run.rank == 0:
            keep_base_files(plan.run, views_of(list_parquet_files(plan.run.train_files)))
        if plan.run.device == "cpu":
            cpu_run.prepare(plan.folder)
    except OSError as error:
        remedy = f"Choose another {plan.run.spell('ckpts_dir')}."
        raise StoreError(f"Cannot write to {plan.run.ckpts_dir}: {error.strerror}. {remedy}") from None
    return record


def _run(plan: LaunchPlan) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES and plan.run.device != "cpu":
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_OPEN_FILES, hard) if hard > 0 else _OPEN_FILES, hard))
    log = plan.folder / "output.log"
    joining = client_variables() if plan.run.cluster_address else {}
    variables = {**os.environ, **joining, **plan.environment}
    has_private_ray = plan.run.method == "grpo" and plan.run.device == "cpu" and not plan.run.cluster_address
    with ExitStack() as servers:
        if has_private_ray:
            variables |= servers.enter_context(cpu_run.fork_server(variables))
        status = run_logged(plan.command, variables, log)
    if -status in (signal.SIGTERM, signal.SIGINT):
        raise OcrError(
            f"The run was stopped by {signal.Signals(-status).name}, as by a time limit or Ctrl-C. "
            "The same command resumes it from its last saved step."
        )
    if status:
        # A process that a signal ended has had no time to say why, and its log may hold errors that it lived through.
        cause = f"The trainer got signal {-status}: {signal.strsignal(-status)}." if status < 0 else cause_of_death(log)
        cause = plan.run.spell.within(cause or "")
        raise OcrError(
            f"VERL ended with status {status}. Its output is in {log}. "
            "Once the cause is put right, the same command resumes the run." + (f"\nCause: {cause}" if cause else "")
        )


def _last_step(run: AnyRun) -> int | None:
    try:
        return find_checkpoint(Path(run.ckpts_dir)).step
    except StoreError:
        return None

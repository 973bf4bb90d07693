"""All the checks of a run, in the order in which each needs the one before."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ocr_ckpt import RecordedCheckpoint, find_checkpoint
from ocr_schema import OcrError
from ocr_train.checks import hydra_keys
from ocr_train.checks.data import RowSurvey
from ocr_train.checks.family import check_processor_options, check_weights_of_profiles
from ocr_train.checks.files import Split, check_mixture, check_views, fingerprint_of, open_split
from ocr_train.checks.loader import check_loader
from ocr_train.checks.machine import check_disk, check_machine
from ocr_train.checks.memory import check_memory
from ocr_train.checks.model import Model, check_model_folder, load_model
from ocr_train.checks.post_training import check_post_training
from ocr_train.checks.report import CheckReport, Finding, error, unchecked, warning
from ocr_train.checks.resume import check_resume, find_resume, rows_were_checked
from ocr_train.checks.reward import check_reward
from ocr_train.checks.settings import check_settings, check_steps
from ocr_train.checks.tokens import TokenCounter
from ocr_train.export.base_files import local_folder
from ocr_train.installation import trl_conflict, verl_mismatch
from ocr_train.launch.history import with_model_folder
from ocr_train.settings import AnyRun


def check_run(
    run: AnyRun, *, on_progress: Callable[[int, int], None] | None = None, show_row: int | None = None
) -> CheckReport:
    """Report what would stop or spoil the run, and what could not be checked. Nothing is written.

    `on_progress` is called with the rows read and the rows in all. With `show_row`, the report holds that training row
    as the trainer sees it.
    """
    try:
        run, unexported = with_model_folder(run)
    except OcrError as problem:
        return CheckReport(findings=(error("model", f"{run.spell('model_path')} is {run.model_path}. {problem}"),))
    if not Path(run.model_path).is_absolute():
        with suppress(OcrError, ImportError):  # which `load_model` reports
            local_folder(run.model_path)  # what follows asks for the model's family
    findings = [*check_settings(run), *check_machine(run), *hydra_keys.check_overrides(run)]
    resume, problems = find_resume(run)
    findings += problems
    config, model = _load_config_and_model(_before_export(run, unexported, findings) if unexported else run, findings)
    findings += check_post_training(run)

    train, problems = open_split(run, run.train_files, run.max_train_rows)
    val, val_problems = open_split(run, run.validation_files, run.max_val_rows)
    findings += [*problems, *val_problems]
    if train is None or val is None:
        return _report(run, [*findings, unchecked("rows", "The rows, until every file opens.")])
    findings += check_views(run, [*train.files, *val.files], resuming=resume is not None)
    findings += check_mixture(run, train)
    option_problems: list[Finding] = []
    if model:
        option_problems += check_processor_options(run, model.processor, [*train.files, *val.files])
        findings += [*option_problems, *check_weights_of_profiles(run, model.config.model_type, train.files)]

    survey = RowSurvey(run, _token_counter(run, None if option_problems else model, config, findings))
    passed_before = resume is not None and rows_were_checked(run, resume)
    of_rows = list(survey.check(train, val, passed_before, on_progress))
    failed = {one.check for one in option_problems + of_rows if one.level == "error"}
    row, of_loader = check_loader(run, config, model, train, show_row, rows_are_valid=failed <= {"length", "overlap"})
    findings += [*of_rows, *of_loader]
    if run.method == "grpo" and config is not None and model:
        findings += check_reward(run, config, model.tokenizer, survey.reward_sample)
    elif run.method == "grpo":
        findings.append(unchecked("reward", "The reward, until VERL's config and the model load."))
    findings += _check_lineage(train, val)
    is_all_measured = not any(one.level == "unchecked" and one.check in ("rows", "length") for one in findings)
    findings += check_memory(run, model, survey.longest if is_all_measured else None)

    train_rows = train.places(survey.dropped, survey.dropped_counts["train"])
    val_rows = val.places(survey.dropped, survey.dropped_counts["val"])
    findings += check_steps(run, train_rows, val_rows)
    steps_per_epoch = train_rows // run.batch_size
    steps = run.steps or (run.epochs or 1) * steps_per_epoch
    fingerprint = fingerprint_of(train, [(Path(file), row) for file, row in survey.dropped])
    finished, resume_step = False, resume.step if resume else None
    if resume:
        finished, problems = check_resume(run, resume, fingerprint, steps)
        findings += problems
    findings += check_disk(run, model, done=resume_step or 0, steps=steps, steps_per_epoch=steps_per_epoch)
    return _report(
        run,
        findings,
        train_rows=train_rows,
        val_rows=val_rows,
        longest_row_tokens=survey.longest,
        steps=steps,
        resume_step=resume_step,
        finished=finished,
        data_fingerprint=fingerprint,
        dropped=tuple(survey.dropped.values()),
        row=row,
    )


def _report(run: AnyRun, findings: list[Finding], **facts: Any) -> CheckReport:
    allowed = []
    for finding in dict.fromkeys(findings):
        is_allowed = finding.level == "error" and finding.check in run.allow
        allowed.append(warning(finding.check, finding.message, finding.rows) if is_allowed else finding)
    order = ("error", "warning", "unchecked")
    return CheckReport(findings=tuple(sorted(allowed, key=lambda finding: order.index(finding.level))), **facts)


def _before_export(run: AnyRun, step: RecordedCheckpoint, findings: list[Finding]) -> AnyRun:
    """Check the config and the processor that the step was saved with, since checking writes nothing."""
    findings.append(unchecked("model", f"The weights of {step.record.reference}, which a launch exports first."))
    folder = find_checkpoint(step.folder).weights_folder / "huggingface"
    return run.model_copy(update={"model_path": str(folder), "random_weights": True})


def _load_config_and_model(run: AnyRun, findings: list[Finding]) -> tuple[Any | None, Model | None]:
    is_valid = not any(finding.level == "error" for finding in findings)
    folder_problems = list(check_model_folder(run))
    findings += folder_problems
    if mismatch := verl_mismatch():
        findings.append(error("combination", mismatch))
        return None, None
    if conflict := trl_conflict():
        findings.append(error("combination", conflict))
    if not all(map(find_spec, ("verl", "torch", "transformers", "qwen_vl_utils"))):
        findings.append(unchecked("keys", "Hydra's keys and the model: VERL is not installed. Add the `cpu` extra."))
        return None, None
    config, problems = hydra_keys.compose_config(hydra_keys.plan_keys(run))
    findings += problems
    if config is not None and is_valid:  # or VERL would say again, less plainly, what has been found
        findings += hydra_keys.validate_with_verl(run, config)
    if folder_problems:
        return config, None
    model, problems = load_model(run)
    findings += problems
    return config, model


def _token_counter(
    run: AnyRun, model: Model | None, config: Any | None, findings: list[Finding]
) -> TokenCounter | None:
    if model is None:
        findings.append(unchecked("length", "The rows' lengths, without the model's tokenizer."))
        return None
    data = config.data if config is not None else {}
    counter = TokenCounter(
        model.tokenizer,
        model.processor,
        as_prompt=run.method == "grpo",
        template_options=data.get("apply_chat_template_kwargs"),
        image_options=data.get("mm_processor_kwargs") if run.method == "grpo" else None,
    )
    if counter.has_vision and not counter.counts_images:
        findings.append(unchecked("length", "The images' tokens: this model has no family that counts them."))
    return counter


def _check_lineage(train: Split, val: Split) -> Iterator[Finding]:
    if bare := [part.file for split in (train, val) for part in split.parts if "document_id" not in part.columns]:
        more = f" and {len(bare) - 1} more" if len(bare) > 1 else ""
        yield unchecked("stale", f"Whether {bare[0]}{more} is stale or shares documents: it is not from a view.")

"""`sft`, `grpo`, `dpo` and `resume`, and `check` for each method, which all take the same options."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, get_args

import typer
from rich.table import Column, Table

import ocr_train
from ocr_schema.progress import showing_step
from ocr_train.cli.checking import show_report
from ocr_train.cli.options import Method, RunOptions, with_option_groups
from ocr_train.cli.output import AsJson, console, show

if TYPE_CHECKING:
    from ocr_train.settings import AnyRun

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print where each changed value came from and the exact command, and stop.")
]
ShowRow = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Print this training row as the trainer sees it. The first is 0.")
]


def _training_command(method: Method, summary: str, *, must_resume: bool = False) -> Callable[..., None]:
    def command(options: RunOptions, dry_run: DryRun = False, as_json: AsJson = False) -> None:
        if dry_run:
            _show_plan(options.resolve(method), as_json=as_json)
        else:
            _train(options.resolve(method), as_json=as_json, must_resume=must_resume)

    return _as_command(command, method, summary)


def _as_command(command: Callable[..., None], method: Method, summary: str) -> Callable[..., None]:
    command.__name__, command.__doc__ = method, summary
    return with_option_groups(command, without=[] if method == "dpo" else ["cache_only"])


def _train(run: "AnyRun", *, as_json: bool, must_resume: bool) -> None:
    with showing_step("Checking", "rows") as on_progress:
        result = ocr_train.train(run, must_resume=must_resume, on_progress=on_progress)
    facts: dict[str, object] = {
        "checkpoints": run.ckpts_dir,
        "last_step": result.last_step,
        "config_hash": result.record.config_hash,
        "launch_folder": result.launch_folder,
        "already_finished": result.already_finished,
    }
    ending = result.ending
    asked: dict[str, object] = {"model": ending.model_folder, "pushed_to": ending.pushed_to}
    asked |= {"score": ending.evaluation.overall.score if ending.evaluation else None}
    show(facts | {name: value for name, value in asked.items() if as_json or value is not None}, as_json=as_json)


def _check_command(method: Method) -> Callable[..., None]:
    def command(
        options: RunOptions, show_row: ShowRow = None, dry_run: DryRun = False, as_json: AsJson = False
    ) -> None:
        run = options.resolve(method)
        if dry_run:
            _show_plan(run, as_json=as_json)
            return
        with showing_step("Checking", "rows") as on_progress:
            report = ocr_train.check_run(run, on_progress=on_progress, show_row=show_row)
        show_report(report, as_json=as_json)

    return _as_command(command, method, f"Check what `ocr-train {method}` would run.")


def _show_plan(run: "AnyRun", *, as_json: bool) -> None:
    plan, settings = ocr_train.plan_launch(run), run.model_dump(mode="json")
    if as_json:
        facts = {"command": plan.command, "environment": plan.environment, "settings": settings}
        show(facts | {"origins": run.origins}, as_json=True)
        return
    values = settings | run.overridden
    table = Table(*(Column(name, overflow="fold") for name in ("Setting", "Value", "From")), box=None, pad_edge=False)
    for name, origin in run.origins.items():
        table.add_row(name, json.dumps(values[name], ensure_ascii=False, default=str), origin)
    # On stderr, so that stdout is a script.
    console(stderr=True).print(table, f"Everything else is from the {run.recipe} recipe for {run.device}.\n")
    print(plan.as_shell())


sft = _training_command("sft", "Fine-tune on labels, with VERL's SFT trainer under torchrun.")
grpo = _training_command("grpo", "Train on rewards, with VERL's GRPO on Ray and vLLM.")
dpo = _training_command("dpo", "Train on pairs of a better and a worse response, on VERL's SFT trainer.")


def resume(
    context: typer.Context,
    method: Annotated[Method, typer.Option(envvar="TRAINING_MODE")] = "grpo",
) -> None:
    """Run `sft`, `grpo` or `dpo` with the other arguments, but only to go on from a saved step."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(_training_command(method, "", must_resume=True))
    app(context.args, prog_name=f"ocr-train resume --method {method}")


check = typer.Typer(
    name="check", help="Find what would stop or spoil a run, without an accelerator.", no_args_is_help=True
)
for _method in get_args(Method):
    check.command()(_check_command(_method))

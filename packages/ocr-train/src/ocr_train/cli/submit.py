"""`submit`."""

import shlex
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

import ocr_train
from ocr_train.cli.options import Method, RunOptions, option_in, with_option_groups
from ocr_train.cli.output import AsJson, console, show

_option = partial(option_in, "The job", show_default=False)


@dataclass(frozen=True)
class JobOptions:
    """Each field has the name of its job setting."""

    name: Annotated[str | None, _option("The job's name.", show_default="the run's")] = None
    address: Annotated[str | None, _option("Ray's dashboard.", show_default="loopback")] = None
    queue: Annotated[str | None, _option("Slurm's partition, Beaker's cluster, or Kueue's queue.")] = None
    account: Annotated[str | None, _option("Slurm's account, or Beaker's budget.")] = None
    namespace: Annotated[str | None, _option("Kubernetes's namespace, or Beaker's workspace.")] = None
    priority: Annotated[str | None, _option("Slurm's QOS, a priority class, or Beaker's priority.")] = None
    preemptible: Annotated[bool | None, _option("Resume by itself after an interruption.", "--preemptible")] = None
    time_limit_hours: Annotated[float | None, _option("End the job after this long.")] = None
    image: Annotated[str | None, _option("A repository to build and push to, or an image with its tag.")] = None
    skip_build: Annotated[bool | None, _option("This commit's image is there already.", "--skip-build")] = None
    mounts: Annotated[list[str] | None, _option("May be repeated.", "--mount", metavar="SOURCE:TARGET")] = None
    shared_memory_gib: Annotated[int | None, _option("The size of /dev/shm.", show_default="64")] = None
    env: Annotated[list[str] | None, _option("A variable for every node.", metavar="NAME=VALUE")] = None
    secrets: Annotated[list[str] | None, _option("From a stored secret.", "--secret", metavar="NAME[=SECRET]")] = None
    syncs: Annotated[tuple[str, str] | None, _option("Copy a view to the nodes.", "--sync", metavar="VIEW DEST")] = None


@partial(with_option_groups, without=["ray_address"])
def submit(
    method: Annotated[Method, typer.Argument(show_default=False)],
    to: Annotated[
        Literal["ray", "slurm", "kuberay", "beaker"], _option("ray, slurm, kuberay or beaker.", metavar="<name>")
    ],
    options: RunOptions,
    flags: JobOptions,
    job: Annotated[Path | None, _option("A YAML file of the job's settings. Flags outrank it.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the job's spec, and stop.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send a run to Ray, Slurm, KubeRay or Beaker."""
    if any("=" not in pair for pair in flags.env or ()):
        raise typer.BadParameter("Write NAME=VALUE.", param_hint="--env")
    syncs = [{"view": flags.syncs[0], "to": flags.syncs[1]}] if flags.syncs else None
    job_flags = asdict(flags) | {"env": _pairs(flags.env), "secrets": _pairs(flags.secrets), "syncs": syncs}
    settings = ocr_train.JobSettings.load(job, flags=job_flags)
    plan = ocr_train.plan_submission(options.resolve(method), to, settings=settings)
    if not dry_run:
        facts = {"scheduler": to, "id": plan.id, "image": plan.image, "reply": ocr_train.submit_job(plan)}
        show({key: value for key, value in facts.items() if as_json or value}, as_json=as_json)
    elif as_json:
        show(asdict(plan), as_json=True)
    else:
        print(plan.spec, end="")
        if plan.build_script:
            console(stderr=True).print(f"First: {plan.build_script}", soft_wrap=True)
        console(stderr=True).print(f"The spec goes to: {shlex.join(plan.client)}", soft_wrap=True)


def _pairs(texts: list[str] | None) -> dict[str, str]:
    parts = (text.partition("=") for text in texts or ())
    return {name: value if equals else name for name, equals, value in parts}

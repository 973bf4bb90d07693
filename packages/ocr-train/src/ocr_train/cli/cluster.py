"""`cluster head`, `cluster worker`, and the `cluster run` that submitted jobs start."""

import shlex
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

from ocr_train.cli.options import Device, with_option_groups
from ocr_train.cli.output import AsJson, show

app = typer.Typer(help="Start the Ray cluster that GRPO runs on, one node at a time.", no_args_is_help=True)

DryRun = Annotated[bool, typer.Option("--dry-run", help="Print Ray's command, and stop.")]


@dataclass(frozen=True)
class NodeOptions:
    """The fields of `RayNode` that a head and a worker both have."""

    ray_arguments: Annotated[
        list[str] | None, typer.Argument(help="More options for `ray start`, after `--`.", show_default=False)
    ] = None
    device: Annotated[Device, typer.Option(help="cpu is for smoke runs, on loopback.")] = "npu"
    devices: Annotated[
        int | None,
        typer.Option("--devices-per-node", "--npus-per-node", envvar="NPUS_PER_NODE", min=1, show_default="8"),
    ] = None
    port: Annotated[int, typer.Option(envvar="RAY_PORT", min=1, max=65535, help="The head's port.")] = 6379
    node_ip_address: Annotated[
        str | None, typer.Option(envvar="NODE_IP_ADDRESS", help="This node's address.", show_default="Ray's choice")
    ] = None


@app.command()
@with_option_groups
def head(
    options: NodeOptions,
    dashboard: Annotated[bool, typer.Option(help="`submit --to ray` needs it.")] = True,
    dashboard_host: Annotated[str, typer.Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    dashboard_port: Annotated[int, typer.Option(envvar="RAY_DASHBOARD_PORT", min=1, max=65535)] = 8265,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run the head until you end it. It creates ~/.ray/auth_token, which the workers need too."""
    role = {"dashboard_host": dashboard_host if dashboard else None, "dashboard_port": dashboard_port}
    _start(asdict(options) | role, timeout_seconds=0, dry_run=dry_run, as_json=as_json)


@app.command()
@with_option_groups
def worker(
    head_address: Annotated[str, typer.Option(envvar="RAY_HEAD_ADDRESS", help="host or host:port.")],
    options: NodeOptions,
    timeout_seconds: Annotated[float, typer.Option(min=0, help="How long to wait for the head.")] = 600,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Join a head, and run until it has gone or you end this."""
    if not head_address:
        raise typer.BadParameter("It is empty. Give the head's address.", param_hint="--head-address")
    role = {"head_address": head_address}
    _start(asdict(options) | role, timeout_seconds=timeout_seconds, dry_run=dry_run, as_json=as_json)


def _start(fields: dict[str, Any], *, timeout_seconds: float, dry_run: bool, as_json: bool) -> None:
    from ocr_train.cluster.start import RayNode, run_node

    fields["ray_arguments"] = tuple(fields["ray_arguments"] or ())
    node = RayNode(**fields)
    if as_json:
        show({"command": node.command}, as_json=True)
    elif dry_run:
        print(shlex.join(node.command))
    if not dry_run:
        run_node(node, timeout_seconds=timeout_seconds)


@app.command(hidden=True)
def run(
    order: Annotated[str, typer.Option(envvar="OCR_TRAIN_JOB")],
    node_rank: Annotated[int | None, typer.Option(min=0, help="Unset, this is a Ray job.")] = None,
    head_host: str = "127.0.0.1",
) -> None:
    """Run a job that `submit` rendered."""
    from ocr_train.cluster.job_spec import JobSpec

    if node_rank is None:
        from ocr_train.cluster.ray_job import run_on_ray

        run_on_ray(JobSpec.from_text(order))
    else:
        from ocr_train.cluster.node_job import run_on_node

        run_on_node(JobSpec.from_text(order), rank=node_rank, head_host=head_host)

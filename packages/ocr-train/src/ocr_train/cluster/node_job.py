"""One node's part of a submitted job: check its secrets, copy its views, and train."""

import fcntl
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ocr_schema import ConfigError, OcrError, View
from ocr_train.cluster.job_spec import JobSpec
from ocr_train.cluster.start import RayNode, run_node, started_node
from ocr_train.launch.process import exit_on_signal, path_with_our_commands, run_to_end
from ocr_train.launch.ray_nodes import wait_for_nodes
from ocr_train.launch.slack import post_to_slack
from ocr_train.training import train


def prepare_node(spec: JobSpec) -> None:
    with failure_posted(spec):
        if missing := [name for name in spec.secrets if not os.environ.get(name)]:
            raise ConfigError(
                f"The job needs the secret {', '.join(missing)}, which is not set on {socket.gethostname()}. "
                "Export it where you call sbatch, or where Ray is started on each node."
            )
        sync_views(spec)


def run_on_node(spec: JobSpec, *, rank: int, head_host: str) -> None:
    """SFT and DPO run torchrun on every node. GRPO starts Ray on every node, and trains from the first."""
    with exit_on_signal(), ExitStack() as running:
        prepare_node(spec)
        if spec.method != "grpo":
            train(spec.run(node_rank=rank, master_addr=head_host))
            return
        run, timeout = spec.run(), spec.start_timeout_seconds
        if run.nnodes == 1:
            # Left to itself, Ray would join the submitter's RAY_ADDRESS, or another job's Ray on this node.
            train(spec.run(ray_address="local"))
            return
        address = f"{head_host}:{spec.ray_port}"
        node = RayNode(
            head_address=address if rank else None,
            device=run.device,
            devices=run.devices_per_node,
            port=spec.ray_port,
            dashboard_host=None,
        )
        with failure_posted(spec):
            if rank:
                run_node(node, timeout_seconds=timeout)
                return
            running.enter_context(started_node(node, timeout_seconds=timeout))
            wait_for_nodes(run, address, timeout_seconds=timeout)
        train(spec.run(ray_address=address))


@contextmanager
def failure_posted(spec: JobSpec) -> Iterator[None]:
    """Tell Slack of a job that fails around its training. `train` reports the training itself."""
    try:
        yield
    except (OcrError, OSError) as error:
        post_to_slack(f"{spec.method.upper()} job {spec.id} failed on {socket.gethostname()}: {error}")
        raise


def sync_views(spec: JobSpec) -> None:
    """Every node calls this. Nodes that share a disk take turns, and only the first of them copies."""
    for sync in spec.syncs:
        program = shutil.which("ocr-data", path=path_with_our_commands())
        if not program:
            raise OcrError("The job syncs data, but this node has no `ocr-data`. Install ocr-train's `sync` extra.")
        folder = Path(sync.to)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{folder.name}.synced").open("a+", encoding="utf-8") as receipt:
            fcntl.flock(receipt, fcntl.LOCK_EX)
            receipt.seek(0)
            # A restart must not copy again either: the view may have been rebuilt since the job's checkpoints.
            if spec.id in receipt.read().split() and (folder / View.MANIFEST).is_file():
                continue
            if status := run_to_end([program, "sync", "--", sync.view, sync.to], {}):
                raise OcrError(f"Copying {sync.view} to {sync.to} ended with status {status}. The cause is above.")
            receipt.write(f"{spec.id}\n")

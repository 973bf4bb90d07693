"""One node's part of a submitted job."""

import os
import socket
from contextlib import ExitStack

from ocr_schema import ConfigError
from ocr_train.cluster.children import exit_on_signal
from ocr_train.cluster.nodes import wait_for_nodes
from ocr_train.cluster.start import RayNode, run_node, started_node
from ocr_train.jobs.alerts import failure_posted
from ocr_train.jobs.order import Order
from ocr_train.jobs.sync import sync_views
from ocr_train.training import train


def prepare_node(order: Order) -> None:
    with failure_posted(order):
        _require_secrets(order)
        sync_views(order)


def _require_secrets(order: Order) -> None:
    if missing := [name for name in order.secrets if not os.environ.get(name)]:
        raise ConfigError(
            f"The job needs the secret {', '.join(missing)}, which is not set on {socket.gethostname()}. "
            "Export it where you call sbatch, or where Ray is started on each node."
        )


def run_on_node(order: Order, *, rank: int, head_host: str) -> None:
    """SFT and DPO run torchrun on every node. GRPO starts Ray on every node, and trains from the first."""
    with exit_on_signal(), ExitStack() as running:
        prepare_node(order)
        if order.method != "grpo":
            train(order.run(node_rank=rank, master_addr=head_host))
            return
        run, timeout = order.run(), order.start_timeout_seconds
        if run.nnodes == 1:
            # Left to itself, Ray would join the submitter's RAY_ADDRESS, or another job's Ray on this node.
            train(order.run(ray_address="local"))
            return
        address = f"{head_host}:{order.ray_port}"
        node = RayNode(
            head_address=address if rank else None,
            device=run.device,
            devices=run.devices_per_node,
            port=order.ray_port,
            dashboard_host=None,
        )
        with failure_posted(order):
            if rank:
                run_node(node, timeout_seconds=timeout)
                return
            running.enter_context(started_node(node, timeout_seconds=timeout))
            wait_for_nodes(
                address,
                nodes=run.nnodes,
                devices_per_node=run.devices_per_node,
                device=run.device,
                timeout_seconds=timeout,
            )
        train(order.run(ray_address=address))

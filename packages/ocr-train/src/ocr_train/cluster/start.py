"""Start Ray on this machine, as a cluster's head or as one of its workers."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ocr_schema import ConfigError, OcrError
from ocr_train.launch import cpu_run
from ocr_train.launch.process import child_process, exit_on_signal, path_with_our_commands
from ocr_train.launch.ray_environment import (
    VISIBLE_NPUS,
    client_variables,
    ensure_token,
    npus_count_from_zero,
    ray_folder_variables,
)
from ocr_train.launch.ray_nodes import is_listening, require_ray, wait_for_head

_LOOPBACK = "127.0.0.1"
_SECONDS_BETWEEN_LOOKS = 2
# A head that is busy may miss one connection.
_MISSES_UNTIL_GONE = 3

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RayNode:
    head_address: str | None = None
    """The head that this worker joins, as `host` or `host:port`. Without it, the node is the head."""
    device: str = "npu"
    """`npu`, `cuda`, or `cpu` for a smoke run, which stays on loopback."""
    devices: int | None = None
    """Unset, it is 8, or 1 on the CPU."""
    port: int = 6379
    node_ip_address: str | None = None
    dashboard_host: str | None = _LOOPBACK
    """Where a head serves the dashboard and takes jobs. None switches both off."""
    dashboard_port: int = 8265
    ray_arguments: tuple[str, ...] = ()
    """More options for `ray start`. They outrank ours."""

    @property
    def joins(self) -> str | None:
        if self.head_address and "://" in self.head_address:
            raise ConfigError(f"{self.head_address} is a URL. Give the head's own address, such as 10.0.0.1:6379.")
        if self.head_address and ":" not in self.head_address:
            return f"{self.head_address}:{self.port}"
        return self.head_address

    @property
    def command(self) -> tuple[str, ...]:
        options = [*self._role_options(), *self._device_options(), *self.ray_arguments]
        module = "ocr_train.cluster.loopback_worker" if self.device == "cpu" and self.joins else "ray.scripts.scripts"
        return (sys.executable, "-m", module, "start", "--block", *options)

    def _role_options(self) -> list[str]:
        own_address = self.node_ip_address or (_LOOPBACK if self.device == "cpu" else None)
        options = [f"--node-ip-address={own_address}"] if own_address else []
        if self.joins:
            return [f"--address={self.joins}", *options]
        dashboard = [f"--dashboard-host={self.dashboard_host}", f"--dashboard-port={self.dashboard_port}"]
        options += dashboard if self.dashboard_host else ["--include-dashboard=false"]
        return ["--head", f"--port={self.port}", "--disable-usage-stats", *options]

    def _device_options(self) -> list[str]:
        if self.device == "npu":
            return [f"--resources={json.dumps({'NPU': self.devices or 8})}"]
        if self.device == "cuda":
            return [f"--num-gpus={self.devices or 8}"]
        labels = cpu_run.private_ray(self.devices or 1)
        return [
            *(f"--{name.replace('_', '-')}={labels[name]}" for name in ("num_cpus", "num_gpus", "object_store_memory")),
            # Any free ports, since the nodes of a smoke run share one machine.
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        ]


def run_node(node: RayNode, *, timeout_seconds: float = 600) -> None:
    """Run Ray until this process is told to end or, on a worker, until the head has gone.

    A worker waits `timeout_seconds` for its head to appear. Only the processes started here are ever stopped.
    """
    with exit_on_signal(), started_node(node, timeout_seconds=timeout_seconds) as ray:
        misses = 0
        while ray.poll() is None and misses < _MISSES_UNTIL_GONE:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            misses = misses + 1 if node.joins and not is_listening(node.joins) else 0
        if misses:
            _logger.warning("The head at %s has gone, so this worker ends.", node.joins)
            ray.kill()  # asked politely, it would spend half a minute trying to tell the head
        elif ray.returncode not in (0, -signal.SIGTERM):
            raise OcrError(f"Ray ended with status {ray.returncode}. Its own message is above.")


@contextmanager
def started_node(node: RayNode, *, timeout_seconds: float) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the running `ray start`, and end it after the block."""
    require_ray()
    ensure_token(create=not node.joins)
    if node.joins:
        wait_for_head(node.joins, timeout_seconds=timeout_seconds)
    elif is_listening(f"{node.node_ip_address or _LOOPBACK}:{node.port}"):
        raise OcrError(f"Port {node.port} is in use, perhaps by another Ray head. End that, or choose another port.")
    if node.device == "npu" and not (os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")):
        _logger.warning("CANN is not set up in this shell, and Ray's workers inherit it. Source its set_env.sh files.")
    if node.device == "npu" and not npus_count_from_zero(os.environ):
        _logger.warning("%s does not count from 0 here. Export it where you start GRPO too.", VISIBLE_NPUS)
    with ExitStack() as stack:
        variables = {"PATH": path_with_our_commands(), "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", **client_variables()}
        if not node.joins:  # a worker takes its head's folder
            variables |= ray_folder_variables(os.environ)
        if node.device == "cpu":
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="ocr-ray-", ignore_cleanup_errors=True)))
            cpu_run.prepare(scratch)
            variables |= cpu_run.environment(scratch, os.environ)
        yield stack.enter_context(child_process(node.command, variables))

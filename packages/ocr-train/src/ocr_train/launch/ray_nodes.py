"""Wait until a Ray cluster has the nodes of a run. Without them, VERL fails late or waits for ever."""

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from importlib.util import find_spec
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import urlsplit

from ocr_schema import ConfigError, OcrError
from ocr_train.launch.ray_environment import WHERE_TOKENS_GO, client_variables
from ocr_train.settings import AnyRun

HOSTS_VARIABLE = "OCR_NODE_HOSTS"
"""The host names that the cluster should have, with commas between. With them, a missing node is named."""

# Ray's client takes this long to load on a busy node, however soon the caller gives up.
_LEAST_SECONDS_TO_CONNECT = 60

_logger = logging.getLogger(__name__)


def ray_resource(device: str) -> str:
    """Return the name under which VERL asks Ray for this device. A CPU run's ranks are labelled as GPUs."""
    return "NPU" if device == "npu" else "GPU"


def require_ray() -> None:
    if find_spec("ray") is None:
        raise OcrError("This Python lacks Ray. Install ocr-train with an extra, or into VERL's image.")


def wait_for_nodes(run: AnyRun, address: str, *, timeout_seconds: float) -> None:
    """Return once the cluster at `address` offers the run's devices, or raise and say what is missing."""
    require_ray()
    deadline = time.monotonic() + timeout_seconds
    wait_for_head(address, timeout_seconds=timeout_seconds)
    hosts = [host.strip() for host in os.environ.get(HOSTS_VARIABLE, "").split(",") if host.strip()]
    reported = None
    with closing(_watch(address, deadline)) as node_lists:
        for node_list in node_lists:
            missing = describe_missing(run, node_list, hosts)
            if missing is None:
                return
            if time.monotonic() >= deadline:
                raise OcrError(
                    f"After {timeout_seconds:g} s, the Ray cluster at {address} is not whole. {missing} "
                    f"Run `ocr-train cluster worker --device {run.device} --devices-per-node {run.devices_per_node}` "
                    f"on each missing node, or lower {run.spell('nnodes')} or {run.spell('devices_per_node')}."
                )
            if missing != reported:
                _logger.warning("Waiting for the Ray cluster at %s. %s", address, missing)
                reported = missing


def describe_missing(run: AnyRun, node_list: Sequence[Mapping[str, Any]], hosts: Sequence[str]) -> str | None:
    """Say what `ray.nodes()` lacks for a run, or return None if it lacks nothing."""
    resource = ray_resource(run.device)
    alive = [node for node in node_list if node["Alive"]]
    ready = [node for node in alive if node["Resources"].get(resource, 0) >= run.devices_per_node]
    if len(ready) >= run.nnodes:
        return None
    small = [f"{_name(node)} has {node['Resources'].get(resource, 0):g}" for node in alive if node not in ready]
    gone = sorted({_name(node) for node in node_list} - {_name(node) for node in alive})
    seen = {
        name for node in node_list for name in (node["NodeManagerAddress"], node["NodeManagerHostname"].split(".")[0])
    }
    groups = {
        "Ready": [_name(node) for node in ready],
        "Too few devices": small,
        "Dead": gone,
        "Never joined": [host for host in hosts if not {host, host.split(".")[0]} & seen],
    }
    details = "".join(f" {title}: {', '.join(names)}." for title, names in groups.items() if names)
    return f"{len(ready)} of {run.nnodes} nodes offer {run.devices_per_node} {resource}.{details}"


def is_listening(address: str) -> bool:
    """Tell whether anything accepts a connection at `host:port`."""
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        host, port = place.hostname, place.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise ConfigError(f"{address!r} is not the address of a Ray head. Write host:port, such as 10.0.0.1:6379.")
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def wait_for_head(address: str, *, timeout_seconds: float) -> None:
    if address == "auto" or is_listening(address):
        return
    deadline = time.monotonic() + timeout_seconds
    _logger.warning("Waiting for the Ray head at %s.", address)
    while not is_listening(address):
        if time.monotonic() >= deadline:
            raise OcrError(
                f"No Ray head answered at {address} within {timeout_seconds:g} s. "
                "Run `ocr-train cluster head` there, and check the address and the firewall."
            )
        time.sleep(0.5)


def _name(node: Mapping[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def _watch(address: str, deadline: float) -> Generator[list[dict[str, Any]], None, None]:
    """Yield the cluster's nodes every second, until the connection fails."""
    with (
        TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            [sys.executable, "-m", "ocr_train.launch.list_ray_nodes", address],
            env={**os.environ, **client_variables()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as child,
    ):
        limit = threading.Timer(max(deadline - time.monotonic(), 0) + _LEAST_SECONDS_TO_CONNECT, child.kill)
        limit.start()
        try:
            yield from (json.loads(line) for line in child.stdout or () if line.startswith("[{"))
        finally:
            limit.cancel()
            child.kill()
        errors.seek(0)
        output = errors.read().strip()
    if "Authentication" in output or "InvalidAuthToken" in output:
        raise OcrError(f"The Ray cluster at {address} did not accept this machine's token. {WHERE_TOKENS_GO}")
    raise OcrError(
        f"Cannot join the Ray cluster at {address}. Run this on one of its nodes, with the same version of Ray. "
        f"Ray said: {output.splitlines()[-1] if output else 'nothing'}"
    )

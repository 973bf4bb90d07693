"""A submitted job on a Ray cluster that is already running. Ray starts this once, and it reaches the other nodes."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from ocr_schema import OcrError
from ocr_train.cluster.job_spec import JOB_SPEC_VARIABLE, NODE_COMMAND, JobSpec
from ocr_train.cluster.node_job import failure_posted, prepare_node
from ocr_train.launch.process import path_with_our_commands, run_to_end
from ocr_train.launch.ray_nodes import ray_resource, wait_for_nodes
from ocr_train.settings import AnyRun
from ocr_train.training import train

# Ray takes about half a minute to declare a silent node dead.
_SECONDS_TO_NOTICE_A_LOSS = 60
_SECONDS_TO_CANCEL = 60

_logger = logging.getLogger(__name__)


def run_on_ray(spec: JobSpec) -> None:
    """Train, and resume up to `spec.restarts` times when the cause of a failure is a lost node."""
    address = os.environ.get("RAY_ADDRESS") or "auto"
    run = spec.run(ray_address=address)
    ray.init(address)
    for restarts_left in range(spec.restarts, -1, -1):
        with failure_posted(spec):
            wait_for_nodes(run, address, timeout_seconds=spec.start_timeout_seconds)
        nodes = _nodes_with_devices(run)
        try:
            if spec.method != "grpo":
                _torchrun_on_nodes(spec, run)
            else:
                _finish([_prepare.options(scheduling_strategy=_on(node)).remote(spec) for node in nodes])
                train(run)
            return
        except OcrError as error:
            if not restarts_left or not _one_is_lost(nodes):
                raise
            _logger.warning("A node was lost, and the run resumes when the cluster is whole again. (%s)", error)


def _nodes_with_devices(run: AnyRun) -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"] and ray_resource(run.device) in node["Resources"]]


def _on(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _one_is_lost(nodes: Sequence[str]) -> bool:
    try:
        ray.get(
            [_ping.options(scheduling_strategy=_on(node)).remote() for node in nodes],
            timeout=_SECONDS_TO_NOTICE_A_LOSS,
        )
    except RayError:
        return True
    return False


def _torchrun_on_nodes(spec: JobSpec, run: AnyRun) -> None:
    """Reserve the devices, so that jobs on one cluster queue, and run each node's part in its reservation."""
    resource, count = ray_resource(run.device), run.devices_per_node
    group = ray.util.placement_group([{resource: count}] * run.nnodes, "STRICT_SPREAD")
    try:
        while not group.wait(60):
            _logger.warning("Waiting for other jobs to free %d %s on each of %d nodes.", count, resource, run.nnodes)
        first = ray.util.placement_group_table(group)["bundles_to_node_id"][0]
        head_host = next(node["NodeManagerAddress"] for node in ray.nodes() if node["NodeID"] == first)
        devices = {"num_gpus": count} if resource == "GPU" else {"resources": {resource: count}}
        parts = [
            _run_part.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank), **devices)
            for rank in range(run.nnodes)
        ]
        _finish([part.remote(spec, rank, head_host) for rank, part in enumerate(parts)])
    finally:
        ray.util.remove_placement_group(group)


def _finish(tasks: list[Any]) -> None:
    """Wait for all tasks. The first that fails ends the rest, which would otherwise wait for it with their devices."""
    try:
        while tasks:
            done, tasks = ray.wait(tasks)
            ray.get(done)
    except RayError as error:
        raise OcrError(str(error.cause if isinstance(error, RayTaskError) else error)) from None
    finally:
        for task in tasks:
            ray.cancel(task)
        ray.wait(tasks, num_returns=len(tasks), timeout=_SECONDS_TO_CANCEL)


def _torchrun_part(spec: JobSpec, rank: int, head_host: str) -> None:
    command = [*NODE_COMMAND.split(), f"--node-rank={rank}", f"--head-host={head_host}"]
    if status := run_to_end(command, {JOB_SPEC_VARIABLE: spec.as_text(), "PATH": path_with_our_commands()}):
        raise OcrError(f"Node {rank} of the job ended with status {status}. The cause is above.")


_task: Any = ray.remote(num_cpus=0, max_retries=0)
_prepare, _run_part, _ping = _task(prepare_node), _task(_torchrun_part), _task(lambda: None)

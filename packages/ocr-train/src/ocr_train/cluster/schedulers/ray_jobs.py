"""A job for a running Ray cluster, through `ray job submit`."""

import os

from ocr_schema import ConfigError
from ocr_train.cluster.job import Job, Rendered, as_json
from ocr_train.cluster.job_spec import NODE_COMMAND

# A Ray job runs in whatever the nodes were started in, and Ray has no queue.
UNSUPPORTED = (
    *("queue", "account", "namespace", "priority", "time_limit_hours", "cpus_per_node", "memory_gib"),
    *("shared_memory_gib", "device_resource", "image", "mounts", "ray_port"),
)


def render(job: Job) -> Rendered:
    for name, value in job.variables.items():
        if "$" in value:
            raise ConfigError(f"Ray would expand the $ in {name}. Set that variable on the nodes, before Ray starts.")
    address = job.settings.address or os.environ.get("RAY_API_SERVER_ADDRESS") or "http://127.0.0.1:8265"
    if not address.startswith(("http://", "https://")):
        raise ConfigError(f"{address} is not a Ray dashboard. Give its URL, such as http://127.0.0.1:8265.")
    # VERL sets variables of its own, and Ray otherwise refuses one that the job has set too.
    variables = {**job.variables, "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}
    client = (
        # Both this variable and RAY_ADDRESS outrank the client's --address.
        *("env", f"RAY_API_SERVER_ADDRESS={address}", "ray", "job", "submit", f"--submission-id={job.spec.id}"),
        *("--no-wait", "--runtime-env=/dev/stdin", "--", *NODE_COMMAND.split()),
    )
    return Rendered(as_json({"env_vars": variables}), client)

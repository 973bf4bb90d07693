"""Gives each vLLM engine ports of its own. VERL imports this as `model.external_lib`.

An engine asks the system for a free port, and binds it many seconds later. Another engine on the node may be given the
same port meanwhile. With `VLLM_PORT`, vLLM takes the first free port from that number on.
"""

import os
import zlib
from typing import Any

import ray
from verl.workers.rollout.replica import RolloutReplicaRegistry

# Above the ports of Ray's workers, and below torchrun's and those that Linux hands out itself.
_FIRST_PORTS = range(20000, 29000, 16)


def first_port(replica: int, launch: str) -> int:
    """Each launch starts at another place, since two may share a node."""
    return _FIRST_PORTS[(zlib.crc32(os.fsencode(launch)) + replica) % len(_FIRST_PORTS)]


def _load_replica() -> Any:
    from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

    class Server(vLLMHttpServer):
        def _post_init(self, cuda_visible_devices: str) -> None:
            super()._post_init(cuda_visible_devices)
            # An engine on several nodes, or with data parallelism, asks for several ports before it binds one.
            if self.nnodes == self.config.data_parallel_size == 1:
                launch = os.environ.get("VERL_FILE_LOGGER_PATH", "")
                os.environ["VLLM_PORT"] = str(first_port(self.replica_rank, launch))

    class Replica(vLLMReplica):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.server_class = ray.remote(Server)

    return Replica


RolloutReplicaRegistry.register("vllm", _load_replica)

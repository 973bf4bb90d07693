"""Ray's command line, for a smoke run's worker.

The one switch that keeps Ray on loopback also forbids workers. It is lifted for this process alone, so that the
processes that it starts still listen only on 127.0.0.1.
"""

from ray._private import ray_constants, services
from ray.scripts.scripts import main

if __name__ == "__main__":
    vars(ray_constants).update(ENABLE_RAY_CLUSTER=True)
    vars(services).update(get_node_ip_address=lambda address=None: "127.0.0.1")
    main()

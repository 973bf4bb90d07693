"""Print the nodes of the Ray cluster at the address in the first argument, as a line of JSON every second.

It is a process of its own because Ray's client takes over signals, and cannot be interrupted while it connects.
"""

import json
import logging
import sys
import time

import ray

if __name__ == "__main__":
    ray.init(sys.argv[1], log_to_driver=False, logging_level=logging.ERROR)
    while True:
        print(json.dumps(ray.nodes(), default=str), flush=True)
        time.sleep(1)

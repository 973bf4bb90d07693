"""Imports VERL once, and forks each worker of a CPU run's private Ray, which would otherwise import it again.

python -m ocr_train.verl_ext.cpu.fork_server LISTENING_SOCKET_FD

It ends when its input is closed, and a worker ends with the process that Ray started for it.
An accelerator's workers cannot be forked, since importing VERL already touches their devices.
"""

import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
from importlib import import_module

from ocr_train.gc_tuning import collect_garbage_as_usual

_SHARED_MODULES = (
    "verl.trainer.ppo.v1.trainer_base",
    "verl.workers.engine_workers",
    "ocr_train.verl_ext.cpu.rollout",
)


def _serve(listener: socket.socket) -> socket.socket:
    """Return only in a fork, with the connection that asked for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended workers leave no trace
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _become_worker(connection: socket.socket) -> None:
    import numpy as np
    import torch

    os.setpgid(0, 0)  # Ray may end a worker's whole group
    for own, given in enumerate(socket.recv_fds(connection, 1, 3)[1]):
        os.dup2(given, own)
        os.close(given)
    messages = connection.makefile("rb")
    arguments, environment, folder = json.loads(messages.readline())
    os.environ.update(environment)
    os.chdir(folder)
    sys.argv[:] = arguments
    np.random.seed()
    torch.seed()

    def end_with_the_client() -> None:
        messages.read()
        os._exit(1)

    threading.Thread(target=end_with_the_client, daemon=True).start()
    runpy.run_path(arguments[0], run_name="__main__")


def main() -> None:
    for module in _SHARED_MODULES:
        import_module(module)
    collect_garbage_as_usual()
    _become_worker(_serve(socket.socket(fileno=int(sys.argv[1]))))


if __name__ == "__main__":
    main()

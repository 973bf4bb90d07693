"""Ray runs this in the place of Python. It has the fork server run the worker, and lives as long as that does."""

import json
import os
import socket
import sys
from pathlib import Path

SERVER_VARIABLE = "OCR_FORK_SERVER"


def main() -> None:
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(os.environ[SERVER_VARIABLE])
            socket.send_fds(server, [b"\0"], [0, 1, 2])
            server.sendall(json.dumps([sys.argv[1:], dict(os.environ), str(Path.cwd())]).encode() + b"\n")
            server.recv(1)
        except (KeyError, OSError):  # there is no server, as for a command that was pasted from --dry-run
            os.execv(sys.executable, [sys.executable, *sys.argv[1:]])


if __name__ == "__main__":
    main()

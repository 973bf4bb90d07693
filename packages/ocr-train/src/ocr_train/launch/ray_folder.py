"""Keep a new Ray's folder short enough for the sockets in it."""

import logging
import os
from collections.abc import Mapping
from functools import cache

_LONGEST_SOCKET = "/ray/session_2026-01-01_00-00-00_000000_4194304/sockets/dash_TaskEventsHead"
_MAX_BYTES = 107 - len(_LONGEST_SOCKET)  # Linux's limit for a socket's path
_RAYS_DEFAULT = "/tmp"

_logger = logging.getLogger(__name__)


def ray_folder_variables(shell: Mapping[str, str]) -> dict[str, str]:
    """Return what sends Ray back to its default folder, if it might fail to start in the one that the shell names."""
    name = "RAY_TMPDIR" if "RAY_TMPDIR" in shell else "TMPDIR"
    if len(os.fsencode(shell.get(name, ""))) <= _MAX_BYTES:
        return {}
    _warn_once(name, shell[name])
    return {"RAY_TMPDIR": _RAYS_DEFAULT}


@cache
def _warn_once(name: str, folder: str) -> None:
    _logger.warning(
        "%s, %s, is too long a path for Ray's sockets, so Ray keeps its logs and spilled objects in %s/ray. "
        "To move them, set RAY_TMPDIR to a folder or link of at most %s bytes.",
        *(name, folder, _RAYS_DEFAULT, _MAX_BYTES),
    )

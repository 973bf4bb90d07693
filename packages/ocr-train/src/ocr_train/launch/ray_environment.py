"""The variables that Ray needs: the cluster's token, a folder short enough for its sockets, and the visible NPUs."""

import logging
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from ocr_schema import ConfigError

WHERE_TOKENS_GO = "Copy the head's ~/.ray/auth_token to this machine, or set RAY_AUTH_TOKEN_PATH or RAY_AUTH_TOKEN."
_LONGEST_SOCKET = "/ray/session_2026-01-01_00-00-00_000000_4194304/sockets/dash_TaskEventsHead"
_MAX_BYTES = 107 - len(_LONGEST_SOCKET)  # Linux's limit for a socket's path
_RAYS_DEFAULT = "/tmp"

_logger = logging.getLogger(__name__)
VISIBLE_NPUS = "ASCEND_RT_VISIBLE_DEVICES"
RAY_LEAVES_NPUS_VISIBLE = f"RAY_EXPERIMENTAL_NOSET_{VISIBLE_NPUS}"


def token_file(environment: Mapping[str, str] = os.environ) -> Path:
    return Path(environment.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser().absolute()


def client_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return what makes a child present this user's token, on any Ray and under any `HOME`. It holds no secret."""
    mode = {"RAY_AUTH_MODE": environment.get("RAY_AUTH_MODE") or "token"}
    if environment.get("RAY_AUTH_TOKEN"):
        return mode
    file = token_file(environment)
    return mode | {"RAY_AUTH_TOKEN_PATH": str(file)} if file.is_file() else {}


def ensure_token(*, create: bool, environment: Mapping[str, str] = os.environ) -> None:
    """Raise unless there is a token. Only a head may create one: any other would not match the cluster's."""
    if environment.get("RAY_AUTH_TOKEN") or environment.get("RAY_AUTH_MODE") == "disabled":
        return
    file = token_file(environment)
    if create and not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with (
            suppress(FileExistsError),
            os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as new,
        ):
            new.write(secrets.token_hex(32))
    if not file.is_file() or not file.read_bytes().strip():
        raise ConfigError(f"There is no Ray token in {file}. {WHERE_TOKENS_GO}")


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


def npus_count_from_zero(shell: Mapping[str, str]) -> bool:
    """If Ray leaves all NPUs visible, VERL takes an NPU's number on the host for its place among them."""
    numbers = shell.get(VISIBLE_NPUS, "").replace(",", " ").split()
    return numbers == [str(place) for place in range(len(numbers))]

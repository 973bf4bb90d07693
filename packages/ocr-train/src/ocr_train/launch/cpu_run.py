"""What `--device cpu` needs around VERL: our CPU platform, and a Ray that stays on loopback."""

import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ocr_train.launch import forked_worker


def environment(launch_folder: Path, shell: Mapping[str, str]) -> dict[str, str]:
    return {
        "VERL_PLATFORM": "cpu",
        "VERL_USE_EXTERNAL_MODULES": "ocr_train.verl_ext.cpu.plugin",
        "OMP_NUM_THREADS": shell.get("OMP_NUM_THREADS") or "1",
        "TQ_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "HOME": str(_home(launch_folder)),
        "HF_HOME": str(_home(launch_folder) / "huggingface"),
        "HF_HUB_CACHE": _hub_cache(shell),  # into which the launcher has downloaded a Hub id
        "HF_HUB_OFFLINE": "1",
        "WANDB_MODE": "offline",
        "WANDB_DIR": str(launch_folder),
        "WANDB_ERROR_REPORTING": "false",
        "RAY_USAGE_STATS_ENABLED": "0",
        # At Ray's own 15, any other busy process on the machine brings the workers almost to a halt.
        "RAY_worker_niceness": "0",
        # Otherwise Ray replaces 127.0.0.1 with the host's outward address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def prepare(launch_folder: Path) -> None:
    """Create the home folder that `environment` names."""
    _home(launch_folder).mkdir(parents=True, exist_ok=True)
    # Unless this file exists, a Ray head queries cloud metadata addresses, even with usage statistics off.
    (_home(launch_folder) / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")


def private_ray(ranks: int) -> dict[str, object]:
    """Return the `ray.init` arguments of a new Ray on loopback."""
    return {
        "address": "local",
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "object_store_memory": 500_000_000,
        # Only labels to schedule by. VERL reserves three CPUs a rank and a few more, and waits for ever without them.
        "num_cpus": 3 * ranks + 3,
        "num_gpus": ranks,
        "runtime_env.py_executable": shlex.join([sys.executable, "-P", forked_worker.__file__]),
    }


@contextmanager
def fork_server(variables: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Serve the workers of a private Ray, and yield the variable by which they find the server."""
    # Not under TMPDIR, which may be too long a path for a socket.
    with TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"{folder}/socket"
        listener.bind(address)
        listener.listen()
        with subprocess.Popen(
            [sys.executable, "-m", "ocr_train.verl_ext.cpu.fork_server", str(listener.fileno())],
            env={"PYTHONUNBUFFERED": "1", **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # if it fails, each worker starts alone, and says why
            pass_fds=[listener.fileno()],
        ):
            listener.close()
            yield {forked_worker.SERVER_VARIABLE: address}


def _hub_cache(shell: Mapping[str, str]) -> str:
    home = shell.get("HF_HOME") or Path(shell.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return str(Path(shell.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser())


def _home(launch_folder: Path) -> Path:
    return launch_folder / "home"

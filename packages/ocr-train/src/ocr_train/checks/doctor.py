"""Compare this machine with the supported set. Nothing heavy is imported, so it works where torch is broken."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Literal

from ocr_schema.configs import ClosedModel
from ocr_train.installation import (
    SUPPORTED,
    hidden_package,
    installed_version,
    resiliency_conflict,
    trl_conflict,
    verl_mismatch,
)
from ocr_train.settings import Device

NO_NPU_SMI = "npu-smi is not on PATH, and GRPO runs it at its start. In a container, mount /usr/local/bin/npu-smi."

_ASCEND = Path("/usr/local/Ascend")
_DEVICE_FILES = Path("/dev")
_NAMES = ("driver", "CANN", "torch", "torch-npu", "flash-attn", "transformers", "vllm", "vllm-ascend", "verl")


class Component(ClosedModel):
    name: str
    found: str | None
    supported: str | None
    status: Literal["ok", "differs", "missing", "not needed"]


class Diagnosis(ClosedModel):
    """This machine's devices and package versions, compared with the supported ones."""

    device: Device
    hardware: str | None
    components: tuple[Component, ...]
    problems: tuple[str, ...]
    """The faults that stop every run."""
    warnings: tuple[str, ...]


def diagnose(device: Device | None = None) -> Diagnosis:
    """Report the hardware and the versions for `device`, by default the one that this machine has."""
    npus, gpus = len(list(_DEVICE_FILES.glob("davinci[0-9]*"))), _nvidia_gpus()
    if device is None and npus:
        device = "npu"
    device = device or ("cuda" if gpus else "cpu")
    hardware = {
        "npu": f"{npus} x Ascend NPU" if npus else None,
        "cuda": f"{len(gpus)} x {gpus[0][0]}" if gpus else None,
        "cpu": f"{os.cpu_count()} CPU cores, for smoke runs",
    }[device]
    system = {
        "driver": gpus[0][1] if gpus and device == "cuda" else _version_in(_ASCEND, "driver/version.info"),
        "CANN": _cann_version(),
    }
    components = [
        _compare(name, system[name] if name in system else installed_version(name), SUPPORTED[device].get(name))
        for name in _NAMES
    ]

    problems = [] if hardware else [f"No {device} device is visible. In a container, pass the devices through."]
    problems += filter(None, [verl_mismatch(), trl_conflict()])
    warnings = [one for one in (resiliency_conflict(), hidden_package()) if one]
    if device == "npu" and not shutil.which("npu-smi"):
        warnings.insert(0, NO_NPU_SMI)
    for part in components:
        if part.status == "missing" and part.name.startswith("vllm"):
            warnings.append(f"{part.name} is missing, so only SFT and DPO can run. GRPO needs {part.supported}.")
        elif part.status == "missing" and part.name == "flash-attn":
            warnings.append(
                f"flash-attn is missing. Install {part.supported}, or turn the setting `remove_padding` off."
            )
        elif part.status == "missing":
            remedy = "Source its set_env.sh, or install" if part.name == "CANN" else "Install"
            problems.append(f"{part.name} is missing. {remedy} {part.supported}, or use VERL's image.")
        elif part.status == "differs" and part.name != "verl":
            warnings.append(f"{part.name} is {part.found}, and VERL is made for {part.supported}.")
    return Diagnosis(
        device=device,
        hardware=hardware,
        components=tuple(components),
        problems=tuple(problems),
        warnings=tuple(warnings),
    )


def _compare(name: str, found: str | None, supported: str | None) -> Component:
    if supported is None:
        return Component(name=name, found=found, supported=None, status="not needed")
    if found is None:
        return Component(name=name, found=None, supported=supported, status="missing")
    if supported.startswith(">="):
        major = found.partition(".")[0]
        matches = major.isdecimal() and int(major) >= int(supported[2:])
    else:
        matches = found.partition("+")[0].lower() == supported
    return Component(name=name, found=found, supported=supported, status="ok" if matches else "differs")


def _nvidia_gpus() -> list[list[str]]:
    """Return the name and the driver version of each GPU."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.rsplit(", ", 1) for line in listing.splitlines() if ", " in line]


def _cann_version() -> str | None:
    # CANN's set_env.sh sets this. Without it torch-npu does not load, whatever is installed.
    home = os.environ.get("ASCEND_HOME_PATH")
    return _version_in(Path(home), "*-linux/ascend_toolkit_install.info") if home else None


def _version_in(folder: Path, pattern: str) -> str | None:
    for file in folder.glob(pattern):
        if line := re.search(r"^version=(\S+)", file.read_text(errors="replace"), re.IGNORECASE | re.MULTILINE):
            return line[1]
    return None

"""The versions that VERL 0.9.1 is made for, the packages that each command needs, and the installs that fail."""

import re
import sys
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

from ocr_schema import OcrError

VERL = "0.9.1"
SUPPORTED = {
    "npu": {
        "driver": "26.0.rc1",
        "CANN": "9.1.0",
        "torch": "2.10.0",
        "torch-npu": "2.10.0.post4",
        "transformers": "5.10.4",
        "vllm": "0.23.0",
        "vllm-ascend": "0.23.0",
        "verl": VERL,
    },
    # CUDA 13.0, which this torch is built for, needs a driver of the 580 series or later.
    "cuda": {
        "driver": ">=580",
        "torch": "2.11.0",
        "flash-attn": "2.8.3",
        "transformers": "5.9.0",
        "vllm": "0.24.0",
        "verl": VERL,
    },
    "cpu": {"torch": "2.11.0", "transformers": "5.9.0", "verl": VERL},
}


def installed_version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def verl_mismatch() -> str | None:
    """Say what is wrong with the installed VERL, if there is one and it is another version."""
    found = installed_version("verl")
    if found is None or found.partition("+")[0] == VERL:
        return None
    return (
        f"VERL {found} is installed, but this release of ocr-train extends VERL {VERL} and no other. Move to VERL's "
        f"image for {VERL}, or run `pip install --no-deps verl=={VERL}`; `ocr-train doctor` lists what else differs."
    )


def trl_conflict() -> str | None:
    """Say so if a TRL can be imported that lacks the class which VERL takes from any TRL that it finds."""
    if (spec := find_spec("trl")) is None:
        return None
    folder = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    exports = (folder / "__init__.py", folder / "experimental" / "ppo" / "__init__.py")
    if any(file.is_file() and b"AutoModelForCausalLMWithValueHead" in file.read_bytes() for file in exports):
        return None
    return (
        f"VERL {VERL} cannot build a model beside the TRL in {folder}, which has no AutoModelForCausalLMWithValueHead. "
        "Run `pip uninstall trl`, and keep TRL in another environment."
    )


def resiliency_conflict() -> str | None:
    """megatron-core checks this package's version on import, with errors that VERL does not catch."""
    megatron, resiliency = installed_version("megatron-core"), installed_version("nvidia-resiliency-ext")
    if not (megatron and resiliency) or _series(megatron) < [0, 18] or _series(resiliency) >= [0, 6]:
        return None
    return (
        f"megatron-core {megatron} may fail to import beside nvidia-resiliency-ext {resiliency}, and then none of "
        "VERL's engines loads, FSDP2 included. Run `pip uninstall nvidia-resiliency-ext`."
    )


def _series(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:2]]


def hidden_package() -> str | None:
    """Say so if a folder here would hide an editable install from `python -m`, which looks here first."""
    for name in ("vllm", "verl", "transformers"):
        found = Path(name).is_dir() and installed_version(name) and PathFinder.find_spec(name, ["", *sys.path])
        if found and found.origin is None:
            return (
                f"Python would take the folder {Path(name).absolute()} for the package {name}. "
                "Start in another folder or, in an image, set WORKDIR."
            )
    return None


def require_verl(command: str) -> None:
    require_transformers(command, "verl", "qwen_vl_utils")


def require_transformers(command: str, *others: str) -> None:
    """Raise unless torch, transformers and the other packages are installed. None of them is imported."""
    if missing := [name for name in ("torch", "transformers", *others) if find_spec(name) is None]:
        raise OcrError(
            f"`ocr-train {command}` needs {', '.join(missing)}, which this Python lacks. Install ocr-train with its "
            "`cpu`, `cuda` or `ascend` extra (`uv sync --all-packages --extra cpu` in a checkout), "
            "or without an extra into VERL's image."
        )


def require_page_rendering() -> None:
    needed = ("isal", "kornia_rs", "msgspec", "pypdfium2", "simplejpeg")
    if missing := [name for name in needed if find_spec(name) is None]:
        raise OcrError(f"`ocr-train parse` needs {', '.join(missing)}. Install ocr-train with its `parse` extra.")

"""The versions that VERL 0.9.1 is made for, by device."""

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


def require_supported_verl() -> None:
    if problem := verl_mismatch():
        raise OcrError(problem)

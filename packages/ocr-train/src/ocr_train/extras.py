"""Tell a user who installed `ocr-train` without an extra what a command still needs."""

from importlib.util import find_spec

from ocr_schema import OcrError


def require_training_stack(command: str) -> None:
    """Raise unless torch, transformers and VERL are installed. None of them is imported."""
    missing = [name for name in ("torch", "transformers", "verl", "qwen_vl_utils") if find_spec(name) is None]
    if missing:
        raise OcrError(
            f"`ocr-train {command}` needs {', '.join(missing)}, which this Python lacks. Install ocr-train with its "
            "`cpu`, `cuda` or `ascend` extra (`uv sync --all-packages --extra cpu` in a checkout), "
            "or without an extra into VERL's image."
        )


def require_page_drawing() -> None:
    needed = ("imagecodecs", "isal", "kornia_rs", "msgspec", "pypdfium2", "simplejpeg")
    if missing := [name for name in needed if find_spec(name) is None]:
        raise OcrError(f"`ocr-train parse` needs {', '.join(missing)}. Install ocr-train with its `parse` extra.")

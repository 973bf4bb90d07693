"""Write a model folder so that it appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ocr_schema import OcrError


def require_room_for_model(destination: Path, *, overwrite: bool) -> None:
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        if not (destination / "config.json").is_file():
            raise OcrError(f"{destination} exists and is not a model folder. Choose a new or empty folder.")
        if not overwrite:
            raise OcrError(f"{destination} already holds a model. Choose another folder, or pass --overwrite.")


@contextmanager
def staged_model_folder(destination: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder that becomes `destination` if the block succeeds."""
    destination = destination.resolve()
    require_room_for_model(destination, overwrite=overwrite)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{destination.name}.", dir=destination.parent) as scratch:
        staged = Path(scratch, "new")
        staged.mkdir()
        yield staged
        for weights in staged.glob("*.safetensors"):  # written for their owner alone, whatever the umask
            weights.chmod(staged.stat().st_mode & 0o666)
        if destination.exists():
            destination.rename(Path(scratch, "old"))
        staged.rename(destination)

"""Check an export against its record, then upload it."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ocr_ckpt.catalog import record_of
from ocr_ckpt.hashing import Progress
from ocr_ckpt.layout import MODEL_RECORD
from ocr_ckpt.publishing.card import model_card, public_record
from ocr_ckpt.publishing.s3 import upload_to_s3
from ocr_ckpt.references import resolve_model
from ocr_ckpt.verification import verify_files
from ocr_schema import ConfigError, StoreError

_HUB = re.compile(r"hf://(?P<repository>[^/@\s]+/[^/@\s]+)(?:@(?P<branch>[^@\s]+))?")
_S3 = re.compile(r"s3://(?P<bucket>[^/\s]+)/(?P<prefix>.*[^/])/*")


@dataclass(frozen=True)
class Pushed:
    """The result of `push`: where the model now is, and the number and size of its files."""

    url: str
    files: int
    size_bytes: int


def check_destination(destination: str) -> None:
    """Raise `ConfigError` if a push there cannot work, as far as can be told without the network."""
    if not (_HUB.fullmatch(destination) or _S3.fullmatch(destination)):
        raise ConfigError(f"Cannot push to {destination!r}. Write hf://OWNER/NAME[@BRANCH] or s3://BUCKET/PREFIX.")
    module, extra = ("huggingface_hub", "hub") if _HUB.fullmatch(destination) else ("boto3", "s3")
    if find_spec(module) is None:
        raise ConfigError(f"Pushing to {destination} needs {module}. Install it, or the `{extra}` extra.")
    if hub := _HUB.fullmatch(destination):
        from ocr_ckpt.publishing.hub import check_repository

        check_repository(hub["repository"], hub["branch"])


def push(
    model: str | Path,
    destination: str,
    *,
    private: bool = True,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Pushed:
    """Upload an export, given by its folder or a reference, to `hf://OWNER/NAME[@BRANCH]` or `s3://BUCKET/PREFIX`.

    `private` applies to a Hub repository that is new. `overwrite` replaces another model on S3, which, unlike the Hub,
    keeps no history. A push that was cut off can be repeated, and sends only what is missing.
    """
    check_destination(destination)
    folder = resolve_model(model)
    found = record_of(folder)
    if found is None or found.record.kind != "export":
        raise StoreError(f"{folder} is a part of a step, not an export. Run `ocr-train export` on it, and push that.")
    if problems := verify_files(found, on_progress):
        raise StoreError(f"Nothing was pushed, since the model differs from its record: {problems[0].message}")
    record = public_record(found.record)
    has_readme = (folder / "README.md").is_file()
    written = {"LINEAGE.md" if has_readme else "README.md": model_card(record).encode()}
    if has_readme and all(file.path != "README.md" for file in record.files):
        written["README.md"] = (folder / "README.md").read_bytes()
    written[MODEL_RECORD] = record.to_bytes()
    if hub := _HUB.fullmatch(destination):
        from ocr_ckpt.publishing.hub import upload_to_hub

        url = upload_to_hub(folder, record, written, hub["repository"], hub["branch"], private=private)
    else:
        url = destination.rstrip("/")
        upload_to_s3(folder, record, written, url, overwrite=overwrite, on_progress=on_progress)
    return Pushed(url, len(record.files) + len(written), record.size_bytes + sum(map(len, written.values())))

"""Copy a view: its images first, then its shards, and its manifest last."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile

from ocr_data.errors import DataError
from ocr_data.transfer.s3 import Bucket
from ocr_data.transfer.storage import Folder, copy_verified, missing
from ocr_data.units.staging import is_our_part
from ocr_data.views.folders import image_references, locked_view
from ocr_schema import ConfigError, DataRoots, StoreError, View, ViewManifest
from ocr_schema.images import PAGES
from ocr_schema.manifests import REMEDY, StoredFile
from ocr_schema.profiles import PROFILES_FILE
from ocr_schema.stored import parse_stored
from ocr_schema.vocabulary import ImageMode

Storage = Folder | Bucket


@dataclass
class SyncResult:
    copied_files: int = 0
    unchanged_files: int = 0
    removed_files: int = 0

    def count(self, was_copied: bool) -> None:
        self.copied_files += was_copied
        self.unchanged_files += not was_copied


def sync_view(
    view: str | Path,
    destination: str | Path,
    *,
    num_threads: int = 16,
    roots: DataRoots | None = None,
    on_progress: Callable[[str, int, int], None] = lambda *_: None,
) -> SyncResult:
    """Copy a view with just its images, to or from a folder or `s3://`. The copy needs nothing outside itself.

    A file that is already there with the right hash is left alone, so running it again resumes and repairs.
    """
    target, result = _storage_at(destination, num_threads), SyncResult()
    with ExitStack() as stack:
        origin, images, manifest = stack.enter_context(_origin(view, num_threads, roots))
        if origin.describe("") == target.describe(""):
            raise DataError(f"{destination} is the view itself. Give another place.")
        # A data root's crops belong to all of its views, and a copy removes those that it no longer needs.
        if isinstance(target, Folder) and (target.root.is_file() or any(target.root.glob("*/manifests/sources"))):
            raise DataError(f"{destination} is a file or a data root. Give another place, such as views/<name> in it.")
        stack.enter_context(target.locked())
        earlier = _earlier_copy(target, manifest)
        threads = ThreadPoolExecutor(num_threads)
        stack.callback(threads.shutdown, cancel_futures=True)
        shards = manifest.shards
        unused = _images_of_replaced_shards(target, earlier, shards)
        for done, shard in enumerate(shards):
            on_progress("images", done, len(shards))
            references = _references(origin, shard, manifest.image_mode)
            unused.difference_update(references)
            for was_copied in threads.map(lambda image: _copy_image(images, target, *image), references.items()):
                result.count(was_copied)
        on_progress("images", len(shards), len(shards))
        files = [*shards, *manifest.reject_files, *([manifest.mixture.order] if manifest.mixture else [])]
        copies = threads.map(lambda file: _copy(origin, target, file.path, file.sha256), files)
        for done, was_copied in enumerate(copies, 1):
            result.count(was_copied)
            on_progress("shards", done, len(files))
        _copy(origin, target, View.CONFIG)
        if origin.sha256(PROFILES_FILE):
            _copy(origin, target, PROFILES_FILE)
        elif target.sha256(PROFILES_FILE):
            target.remove(PROFILES_FILE)
        content = manifest.model_copy(update={"image_root": ".", "canonical_root": None}).to_bytes()
        target.write(View.MANIFEST, BytesIO(content), hashlib.sha256(content).hexdigest())
        for name in unused | (set(target.parts()) - {file.path for file in files}):
            target.remove(name)
            result.removed_files += 1
    return result


def _storage_at(location: str | Path, num_threads: int) -> Storage:
    if "://" not in str(location):
        return Folder(Path(location).resolve())
    if not str(location).startswith("s3://"):
        raise ConfigError(f"Cannot reach {location}. Give a folder, or an s3:// address.")
    try:
        return Bucket(str(location), connections=num_threads)
    except ModuleNotFoundError:
        raise ConfigError("s3:// needs boto3. Install ocr-data with its `s3` extra.") from None


@contextmanager
def _origin(
    view: str | Path, num_threads: int, roots: DataRoots | None
) -> Iterator[tuple[Storage, Storage, ViewManifest]]:
    """Yield where the view is, where its images are, and its manifest."""
    if "://" not in str(view):
        with locked_view(view, roots) as opened:
            yield Folder(opened.root), Folder(opened.image_root, opened.images), opened.manifest
        return
    bucket = _storage_at(view, num_threads)
    if not (manifest := _manifest_in(bucket)):
        raise StoreError(f"There is no view at {view}. Check the address, or finish its upload with `ocr-data sync`.")
    yield bucket, bucket, manifest


def _manifest_in(storage: Storage) -> ViewManifest | None:
    if storage.sha256(View.MANIFEST) is None:
        return None
    with storage.open(View.MANIFEST) as content:
        return parse_stored(ViewManifest, content.read(), storage.describe(View.MANIFEST), remedy=REMEDY)


def _earlier_copy(target: Storage, manifest: ViewManifest) -> ViewManifest | None:
    earlier = _manifest_in(target)
    if earlier and (earlier.name != manifest.name or earlier.canonical_root is not None):
        raise DataError(
            f"{target.describe('')} holds the view {earlier.name}, which is no copy of this one. Give another place."
        )
    if foreign := [name for name in target.parts() if not is_our_part(name)]:
        raise DataError(f"{target.describe(foreign[0])} was not written by this toolkit. Give another place.")
    return earlier


def _images_of_replaced_shards(target: Storage, earlier: ViewManifest | None, shards: list[StoredFile]) -> set[str]:
    if earlier is None or earlier.image_mode == "embedded":
        return set()
    replaced = set(earlier.shards) - set(shards)
    whole = (file for file in replaced if target.sha256(file.path) == file.sha256)
    return {name for file in whole for name in _references(target, file, earlier.image_mode)}


def _references(storage: Storage, shard: StoredFile, mode: ImageMode) -> dict[str, str | None]:
    """Return the files that a shard needs, each with the hash that it must have, if that is known."""
    if mode == "embedded":
        return {}
    with NamedTemporaryFile() as local, storage.open(shard.path) as content:
        copy_verified(content, local, shard.sha256, storage.describe(shard.path))
        local.flush()
        references = dict(image_references(Path(local.name), mode).iter_rows())
    if outside := [name for name in references if name.startswith("/") or ".." in name.split("/")]:
        raise StoreError(f"{storage.describe(shard.path)} names {outside[0]}, outside its data root. Build it again.")
    return references


def _copy_image(origin: Storage, target: Storage, name: str, exported_sha256: str | None) -> bool:
    sha256 = origin.sha256(name)
    if sha256 is None and name.startswith(f"{PAGES}/"):
        raise StoreError(f"{origin.describe(name)} is missing. Restore it, or export its source and build again.")
    if sha256 and exported_sha256 and sha256 != exported_sha256:
        raise StoreError(f"{origin.describe(name)} has changed since the export. Restore it, or export again.")
    return _copy(origin, target, name, sha256)


def _copy(origin: Storage, target: Storage, name: str, recorded_sha256: str | None = None) -> bool:
    """Tell whether the file had to be copied."""
    if (sha256 := recorded_sha256 or origin.sha256(name)) is None:
        raise missing(origin.describe(name))
    if not sha256:
        raise StoreError(f"{origin.describe(name)} has no recorded hash. Upload the view with `ocr-data sync`.")
    if target.sha256(name) == sha256:
        return False
    with origin.open(name) as content:
        target.write(name, content, sha256)
    return True

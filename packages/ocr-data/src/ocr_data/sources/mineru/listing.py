"""List the samples under `mineru_root`: a folder each, or loose files that share a stem."""

import logging
from pathlib import Path

from ocr_data.sources.document import Listing
from ocr_data.sources.files.access import is_folder, list_folder
from ocr_data.sources.mineru.file_names import parse_file_name
from ocr_data.sources.mineru.page_files import Match, PageFolder
from ocr_data.sources.mineru.sample import MineruSample
from ocr_schema import ConfigError
from ocr_schema.configs import MineruConfig

logger = logging.getLogger(__name__)


class MineruListing(Listing):
    adapter_version = 2

    def __init__(self, config: MineruConfig) -> None:
        self._config = config
        self.roots = {"annotations": config.mineru_root}
        folders, files = _list(config.mineru_root, "mineru_root")
        self._loose_files = _by_sample(files, config.mineru_root.name.removesuffix(".zip"))
        image_root = config.source_image_root or config.source_path
        if image_root and image_root.parent == config.mineru_root:
            folders = [folder for folder in folders if folder != image_root.name]
        self._folders = set(folders)
        samples = self._folders | self._loose_files.keys()
        self.sample_ids = sorted(samples)
        self._page_folders = [PageFolder(str(config.mineru_root), files, config.image_extensions, samples)]
        # A source whose samples all have origin PDFs needs no source_path.
        if image_root and image_root != config.mineru_root and (config.source_image_root or is_folder(str(image_root))):
            self.roots["images"] = image_root
            _, images = _list(image_root, "source_image_root")
            self._page_folders.insert(0, PageFolder(str(image_root), images, config.image_extensions, samples))
        packed = [name for name in files if name.endswith(".zip") and name.removesuffix(".zip") not in samples]
        if packed and not config.batches:
            logger.warning(
                "%s zip files in %s are not read, such as %s. If they hold samples, name them in `batches`.",
                len(packed),
                config.mineru_root,
                packed[0],
            )

    def sample(self, sample_id: str, page_file: str | None = None) -> MineruSample:
        """`page_file` is where its pages are known to be, unless it has its own."""
        loose_files = tuple(self._loose_files.get(sample_id, ()))
        elsewhere = Match((page_file,)) if page_file else self._find_page_file(sample_id)
        return MineruSample(self._config, sample_id, loose_files, sample_id in self._folders, elsewhere)

    def _find_page_file(self, sample_id: str) -> Match:
        for find in (PageFolder.named, PageFolder.renamed):
            for folder in self._page_folders:
                match = find(folder, sample_id)
                if match.paths:
                    return match
        return Match()


def _list(folder: Path, key: str) -> tuple[list[str], list[str]]:
    try:
        return list_folder(str(folder))
    except OSError as error:
        raise ConfigError(f"Cannot list {key}, {folder}: {error.strerror}. Correct it in the source config.") from None


def _by_sample(files: list[str], folder_name: str) -> dict[str, list[str]]:
    samples: dict[str, list[str]] = {}
    for name in files:
        if parsed := parse_file_name(name):
            samples.setdefault(parsed.stem, []).append(name)
    if fixed_names := samples.pop("", None):  # the root is itself one sample's folder
        samples.setdefault(next(iter(samples)) if len(samples) == 1 else folder_name, []).extend(fixed_names)
    for name in files:
        if name.endswith("_origin.pdf") and (stem := name.removesuffix("_origin.pdf")) in samples:
            samples[stem].append(name)
    return samples

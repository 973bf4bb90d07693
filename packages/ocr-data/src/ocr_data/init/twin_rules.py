"""Find where the images of each folder of labels are. Folders are paired, never single files."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import combinations

from ocr_data.errors import DataError
from ocr_data.sources.files.twins import rule_between
from ocr_data.sources.splits import SPLIT_NAMES

Stems = Mapping[str, set[str]]
"""By folder."""

_ROLE = re.compile(
    "images?|imgs?|scans?|photos?|pictures?|pics?|pages?|pdfs?|jpe?gs?|pngs?|tiff?s?|originals?|inputs?|sources?|data|"
    "labels?|annotations?|ann|anno|gts?|ground|truth|groundtruth|transcri(?:pts?|ptions?)|texts?|txts?|md|markdown|"
    "xml|alto|hocr|ocr|json|docling|mineru|outputs?|localization|box(?:es)?|zip|tar|gz|tgz|v[0-9]"
)
_WORD = re.compile(r"v[0-9]\b|[^\W\d_]+|\d+")
_PAGE_NUMBER = re.compile(r"(?:p|pg|page|img|image|scan|line)?[\W_]*\d+", re.IGNORECASE)


def find_twins(labels: Stems, images: Stems) -> dict[str, list[str]]:
    """Return a config's `twin_folders`. `labels` holds the stems that each folder's images may have."""
    images_about, labels_about = (_index(own, lambda folder: [subject_of(folder)]) for own in (images, labels))
    with_image, with_label = _index(images, images.__getitem__), _index(labels, labels.__getitem__)
    rules: dict[str, dict[str, None]] = {}
    for folder, stems in labels.items():
        if not stems.isdisjoint(images.get(folder, ())):
            continue
        twins = [
            place
            for place in images_about.get(subject_of(folder), ())
            if (shared := stems & images[place])
            # Nearer labels are the images' own.
            and not any(
                _distance(rival, place) < _distance(folder, place) and shared & labels[rival]
                for rival in labels_about[subject_of(folder)]
            )
        ]
        if not twins:  # folders whose names say nothing count only if nothing else could be meant
            sole = (stem for stem in sorted(stems) if len(with_label[stem]) == len(with_image.get(stem, ())) == 1)
            places = {with_image[stem][0]: stem for stem in sole}
            twins = [place for place, stem in places.items() if _may_be_twins(folder, place, stem)]
        for place in _nearest(folder, twins, stems, images):
            own, other = rule_between(folder, place)
            rules.setdefault(own, {})[other] = None
    return {own: list(others) for own, others in rules.items()}


def subject_of(folder: str) -> tuple[str, ...]:
    """Return the words of a path that say more than whether it holds images or labels."""
    return tuple(word for word in _WORD.findall(folder.lower()) if not _ROLE.fullmatch(word))


def _index(folders: Iterable[str], keys: Callable[[str], Iterable[Hashable]]) -> dict[Hashable, list[str]]:
    index: dict[Hashable, list[str]] = {}
    for folder in folders:
        for key in keys(folder):
            index.setdefault(key, []).append(folder)
    return index


def _may_be_twins(labels: str, images: str, stem: str) -> bool:
    own, other = map(subject_of, rule_between(labels, images))
    is_numbered = any(word.isdigit() or (len(word) == 1 and word.isascii()) for word in own + other)
    are_splits = all(any(word in SPLIT_NAMES for word in words) for words in (own, other))
    if (is_numbered and own and other) or {*own} & {*other} or are_splits:
        return False
    return _distance(labels, images) <= 2 or not _PAGE_NUMBER.fullmatch(stem)


def _nearest(folder: str, twins: list[str], stems: set[str], images: Stems) -> list[str]:
    least = min((_distance(folder, place) for place in twins), default=0)
    nearest = sorted(place for place in twins if _distance(folder, place) == least)
    for first, second in combinations(nearest, 2):
        if both := stems & images[first] & images[second]:
            raise DataError(
                f"The labels in {folder or '.'}/ could be of the images in {first or '.'}/ or of those in "
                f"{second or '.'}/, which both have {min(both)}. Leave one out, as with --set ignore={second}."
            )
    return nearest


def _distance(labels: str, images: str) -> int:
    return sum(len(side.split("/")) for side in rule_between(labels, images) if side != ".")

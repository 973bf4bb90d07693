"""Tell from their names that many images are of one book, and so belong in one split."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ocr_data.sources.splits import split_of_folder

# Each pattern has the fewest books that it must find. Two prefixes, as in invoice_1 and receipt_1, are more often two
# kinds of document than two books.
_NAMINGS = (
    (r"(?i)([^/]+?)[_ -](?:p|pg|page)[_ -]?\d+[^/]*$", 2),
    (r"(?i)([^/]+?)[_-]\d+[_-](?:l|line)?_?\d+(?:\.\w+)?$", 3),
    (r"([^/]+)_[^_/]+$", 3),
    (r"([^/]+)-[^-/]+$", 3),
    (r"(?i)(.+)/(?:p|pg|page)?[_ -]?\d+[^/]*$", 3),
)
_NO_TITLE = re.compile(r"(?:img|image|scan|page|p|pg|line|word|crop|sample|file|doc|dsc)?[\W_]*", re.IGNORECASE)
_MIN_SHARE_IN_BOOKS = 0.8


class Books(NamedTuple):
    pattern: str
    of_image: dict[str, str]
    across_splits: list[str]


def find_books(splits: Mapping[str, str | None]) -> Books | None:
    """`splits` has each image's path inside the dataset."""
    for pattern, fewest_books in _NAMINGS:
        found = {name: re.search(pattern, name) for name in splits}
        books = {name: match[1] for name, match in found.items() if match}
        sizes = Counter(books.values())
        titled = [
            size
            for book, size in sizes.items()
            if size > 1 and not (_NO_TITLE.fullmatch(book) or split_of_folder(book.rpartition("/")[2]))
        ]
        if len(titled) >= fewest_books and sum(titled) >= _MIN_SHARE_IN_BOOKS * len(splits):
            places = Counter(book for book, _ in {(book, splits[name]) for name, book in books.items() if splits[name]})
            return Books(pattern, books, sorted(book for book, count in places.items() if count > 1))
    return None

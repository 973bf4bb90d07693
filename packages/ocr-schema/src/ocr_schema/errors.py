"""Errors for users. Each message is complete: it names the file, the place and the remedy."""

from pathlib import Path


class OcrError(Exception):
    """The root of every error that the toolkit raises on purpose."""


class ConfigError(OcrError, ValueError):
    """A config file, flag or variable cannot be used."""


class StoreError(OcrError):
    """Stored data is missing, damaged, or from a newer release."""


class BusyError(OcrError):
    """Another process is using the output."""


class DataError(OcrError):
    """The data cannot give what was asked for."""


class SampleError(DataError):
    """One sample is malformed. The others can still be used."""


class UnreadableImageError(SampleError):
    """A sample's image is missing, or may not be read."""


def refuse_newer(place: str | Path, version: int, newest: int) -> None:
    if version > newest:
        raise StoreError(
            f"{place} has format version {version}, and this release reads up to {newest}. Upgrade the toolkit."
        )

"""What can be wrong with users' data."""

from ocr_schema import DataError as DataError
from ocr_schema import SampleError as SampleError
from ocr_schema import UnreadableImageError as UnreadableImageError


def reason_of(error: SampleError) -> str:
    """Name what a bad sample is counted as."""
    return "unreadable_image" if isinstance(error, UnreadableImageError) else "malformed"


def printable(text: str) -> str:
    """Spell out what cannot be stored, as in a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()

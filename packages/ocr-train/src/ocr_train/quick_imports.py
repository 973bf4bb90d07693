"""torch, transformers and VERL make a million objects that live for ever, and Python would search them for garbage."""

import atexit
import gc

_ALLOCATIONS_BETWEEN_SEARCHES = 100_000


def collect_garbage_seldom() -> None:
    """Call it first in a program of ours. It saves a third of the time that such a program takes to start and end."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_SEARCHES)
    atexit.register(gc.freeze)

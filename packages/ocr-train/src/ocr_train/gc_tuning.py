"""torch, transformers and VERL make a million objects that live for ever, and Python would search them for garbage."""

import atexit
import gc

_ALLOCATIONS_BETWEEN_SEARCHES = 100_000
_USUAL = gc.get_threshold()


def collect_garbage_seldom() -> None:
    """Call it first in a program of ours. It saves a third of the time that such a program takes to start and end."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_SEARCHES)
    atexit.register(gc.freeze)


def collect_garbage_as_usual() -> None:
    """Call it before batches flow, since a few objects of garbage can hold gigabytes of pixels."""
    if gc.get_threshold()[0] == _ALLOCATIONS_BETWEEN_SEARCHES:
        gc.collect(1)
        gc.freeze()
        gc.set_threshold(*_USUAL)

"""Group pages by their keys alone, in time that grows with their number and not with its square."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_PAIRS_AT_ONCE = 100_000


def equal_pairs(keys: NDArray[np.uint64]) -> Indices:
    """Link each key to the first that equals it, and to the one before it. Return two rows of positions."""
    order = np.argsort(keys, kind="stable")
    is_first = np.concatenate([[True], keys[order[1:]] != keys[order[:-1]]])[: len(keys)]
    places = np.flatnonzero(~is_first)
    firsts = np.flatnonzero(is_first)[np.cumsum(is_first)[places] - 1]
    far = firsts != places - 1
    pairs: Indices = order[np.concatenate([[places - 1, places], [firsts[far], places[far]]], axis=1)]
    return pairs


def similar_pairs(signatures: NDArray[np.uint16], similarity: float) -> Indices:
    """Link the MinHash signatures that share a band of four values and agree in that share of all."""
    groups = np.arange(len(signatures))
    for band in signatures.view(np.uint64).T:
        candidates = equal_pairs(np.ascontiguousarray(band))
        candidates = candidates[:, groups[candidates[0]] != groups[candidates[1]]]
        chunks = np.array_split(candidates, 1 + candidates.shape[1] // _PAIRS_AT_ONCE, axis=1)
        close = [
            pairs[:, (signatures[pairs[0]] == signatures[pairs[1]]).mean(axis=1) >= similarity] for pairs in chunks
        ]
        groups = components(len(groups), groups[np.concatenate(close, axis=1)])[groups]
    linked = np.flatnonzero(groups != np.arange(len(groups)))
    return np.stack([groups[linked], linked])


def components(size: int, pairs: Indices) -> Indices:
    """Return, for each of `size` items, the lowest item that a chain of pairs links it to."""
    lowest = np.arange(size)
    while (pairs := pairs[:, pairs[0] != pairs[1]]).size:
        np.minimum.at(lowest, pairs.max(axis=0), pairs.min(axis=0))
        while ((shortened := lowest[lowest]) != lowest).any():
            lowest = shortened
        pairs = lowest[pairs]
    return lowest

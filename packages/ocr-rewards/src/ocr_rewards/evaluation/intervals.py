"""A bootstrap interval for a mean over rows that come in documents."""

from collections.abc import Hashable, Sequence

import numpy as np

_RESAMPLES = 2000
_MAX_CLUSTERS = 1000


def mean_interval(
    values: Sequence[float], documents: Sequence[Hashable], sizes: Sequence[int] | None = None
) -> tuple[float, float] | None:
    """Return the 95% interval of the mean, or None for fewer than two documents. With `sizes`, it is of sum over sum.

    Whole documents are resampled: the rows of one share a scan, a font and a subject, and so their errors.
    """
    numbers: dict[Hashable, int] = {}
    clusters = np.array([numbers.setdefault(document, len(numbers)) for document in documents])
    if len(numbers) < 2:
        return None
    random = np.random.default_rng(0)
    # Documents dealt at random into bundles have the same variance in their mean, and the time stays bounded.
    clusters = (random.permutation(len(numbers)) % _MAX_CLUSTERS)[clusters]
    sums, counts = np.bincount(clusters, weights=values), np.bincount(clusters, weights=sizes)
    drawn = random.integers(len(sums), size=(_RESAMPLES, len(sums)))
    low, high = np.quantile(sums[drawn].sum(axis=1) / np.maximum(1, counts[drawn].sum(axis=1)), [0.025, 0.975])
    return float(low), float(high)

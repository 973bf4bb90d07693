"""The one step of a view that sees all parts at once. It holds eight bytes for each key."""

import logging
from functools import partial

import numpy as np

from ocr_data.units.workers import Workers, map_units
from ocr_data.views.selection.records import Selection, applies_to, lowest_ranks
from ocr_schema.configs import SampleRule

logger = logging.getLogger(__name__)


def apply_sample(selections: list[Selection], rule: SampleRule, workers: Workers) -> list[Selection]:
    """Give each part in the rule's scope the highest rank that it keeps."""
    in_scope = {at: selection for at, selection in enumerate(selections) if applies_to(rule, selection.source_name)}
    found = map_units(workers, partial(lowest_ranks, rule), in_scope.values(), total=len(in_scope), step="sample")
    ranks = dict(zip(in_scope, found, strict=True))
    everything = np.concatenate([np.empty(0, np.uint64), *ranks.values()])
    if len(everything) < rule.count:
        logger.warning("A sample asks for %s %ss, and there are only %s.", rule.count, rule.level, len(everything))
    everything.sort()
    sampled = list(selections)
    for at, own in ranks.items():
        kept = own[own <= everything[: rule.count][-1]] if len(own) else own
        sampled[at] = selections[at].sampled(rule, int(kept[-1]) if len(kept) else -1)
    return sampled

"""A reading order for boxes that come with none."""

from itertools import accumulate

from ocr_data.sources.placement import Block

_MAX_CUTS = 32


def in_reading_order(blocks: list[Block]) -> list[Block]:
    """Put headers first and footers last, and read the body column by column."""
    headers, footers = ([block for block in blocks if block.category == kind] for kind in ("header", "footer"))
    body = [block for block in blocks if block.category not in ("header", "footer")]
    return [block for part in (headers, body, footers) for block in _cut(part, _MAX_CUTS)]


def _cut(blocks: list[Block], cuts_left: int) -> list[Block]:
    """Cut along white gaps: into columns where that can be done, and else into bands."""
    if len(blocks) > 1 and cuts_left:
        columns = _separate(blocks, axis=0)
        parts = columns if len(columns) > 1 else _join_columned(_separate(blocks, axis=1))
        if len(parts) > 1:
            return [block for part in parts for block in _cut(part, cuts_left - 1)]
    return sorted(blocks, key=lambda block: (block.bbox[1], block.bbox[0]))


def _separate(blocks: list[Block], *, axis: int) -> list[list[Block]]:
    ordered = sorted(blocks, key=lambda block: block.bbox[axis])
    reaches = accumulate((block.bbox[axis + 2] for block in ordered), max)
    groups = [[ordered[0]]]
    for block, reach in zip(ordered[1:], reaches, strict=False):
        if block.bbox[axis] >= reach:
            groups.append([])
        groups[-1].append(block)
    return groups


def _join_columned(bands: list[list[Block]]) -> list[list[Block]]:
    """Join bands that share a gutter, so that a gap across both columns does not interleave them."""
    joined = [bands[0]]
    for band in bands[1:]:
        if len(_separate(joined[-1], axis=0)) > 1 and len(_separate(joined[-1] + band, axis=0)) > 1:
            joined[-1] = joined[-1] + band
        else:
            joined.append(band)
    return joined

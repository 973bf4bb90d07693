"""Which rows share a pass, and which share a rank. Neither changes a loss, since losses are summed over a batch."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

_MOST_PADDING = 0.15


class RowSize(NamedTuple):
    """One sequence, or the two of a pair."""

    lengths: tuple[int, ...]
    image: Hashable = None
    """Equal for the rows whose images are encoded together, once."""
    image_tokens: int = 0
    kind: Hashable = None
    """Only rows of one kind can be joined."""


class PassBudget(NamedTuple):
    tokens: int
    image_tokens: int
    is_padded: bool

    def holds(self, rows: Sequence[RowSize]) -> bool:
        lengths = [length for row in rows for length in row.lengths]
        tokens = len(lengths) * max(lengths) if self.is_padded else sum(lengths)
        images = {number if row.image is None else (row.image,): row.image_tokens for number, row in enumerate(rows)}
        return (
            tokens <= self.tokens
            and sum(images.values()) <= self.image_tokens
            and sum(lengths) >= tokens * (1 - _MOST_PADDING)
        )


def fill_passes(rows: Sequence[RowSize], budget: PassBudget) -> list[list[int]]:
    """Return the numbers of each pass's rows. Those with one image stay together as far as a pass holds them."""
    groups = defaultdict(list)
    for number in sorted(range(len(rows)), key=lambda number: -max(rows[number].lengths)):
        groups[number if rows[number].image is None else (rows[number].image,)].append(number)

    def holds(numbers: list[int]) -> bool:
        return len({rows[number].kind for number in numbers}) == 1 and budget.holds([rows[one] for one in numbers])

    passes: list[list[int]] = []
    for group in groups.values():
        parts = [group[:1]]
        for number in group[1:]:
            if holds([*parts[-1], number]):
                parts[-1].append(number)
            else:
                parts.append([number])
        for part in parts:
            fitting = next((one for one in passes if holds(one + part)), None)
            if fitting is None:
                passes.append(part)
            else:
                fitting += part
    return passes


def split_passes(passes: Sequence[list[int]], rows: Sequence[RowSize], count: int) -> list[list[int]]:
    """Halve the fullest until there are `count`. The fullest come first, so that ranks wait little for each other."""

    def tokens(numbers: list[int]) -> int:
        return sum(sum(rows[number].lengths) for number in numbers)

    passes = list(passes)
    while len(passes) < count:
        fullest = max((one for one in passes if len(one) > 1), key=tokens)
        passes.remove(fullest)
        passes += [fullest[: len(fullest) // 2], fullest[len(fullest) // 2 :]]
    return sorted(passes, key=tokens, reverse=True)


def assign_groups(groups: Sequence[Hashable], work: Sequence[int], ranks: int) -> list[list[int]]:
    """Give each rank equally many rows, and about equal work, from as few groups as that allows."""
    members = defaultdict(list)
    for number, group in enumerate(groups):
        members[group].append(number)
    row_work = {group: fmean(work[number] for number in numbers) for group, numbers in members.items()}
    share, even_work = len(groups) // ranks, sum(work) / ranks
    assigned: list[list[int]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for group in sorted(members, key=lambda group: -row_work[group]):
        waiting = members[group]
        while waiting:
            rank = min((rank for rank in range(ranks) if len(assigned[rank]) < share), key=loads.__getitem__)
            # No more than its part of the work, or a page's group would keep one rank busy while the others wait.
            most = min(share - len(assigned[rank]), max(round((even_work - loads[rank]) / row_work[group]), 1))
            taken, waiting = waiting[:most], waiting[most:]
            assigned[rank] += taken
            loads[rank] += sum(work[number] for number in taken)
    return assigned

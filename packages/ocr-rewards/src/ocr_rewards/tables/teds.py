"""TEDS, hardened for training or exactly as published.

numpy and lxml are imported on first use, so that text rewards never pay for them.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from rapidfuzz.distance import Levenshtein

from ocr_rewards.brevity import brevity
from ocr_rewards.errors import RewardError
from ocr_rewards.formats.table.detect import scan_table
from ocr_rewards.formats.table.grid import Scan
from ocr_rewards.formats.table.html import TABLE_TAG
from ocr_rewards.formats.unseen import without_unseen
from ocr_rewards.limits import (
    CACHED_TRUTHS,
    MAX_CHARACTERS,
    MAX_NODE_PAIRS,
    MAX_TABLE_DEPTH,
    MAX_TABLE_NODES,
    check_truth,
    check_truth_size,
)
from ocr_rewards.reasoning import score_reply
from ocr_rewards.result import Result
from ocr_rewards.tables.cells import Readings, read_cell, with_one_spelling
from ocr_rewards.tables.tree import Node, Tree

if TYPE_CHECKING:
    from ocr_rewards.tables.pubtabnet import Parsed

_FREE_SURPLUS = 32


class PlainTable(NamedTuple):
    """A table as rows of cells, whatever its format."""

    tree: Tree
    outside: str
    num_characters: int
    readings: Readings

    @property
    def size(self) -> int:
        return self.num_characters + len(self.tree)


def teds(prediction: str, truth: str, *, structure_only: bool = False, compat: bool = False) -> float:
    """Return the tree-edit-distance similarity of two tables, each in HTML, Markdown or OTSL.

    Args:
        structure_only: Ignore the text of cells (TEDS-S).
        compat: Give PubTabNet's published value, which can be negative and can be gamed. The default compares only
            rows, cells, spans and text, charges for anything around the table, and stays within 0 to 1.
    """
    check_truth(truth)
    if compat and TABLE_TAG.search(truth):
        return _published_teds(prediction, truth, structure_only)
    if not compat:
        return score_reply(lambda *pair: score_table(*pair, structure_only=structure_only).score, prediction, truth)
    return (
        score_table(prediction, truth, structure_only=structure_only).parts["teds"] if scan_table(truth).rows else 0.0
    )


def score_table(prediction: str, truth: str, *, structure_only: bool = False) -> Result:
    expected = _read_truth(truth, structure_only)
    found = plain_table(
        scan_table(without_unseen(prediction) if len(prediction) <= MAX_CHARACTERS else ""), structure_only
    )
    similarity = compare_tables(found, expected)
    # One cell costs at most one node, so a loop inside it would be nearly free without the surplus.
    surplus = max(0, found.num_characters - 2 * expected.num_characters - _FREE_SURPLUS)
    stray = surplus + Levenshtein.distance(found.outside, expected.outside)
    tidiness = expected.size / (expected.size + stray)
    brief = 1.0 if structure_only else brevity(prediction, truth, table_nodes=len(expected.tree))
    return Result(similarity * tidiness * brief, {"teds": similarity, "tidiness": tidiness, "brevity": brief})


def plain_table(scan: Scan, structure_only: bool = False) -> PlainTable:
    tree: list[Node] = []
    readings: Readings = {}
    for top, row in enumerate(scan.rows):
        rows_left = len(scan.rows) - top
        tree += [
            ((min(rowspan, rows_left), colspan), "" if structure_only else read_cell(text, readings), 0)
            for text, rowspan, colspan in row
        ]
        tree.append(("tr", "", len(row)))
    tree.append(("table", "", len(tree)))
    # Each bar is a cell of a further table.
    outside = "|" * scan.outside.count("|") if structure_only else read_cell(scan.outside, {})
    return PlainTable(tree, outside, sum(len(node[1]) for node in tree), readings)


def compare_tables(found: PlainTable, expected: PlainTable) -> float:
    ours, theirs = with_one_spelling(found.tree, expected.tree, found.readings, expected.readings)
    return max(0.0, _similarity(ours, theirs, max(len(ours), len(theirs)) - 1))


def check_table_size(tree: Tree) -> None:
    check_truth_size(len(tree) - 1, MAX_TABLE_NODES, "rows and cells in one table")


def _similarity(found: Tree, expected: Tree, num_nodes: int) -> float:
    from ocr_rewards.tables.distance import tree_distance

    if len(found) * len(expected) > MAX_NODE_PAIRS:
        return 0.0
    return 1 - tree_distance(found, expected) / max(num_nodes, 1)


@lru_cache(maxsize=CACHED_TRUTHS)
def _read_truth(truth: str, structure_only: bool) -> PlainTable:
    scan = scan_table(without_unseen(truth))
    if not any(scan.rows):
        raise RewardError(
            f"The ground truth {truth[:60]!r} holds no HTML, Markdown or OTSL table. Fix or drop this row."
        )
    table = plain_table(scan, structure_only)
    check_table_size(table.tree)
    return table


def _published_teds(prediction: str, truth: str, structure_only: bool) -> float:
    from ocr_rewards.tables.pubtabnet import parse

    expected = _read_published_truth(truth, structure_only)
    if expected is None or len(prediction) > MAX_CHARACTERS:
        return 0.0
    found = parse(prediction, structure_only=structure_only, tag_codes=expected.tag_codes)
    if found is None or found.depth > MAX_TABLE_DEPTH:
        return 0.0
    return _similarity(found.tree, expected.tree, max(found.num_elements, expected.num_elements))


@lru_cache(maxsize=CACHED_TRUTHS)
def _read_published_truth(truth: str, structure_only: bool) -> "Parsed | None":
    from ocr_rewards.tables.pubtabnet import parse

    parsed = parse(truth, structure_only=structure_only, tag_codes={})
    if parsed:
        check_table_size(parsed.tree)
        check_truth_size(parsed.depth, MAX_TABLE_DEPTH, "levels of nested tags")
    return parsed

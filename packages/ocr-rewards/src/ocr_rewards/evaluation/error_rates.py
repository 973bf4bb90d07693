"""Character and word error rates over a corpus: all edits over all characters, or words, of the ground truth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ocr_rewards.evaluation.answers import ScoredAnswer
from ocr_rewards.evaluation.edits import Edits
from ocr_rewards.evaluation.intervals import mean_interval
from ocr_rewards.evaluation.summary import Breakdown, Place, break_down


@dataclass(frozen=True)
class ErrorRates:
    """A rate can exceed 1. It is None where the ground truth is empty. Between two models, it is the change."""

    rows: int
    characters: int
    cer: float | None
    cer_interval: tuple[float, float] | None
    """95%, from resampling documents."""
    words: int
    wer: float | None
    wer_interval: tuple[float, float] | None


@dataclass(frozen=True)
class Confusion:
    truth: str
    read_as: str
    count: int


@dataclass(slots=True)
class _Row(Place):
    characters: int
    words: int
    character_edits: float = 0
    word_edits: float = 0
    answers: int = 0


class ErrorSheet:
    """Takes responses one at a time. A row with several counts once, with their mean."""

    def __init__(self) -> None:
        self._rows: dict[str, _Row] = {}
        self._confusions = Counter[tuple[str, str]]()

    def add(self, answer: ScoredAnswer, edits: Edits | None) -> None:
        if edits is None:
            return
        new = _Row(answer.id, answer.task, answer.source_name, answer.document_id, edits.characters, edits.words)
        row = self._rows.setdefault(answer.id, new)
        row.character_edits += edits.character_edits
        row.word_edits += edits.word_edits
        row.answers += 1
        self._confusions.update(edits.confusions)

    def rates(self) -> Breakdown[ErrorRates] | None:
        return break_down(self._rows.values(), _rates) if self._rows else None

    def compared_with(self, baseline: "ErrorSheet") -> Breakdown[ErrorRates] | None:
        """Return the change on the rows that both have, or None if there are none."""
        changes = [
            _Row(
                *(row.id, row.task, row.source, row.document, row.characters, row.words),
                character_edits=row.character_edits / row.answers - other.character_edits / other.answers,
                word_edits=row.word_edits / row.answers - other.word_edits / other.answers,
                answers=1,
            )
            for row in self._rows.values()
            if (other := baseline._rows.get(row.id))
        ]
        return break_down(changes, _rates) if changes else None

    def confusions(self, count: int = 20) -> tuple[Confusion, ...]:
        """Return the commonest."""
        ranked = sorted(self._confusions.items(), key=lambda one: (-one[1], one[0]))
        return tuple(Confusion(*pair, times) for pair, times in ranked[:count])


def _rates(rows: Sequence[_Row]) -> ErrorRates:
    documents = [(row.source, row.document) for row in rows]

    def rate(edits: list[float], sizes: list[int]) -> tuple[int, float | None, tuple[float, float] | None]:
        total = sum(sizes)
        return (total, sum(edits) / total, mean_interval(edits, documents, sizes)) if total else (0, None, None)

    return ErrorRates(
        len(rows),
        *rate([row.character_edits / row.answers for row in rows], [row.characters for row in rows]),
        *rate([row.word_edits / row.answers for row in rows], [row.words for row in rows]),
    )

"""Choose among the teachers' responses to one question, and say how sure and how hard it is."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Generic, NamedTuple, TypeVar

from ocr_data.sources.document import Verdict

_Answer = TypeVar("_Answer")


class Opinion(NamedTuple, Generic[_Answer]):
    answer: _Answer
    may_be_label: bool = True
    """False for an empty response, and for what was found in a longer text, since its ends are a guess."""


def vote(
    opinions: Sequence[Opinion[_Answer]],
    student: _Answer | None,
    alike: Callable[[_Answer, _Answer], float],
    same_at: float,
    witness: Callable[[_Answer], float] | None = None,
) -> tuple[_Answer | None, Verdict]:
    """Return the response that most agree with, or None if that cannot be a label.

    `witness` says how like the PDF's own text a response is.
    """
    places = range(len(opinions))
    scores = [[1.0] * len(opinions) for _ in places]
    for first, second in combinations(places, 2):
        scores[first][second] = scores[second][first] = alike(opinions[second].answer, opinions[first].answer)
    if witness:
        scores = [[*own, witness(opinion.answer)] for own, opinion in zip(scores, opinions, strict=True)]
    votes = [sum(score >= same_at for score in own) for own in scores]
    convinces = [student is not None and alike(student, one.answer) >= same_at for one in opinions]

    def standing(at: int) -> tuple[int, bool, bool, float]:
        """The student only breaks a tie that no two teachers settle."""
        return votes[at], votes[at] == 1 and convinces[at], opinions[at].may_be_label, round(sum(scores[at]), 9)

    winner = max(places, key=standing)
    if not (fit := [at for at in places if opinions[at].may_be_label and scores[winner][at] >= same_at]):
        return None, Verdict()
    best = max(fit, key=standing)
    difficulty = None if student is None else "easy" if convinces[best] else "medium" if votes[best] > 1 else "hard"
    return opinions[best].answer, Verdict(
        votes[best] / len(scores[best]) if len(scores[best]) > 1 else None, difficulty
    )

"""Choose among the teachers' answers to one question, and say how sure and how hard it is."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

from ocr_data.sources.document import Verdict


class Opinion(NamedTuple):
    text: str
    may_be_label: bool = True
    """False for what was found in a longer text, since its ends are a guess."""


def vote(
    opinions: Sequence[Opinion],
    student: str | None,
    alike: Callable[[str, str], float],
    same_at: float,
    witness: Callable[[str], float] | None = None,
) -> tuple[int, Verdict]:
    """Return the place of the answer that most agree with. `witness` says how like the PDF's own text an answer is."""
    scores = [[1.0] for _ in opinions]
    for first, second in combinations(range(len(opinions)), 2):
        score = alike(opinions[second].text, opinions[first].text)
        scores[first].append(score)
        scores[second].append(score)
    if witness:
        scores = [[*own, witness(opinion.text)] for own, opinion in zip(scores, opinions, strict=True)]
    votes = [sum(score >= same_at for score in own) for own in scores]
    convinces = [student is not None and alike(student, one.text) >= same_at for one in opinions]
    # The student only breaks a tie that no two teachers settle: among answers that agree, the most central is best.
    best = max(
        (at for at, one in enumerate(opinions) if one.may_be_label),
        key=lambda at: (votes[at], votes[at] == 1 and convinces[at], round(sum(scores[at]), 9)),
    )
    difficulty = None if student is None else "easy" if convinces[best] else "medium" if votes[best] > 1 else "hard"
    return best, Verdict(votes[best] / len(scores[best]) if len(scores[best]) > 1 else None, difficulty)

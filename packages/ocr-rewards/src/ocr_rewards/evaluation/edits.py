"""Count the character and word edits between a text and its ground truth."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from ocr_rewards.errors import RewardError
from ocr_rewards.evaluation.answers import truth_of
from ocr_rewards.formats import label_format
from ocr_rewards.formats.figures import without_figure_marks
from ocr_rewards.formats.latex.inline import without_escapes
from ocr_rewards.formats.table.detect import split_tables
from ocr_rewards.formats.table.inline import inline_text
from ocr_rewards.formats.unseen import without_unseen
from ocr_rewards.limits import MAX_CHARACTERS
from ocr_rewards.page import page_body
from ocr_rewards.reasoning import read_reply, without_reasoning
from ocr_rewards.reward import as_reward

_LONGEST_CONFUSION = 3
_NO_SPACES = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_WORD = re.compile(f"[{_NO_SPACES}]|[^ {_NO_SPACES}]+")
_OTHER_WIDTH = re.compile("[\uff01-\uffee]+")
_MARKDOWN = re.compile(r"^#{1,6} |^```.*|\*\*", re.MULTILINE)


@dataclass(frozen=True)
class Folding:
    """Differences that are no errors. Both texts are always in NFC, with each run of whitespace as one space."""

    case: bool = False
    width: bool = False
    """Full-width and half-width forms become the usual ones."""
    punctuation: bool = False
    """It is left out."""
    replacements: Mapping[str, str] = field(default_factory=dict)
    """Done first, in one pass, and the longest first."""

    def __post_init__(self) -> None:
        if "" in self.replacements:
            raise RewardError("A replacement has nothing to replace. Give both sides, such as ſ and s.")

    def __call__(self, text: str) -> str:
        text = unicodedata.normalize("NFC", without_unseen(text))
        if self.replacements:
            text = self._replaced.sub(lambda found: self._replacements[found[0]], text)
        if self.width:
            text = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        if self.case:
            text = text.lower()  # not casefold, which would also forgive ss for ß, and s for ſ
        if self.punctuation:
            text = "".join(one for one in text if unicodedata.category(one)[0] != "P")
        return " ".join(unicodedata.normalize("NFC", text).split())

    @cached_property
    def _replacements(self) -> dict[str, str]:
        return {unicodedata.normalize("NFC", old): new for old, new in self.replacements.items()}

    @cached_property
    def _replaced(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True))))


class Edits(NamedTuple):
    characters: int
    character_edits: int
    words: int
    word_edits: int
    confusions: Counter[tuple[str, str]]
    """A short stretch of the ground truth, and what was read for it."""


def count_edits(prediction: str, truth: str, folding: Folding | None = None) -> Edits:
    """A Chinese or Japanese character counts as a word."""
    fold = folding or Folding()
    found, true = fold(prediction[:MAX_CHARACTERS]), fold(truth)
    steps, true_words = Levenshtein.editops(true, found), _WORD.findall(true)
    word_edits = Levenshtein.distance(true_words, _WORD.findall(found))
    return Edits(len(true), len(steps), len(true_words), word_edits, Counter(_confusions(steps, true, found)))


def edits_of_answer(row: Mapping[str, Any], prediction: str, folding: Folding | None = None) -> Edits | None:
    """Return None unless the row is a text or a page whose true text is known. Markup does not count."""
    if row["task"] not in ("text", "page"):
        return None
    reward = as_reward(row["extra_info"]["reward_profile"])
    if (truth := row["label"] or reward.ideal(truth_of(row))) is None:
        return None
    own_format = reward.label_format or label_format(row["target_format"])
    truth = without_reasoning(truth, reward.template)
    answer = read_reply(prediction[:MAX_CHARACTERS], truth).answer
    found, true = (own_format.parse(text).text for text in (answer, truth[:MAX_CHARACTERS]))
    if row["task"] == "page":
        found, true = _words_of_page(found), _words_of_page(true)
    return count_edits(found, true, folding)


def _words_of_page(markdown: str) -> str:
    words = []
    for part in split_tables(_MARKDOWN.sub("", without_figure_marks(page_body(markdown)))):
        if isinstance(part, str):
            words.append(inline_text(part))
        else:
            words += [part.outside, *(text for row in part.rows for text, _, _ in row)]
    return without_escapes(" ".join(words))


def _confusions(steps: Any, true: str, found: str) -> Iterator[tuple[str, str]]:
    """Edits that touch are one confusion, such as m for rn."""
    for is_equal, run in groupby(steps.as_opcodes(), lambda step: step.tag == "equal"):
        own = list(run)
        pair = true[own[0].src_start : own[-1].src_end], found[own[0].dest_start : own[-1].dest_end]
        if not is_equal and max(map(len, pair)) <= _LONGEST_CONFUSION:
            yield pair

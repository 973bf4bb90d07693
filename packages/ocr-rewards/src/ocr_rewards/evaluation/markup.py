"""Signs that responses and labels are in different formats, so that a score says little of the reading."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ocr_rewards.evaluation.answers import ScoredAnswer, truth_of
from ocr_rewards.formats import FormatError, doctags, label_format
from ocr_rewards.reasoning import read_reply
from ocr_rewards.reward import Reward

_MARKUP = re.compile(r"</?[a-zA-Z|_][\w|-]{0,40}>|```")
_END_TOKEN = re.compile(r"(<\|[a-z_]*(?:end|eot)[a-z_]*\|>|<end_of_\w+>|</s>|<\|user\|>)\s*\Z")
_NUMBER = re.compile(r"(?<=_)[0-9]+(?=>)")
_EDGE_CHARACTERS = 2000
_TABLE_TAGS = "table thead tbody tfoot tr td th b i br sub sup html body"
_CANONICAL_TABLE = frozenset(f"<{end}{tag}>" for tag in _TABLE_TAGS.split() for end in ("", "/"))
_SHOWN = 4
_BOX_OR_CELL_TOKEN = re.compile(r"<\|(?:box|ref|rotate)_\w+\|>|<[felux]cel>")
_BOXED_TAG = re.compile(r"<\w+>(?:<loc_[0-9]+>){4}")
"""Tells DocTags from a text that only spells one of its tags, such as `<text>`."""
_HTML_TAGS = {f"<{end}{tag}>" for tag in ("caption", "code", "picture", "title") for end in ("", "/")}
# No tokenizer drops a box's coordinates.
_DOCTAGS_TOKEN = re.compile("|".join(sorted({*doctags.PAGE.tokens} - _HTML_TAGS - {"<loc_0>"})))


def lacks_markup(prediction: str, truth: str) -> bool:
    """Tell whether the ground truth has a format's tokens and the prediction none, as after `skip_special_tokens`."""
    tokens = _DOCTAGS_TOKEN if _BOXED_TAG.search(truth) else _BOX_OR_CELL_TOKEN
    return bool(tokens.search(truth)) and not tokens.search(prediction)


class MarkupSurvey:
    """Takes responses one at a time, and then says what is wrong with their markup as a whole."""

    def __init__(self) -> None:
        self._answers: Counter[tuple[str, str]] = Counter()
        self._foreign: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._lacked_markup: set[bool] = set()
        self._ended = self._broken = 0

    def add(self, row: Mapping[str, Any], prediction: str | None) -> None:
        """Take a response that is not scored. For one that is, the next two methods save parsing it again."""
        self.add_text(row, prediction)
        if prediction and (parser := Reward.parse(row["extra_info"]["reward_profile"]).label_format):
            self._broken += not parser.parse(read_reply(prediction, truth_of(row)).answer).keeps_format

    def add_score(self, answer: ScoredAnswer) -> None:
        self._broken += bool(answer.prediction) and answer.keeps_format is False

    def add_text(self, row: Mapping[str, Any], prediction: str | None) -> None:
        if not prediction:
            return
        truth, name = truth_of(row), row.get("target_format") or ""
        prediction = read_reply(prediction, truth).answer
        own = _markup_in(truth) | _tokens_of(name) | (_CANONICAL_TABLE if row["task"] in ("table", "page") else set())
        end = _END_TOKEN.search(prediction[-64:])
        if end and end[1] not in own:
            self._ended += 1
            own |= {end[1]}
        self._answers[row["task"], name] += 1
        self._foreign[row["task"], name].update(_markup_in(prediction) - own)
        if lacks_markup("", truth):
            self._lacked_markup.add(lacks_markup(prediction, truth))

    def warnings(self) -> Iterator[str]:
        if self._lacked_markup == {True}:
            yield "No response has the box or cell tokens of its ground truth. Were special tokens dropped?"
        if self._ended:
            yield f"{self._ended} responses keep their end token, which is scored as text. Cut it off."
        for (task, name), answers in sorted(self._answers.items()):
            if shared := sorted(mark for mark, count in self._foreign[task, name].items() if 2 * count > answers):
                yield (
                    f"Most {task} responses hold {' '.join(shared[:_SHOWN])}, which the format {name} does not have, "
                    "so it may be scored as text. Build the view with this model's profile, or add a label_template."
                )
        if self._broken:
            yield (
                f"{self._broken:,} of {self._answers.total():,} responses break their format. "
                "Their content is scored in full here, and gets half in training."
            )


def _markup_in(text: str) -> set[str]:
    """Wrappers are at the ends, so the time does not grow with a looping response."""
    edges = text if len(text) <= 2 * _EDGE_CHARACTERS else text[:_EDGE_CHARACTERS] + text[-_EDGE_CHARACTERS:]
    return {_NUMBER.sub("0", mark) for mark in _MARKUP.findall(edges)}


@lru_cache(maxsize=64)
def _tokens_of(name: str) -> frozenset[str]:
    with suppress(FormatError):
        return frozenset(_NUMBER.sub("0", token) for token in label_format(name).tokens)
    return frozenset()

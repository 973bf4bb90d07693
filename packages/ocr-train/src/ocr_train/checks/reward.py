"""Call the run's reward as VERL will. One that raises does not stop a run: VERL drops the rollout and goes on."""

import asyncio
import inspect
import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from random import Random
from typing import Any
from unicodedata import normalize

from ocr_train.checks.report import Finding, error, summary_of, unchecked
from ocr_train.checks.rows import ScannedRow
from ocr_train.models.responses import decode_response
from ocr_train.settings import GrpoRun

ROWS_PER_TASK = 200


class RewardSample:
    """A reservoir sample of each task's rows, in one pass and bounded memory."""

    def __init__(self, task_column: str) -> None:
        self._task_column = task_column
        self._random = Random(0)
        self._seen: Counter[tuple[str, str]] = Counter()
        self._kept: dict[tuple[str, str], list[tuple[str, dict[str, Any]]]] = defaultdict(list)

    def offer(self, row: ScannedRow) -> None:
        task, extra = row.values.get(self._task_column), row.values.get("extra_info")
        extra = extra if isinstance(extra, dict) else {}
        group = str(task), str(extra.get("reward_profile"))
        self._seen[group] += 1
        call = row.name, {"data_source": task, "ground_truth": row.ground_truth, "extra_info": extra}
        if self._seen[group] <= ROWS_PER_TASK:
            self._kept[group].append(call)
            return
        place = self._random.randrange(self._seen[group])
        if place < ROWS_PER_TASK:
            self._kept[group][place] = call

    @property
    def calls(self) -> list[tuple[str, dict[str, Any]]]:
        """Each sampled row's name, and the reward's arguments for it."""
        return [call for calls in self._kept.values() for call in calls]

    @property
    def left_out(self) -> int:
        return self._seen.total() - len(self.calls)


def check_reward(run: GrpoRun, config: Any, tokenizer: Any, sample: RewardSample) -> Iterator[Finding]:
    function = config.reward.custom_reward_function
    if not function.path:
        yield unchecked("reward", "The reward, since reward.custom_reward_function.path is unset.")
        return
    title = f"The reward {function.name} of {function.path}"
    try:
        score = _load(run, config)
    except Exception as cause:  # noqa: BLE001 (the user's own code)
        yield error(
            "reward", f"{title} does not load. Correct it or its path. ({summary_of(cause.__cause__ or cause)})"
        )
        return

    # VERL's managers, which it finds in its register, drop special tokens.
    keeps_markup = config.reward.reward_manager.source != "register"
    failed, altered = [], []
    for name, call in sample.calls:
        label = str(call["ground_truth"])
        ids = tokenizer.encode(label, add_special_tokens=False)
        arrives = decode_response(tokenizer, ids) if keeps_markup else tokenizer.decode(ids, skip_special_tokens=True)
        try:
            perfect, *_ = (score(response, call) for response in (label, label[: len(label) // 2], ""))
            if arrives not in (label, normalize("NFC", label)) and score(arrives, call) < perfect:
                altered.append(f"{name}: {label[:40]!r} arrives as {arrives[:40]!r}")
        except Exception as cause:  # noqa: BLE001
            failed.append(f"{name}: {summary_of(cause)}")
    tried = f"of {len(sample.calls)} row(s) tried"
    if failed:
        yield error(
            "reward", f"{title} fails on {len(failed)} {tried}. Correct it, or the rows.\n  {failed[0]}", failed
        )
    if altered:
        remedy = (
            "Use a model whose tokenizer can write these labels"
            if keeps_markup
            else "VERL's reward managers drop special tokens: remove the overrides of reward.reward_manager"
        )
        message = f"On {len(altered)} {tried}, a perfect response loses markup on its way to the reward. {remedy}."
        yield error("reward", f"{message}\n  {altered[0]}", altered)
    if sample.left_out:
        yield unchecked("reward", f"The reward on {sample.left_out:,} row(s) beyond {ROWS_PER_TASK} of each task.")


def _load(run: GrpoRun, config: Any) -> Callable[[str, dict[str, Any]], float]:
    from ocr_train.verl_ext.preflight import load_reward

    if run.project_root and run.project_root not in sys.path:
        sys.path.insert(0, run.project_root)
    with redirect_stdout(sys.stderr):
        reward = load_reward(config)
    keywords = dict(config.reward.custom_reward_function.get("reward_kwargs", {}))

    def score(response: str, call: dict[str, Any]) -> float:
        extra_info = call["extra_info"] | {"num_turns": 2, "rollout_reward_scores": {}}
        with redirect_stdout(sys.stderr):
            result = reward(**call | keywords | {"solution_str": response, "extra_info": extra_info})
            result = asyncio.run(result) if inspect.iscoroutine(result) else result
        value = float(result["score"] if isinstance(result, dict) else result)
        if not math.isfinite(value):
            raise ValueError(f"the score is {value}")
        return value

    return score

"""Runs any trainer of Qwen2-VL in this process, and measures its steps from outside. It imports only torch's stack.

python benchmarks/training_meter.py RESULT.json MODULE [ARGUMENT ...]

The first step warms up. TIMED_STEPS follow, then one for the memory, and there the process ends.
"""

import gc
import json
import os
import runpy
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.optim import optimizer
from transformers.models.qwen2_vl import modeling_qwen2_vl as qwen

TIMED_STEPS = int(os.environ.get("TIMED_STEPS", "3"))
ON_GPU = torch.cuda.is_available()


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() if ON_GPU else time.process_time()


class Meter:
    def __init__(self, result: Path) -> None:
        self.result, self.steps, self.step, self.started = result, [], Counter(), now()
        self.profiler = torch.profiler.profile(profile_memory=True)

    def timed(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            started = now()
            result = function(*args, **kwargs)
            self.step[part] += now() - started
            return result

        return wrapper

    def count_tokens(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **inputs: Any) -> Any:
            places, mask = inputs["inputs_embeds"][..., 0].numel(), inputs.get("attention_mask")
            self.step.update(passes=1, places=places, tokens=places if mask is None else int(mask.sum()))
            return function(*args, **inputs)

        return wrapper

    def begin_update(self, *_: object) -> None:
        self.step["optimiser"] -= now()

    def end_step(self, *_: object) -> None:
        self.step.update(optimiser=now(), seconds=now() - self.started)
        self.steps.append(self.step)
        if len(self.steps) == TIMED_STEPS + 2:
            self.finish(self.peak_bytes())
        if len(self.steps) == TIMED_STEPS + 1:
            if not os.environ.get("MEASURE_MEMORY"):
                self.finish(0)
            self.watch_memory()
        gc.freeze()  # Each step is an epoch here, and VERL searches for garbage at each epoch's start.
        self.step, self.started = Counter(), now()

    def watch_memory(self) -> None:
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
            self.held = torch.cuda.memory_allocated()
        else:
            self.profiler.start()

    def peak_bytes(self) -> int:
        """Return the most that the step took beyond what it began with."""
        if ON_GPU:
            return torch.cuda.max_memory_allocated() - self.held
        self.profiler.stop()
        events = [one for one in self.profiler.profiler.kineto_results.events() if one.name() == "[memory]"]
        return max(accumulate(one.nbytes() for one in sorted(events, key=lambda one: one.start_ns())))

    def finish(self, peak_bytes: int) -> None:
        timed = sorted(self.steps[1 : TIMED_STEPS + 1], key=lambda step: step["seconds"])
        self.result.write_text(json.dumps({**timed[len(timed) // 2], "peak_bytes": peak_bytes}))
        os._exit(0)


def main() -> None:
    meter = Meter(Path(sys.argv.pop(1)))
    tower, text = qwen.Qwen2VisionTransformerPretrainedModel, qwen.Qwen2VLTextModel
    tower.forward = meter.timed("tower", tower.forward)
    text.forward = meter.timed("language", meter.count_tokens(text.forward))
    torch.Tensor.backward = meter.timed("backward", torch.Tensor.backward)
    batches = torch.utils.data.dataloader._BaseDataLoaderIter
    batches.__next__ = meter.timed("loader", batches.__next__)
    optimizer.register_optimizer_step_pre_hook(meter.begin_update)
    optimizer.register_optimizer_step_post_hook(meter.end_step)
    if kernels := os.environ.get("ATTENTION_STAND_IN"):  # by its file, since ms-swift's environment lacks our packages
        runpy.run_path(kernels)["stand_in_for_transformers"]()
    if image_token := os.environ.get("SWIFT_IMAGE_TOKEN"):  # ms-swift takes the published vocabulary for granted
        import_module("swift.template.templates.qwen").Qwen2VLTemplate.image_token_id = int(image_token)
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()

"""Run coroutines side by side, for callers that know nothing of them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def run_to_end(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Like `asyncio.run`, but also in a notebook, whose thread already has a loop."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    loop, thread = asyncio.new_event_loop(), ThreadPoolExecutor(1)
    task = loop.create_task(work)
    try:
        return thread.submit(loop.run_until_complete, task).result()
    finally:
        loop.call_soon_threadsafe(task.cancel)  # after an interrupt, it is still running
        thread.shutdown()
        loop.close()


async def all_of(works: Iterable[Coroutine[Any, Any, _Result]]) -> list[_Result]:
    """The first error ends the others, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def for_each_concurrently(
    items: Iterable[_Item], work: Callable[[_Item], Awaitable[None]], *, at_once: int
) -> None:
    """Take each item only when there is room for it, so that memory does not grow with their number."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    await all_of(worker() for _ in range(at_once))

"""Share requests among the servers of one model, and go on without one that fails."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from ocr_schema import ConfigError, OcrError
from ocr_train.inference.requests import Request, Response
from ocr_train.inference.server import OutageError, Server
from ocr_train.inference.tasks import all_of, run_to_end

_logger = logging.getLogger(__name__)

_MAX_OUTAGES_IN_A_ROW = 16


@dataclass(eq=False)
class _Queue:
    server: Server
    slots: asyncio.Semaphore
    requests: int = 0
    outages_in_a_row: int = 0


class Servers:
    device: str | None = None

    def __init__(
        self, urls: Sequence[str], model: str | None, *, concurrency: int, retries: int, timeout_seconds: float
    ) -> None:
        """Find out which model the servers have. `concurrency` is the number of open requests at each."""
        servers = [Server(url, retries=retries, timeout_seconds=timeout_seconds) for url in urls]
        (self.name, self.identity), *others = run_to_end(all_of(one.identify(model) for one in servers))
        for server, (_, identity) in zip(servers[1:], others, strict=True):
            if identity != self.identity:
                raise ConfigError(
                    f"{servers[0].url} has {self.identity}, but {server.url} has {identity}. "
                    "Serve the same model, under one name and from one path, at each address."
                )
        self.url, self.slots = servers[0].url, concurrency * len(servers)
        self._queues = [_Queue(server, asyncio.Semaphore(concurrency)) for server in servers]
        self._working, self._max_outages = list(self._queues), max(_MAX_OUTAGES_IN_A_ROW, 2 * concurrency)

    async def aclose(self) -> None:
        for queue in self._queues:
            await queue.server.close()

    async def respond(self, request: Request) -> Response:
        tried, cause = [], "No server answers."
        while untried := [queue for queue in self._working if queue not in tried]:
            queue = min(untried, key=lambda queue: queue.requests)
            tried.append(queue)
            queue.requests += 1
            try:
                async with queue.slots:
                    if queue in self._working:
                        response = await queue.server.respond(self.name, request)
                        queue.outages_in_a_row = 0
                        return response
            except OutageError as outage:
                cause = str(outage)
                self._count_outage(queue, cause)
            finally:
                queue.requests -= 1
        return Response.failed(cause)

    def _count_outage(self, queue: _Queue, cause: str) -> None:
        queue.outages_in_a_row += 1
        if queue.outages_in_a_row < self._max_outages or queue not in self._working:
            return
        message = f"{queue.outages_in_a_row} requests in a row failed at {queue.server.url}, the last with: {cause}"
        if len(self._working) == 1:
            raise OcrError(f"{message}\nOnce the server is back, the same command resumes from its --output folder.")
        self._working.remove(queue)
        _logger.warning("%s\nThe other servers take its share.", message)

"""Share requests among the servers of one model, and go on without one that fails."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence

from ocr_schema import ConfigError, OcrError
from ocr_train.inference.requests import Request, Response
from ocr_train.inference.server import OutageError, Server
from ocr_train.inference.tasks import all_of, run_to_end

_logger = logging.getLogger(__name__)

_MAX_OUTAGES_IN_A_ROW = 16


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
        self._free_slots = {server: asyncio.Semaphore(concurrency) for server in servers}
        self._requests, self._outages_in_a_row = Counter[Server](), Counter[Server]()
        self._working, self._max_outages = servers, max(_MAX_OUTAGES_IN_A_ROW, 2 * concurrency)

    async def aclose(self) -> None:
        for server in self._free_slots:
            await server.close()

    async def respond(self, request: Request) -> Response:
        tried, cause = [], "No server answers."
        while untried := [server for server in self._working if server not in tried]:
            server = min(untried, key=lambda server: self._requests[server])
            tried.append(server)
            self._requests[server] += 1
            try:
                async with self._free_slots[server]:
                    if server in self._working:
                        response = await server.respond(self.name, request)
                        self._outages_in_a_row[server] = 0
                        return response
            except OutageError as outage:
                cause = str(outage)
                self._count_outage(server, cause)
            finally:
                self._requests[server] -= 1
        return Response.failed(cause)

    def _count_outage(self, server: Server, cause: str) -> None:
        self._outages_in_a_row[server] += 1
        if self._outages_in_a_row[server] < self._max_outages or server not in self._working:
            return
        message = f"{self._outages_in_a_row[server]} requests in a row failed at {server.url}, the last with: {cause}"
        if len(self._working) == 1:
            raise OcrError(f"{message}\nOnce the server is back, the same command resumes from its --output folder.")
        self._working.remove(server)
        _logger.warning("%s\nThe other servers take its share.", message)

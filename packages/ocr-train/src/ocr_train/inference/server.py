"""Responses from one OpenAI-compatible server."""

import asyncio
import json
import logging
import os
from functools import cached_property
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
import tenacity
from PIL import Image

from ocr_schema import ConfigError, OcrError, SampleError
from ocr_train.inference.chat_api import dialects, request_for, response_in
from ocr_train.inference.requests import UNUSABLE_IMAGE, Request, Response

_logger = logging.getLogger(__name__)

_FIRST_WAIT_SECONDS = 1.0
_MAX_WAIT_SECONDS = 60.0
_CONNECT_SECONDS = 10.0
_IDLE_SECONDS = 4.0  # vLLM hangs up after five
_MAX_REPLY_MIB = 64
_RETRIED = {408, 409, 425, 429}
_NO_OPTIONS = "The server takes no mm_processor_kwargs, so the model saw other pixels than its profile asks. Use vLLM."


class OutageError(Exception):
    """A request failed in a way that may pass."""

    def __init__(self, cause: str, retry_after: str = "") -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _Reply(NamedTuple):
    status: int
    text: str

    def __str__(self) -> str:
        return f"HTTP {self.status}: {' '.join(self.text[:2000].split())[:300]}"


class Server:
    def __init__(self, url: str, *, retries: int, timeout_seconds: float) -> None:
        self._address = _base_address(url)
        self.url = str(self._address.copy_with(userinfo=b""))
        self._retries, self._timeout_seconds = max(0, retries), timeout_seconds
        self._proxy = None if proxy_bypass(self._address.host) else getproxies().get(self._address.scheme)
        self._dialect = 0

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        key = "" if self._address.userinfo else os.environ.get("OPENAI_API_KEY", "").strip()
        return aiohttp.ClientSession(
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        )

    async def close(self) -> None:
        """The next request opens new connections."""
        if session := vars(self).pop("_session", None):
            await session.close()

    async def identify(self, model: str | None) -> tuple[str, str]:
        """Return the model's name, and what tells it from others: one after another is often served under one name."""
        try:
            reply = await self._send("GET", "models", takes_any_reply=bool(model))
            listed = {str(one["id"]): one.get("root") for one in json.loads(reply.text)["data"]}
        except OutageError as outage:
            raise OcrError(f"{self.url} does not answer ({outage}). Check --server, and that it has started.") from None
        except (ValueError, LookupError, TypeError):
            listed = {}
        finally:
            await self.close()
        if not model and len(listed) != 1:
            raise ConfigError(f"{self.url} lists the models: {', '.join(listed) or '(none)'}. Name one with --model.")
        name = model or next(iter(listed))
        return name, f"{name} on a server, from {listed[name]}" if listed.get(name) else f"{name} on a server"

    async def respond(self, model: str, request: Request) -> Response:
        """Raises `OutageError` once the retries are used up."""
        try:
            if all("bytes" in image for image in request.images):
                body = request_for(model, request)
            else:
                body = await asyncio.to_thread(request_for, model, request)
        except (OSError, SampleError, Image.DecompressionBombError) as error:
            return Response.failed(f"{UNUSABLE_IMAGE}: {str(error).rstrip('.')}.")
        reply, dialect = await self._complete(body, dialects(request))
        if reply.status >= 300:
            return Response.failed(str(reply))
        if dialect and request.images and request.processor_options:
            return Response.failed(_NO_OPTIONS)
        response = response_in(reply.text) or Response.failed(f"The reply is no chat completion. {reply}")
        return response._replace(keeps_special_tokens=not dialect)

    async def _complete(self, body: dict[str, Any], extras: list[dict[str, Any]]) -> tuple[_Reply, int]:
        """Return the reply in the first dialect that is not refused, and the number of that dialect."""
        for dialect in range(self._dialect, len(extras)):
            reply = await self._send("POST", "chat/completions", json.dumps(body | extras[dialect]).encode())
            if reply.status not in (400, 422) or not any(key in reply.text for key in extras[dialect]):
                break
        # A refusal of one row may quote the whole request, so only a success shows that the dialect was at fault.
        if reply.status < 300 and dialect > self._dialect:
            if not self._dialect:
                _logger.warning("%s cannot keep special tokens. Responses that need them count as failed.", self.url)
            self._dialect = dialect
        return reply, dialect

    async def _send(
        self, method: str, path: str, body: bytes | None = None, *, takes_any_reply: bool = False
    ) -> _Reply:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(OutageError),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_pause,
            reraise=True,
        )
        return await retrying(self._send_once, method, path, body, takes_any_reply)

    async def _send_once(self, method: str, path: str, body: bytes | None, takes_any_reply: bool) -> _Reply:
        try:
            # For the whole reply, since a gateway may keep a request alive with newlines for ever.
            async with (
                asyncio.timeout(self._timeout_seconds),
                self._session.request(
                    method, f"{self._address}/{path}", data=body, proxy=self._proxy, allow_redirects=False
                ) as http_response,
            ):
                reply = _Reply(http_response.status, await _text_of(http_response))
        except aiohttp.ClientError as error:
            raise OutageError(f"{type(error).__name__}: {error}") from None
        except TimeoutError:
            raise OutageError(f"Timeout: no whole reply within {self._timeout_seconds:g} seconds") from None
        if takes_any_reply:
            return reply
        if reply.status in (401, 403, 404, 405) or 300 <= reply.status < 400:
            remedy = "Set OPENAI_API_KEY" if reply.status in (401, 403) else "Check --server and --model"
            raise ConfigError(f"{self.url}/{path} answered {reply}\n{remedy}.")
        if reply.status >= 500 or reply.status in _RETRIED:
            raise OutageError(str(reply), http_response.headers.get("Retry-After", ""))
        return reply


async def _text_of(http_response: aiohttp.ClientResponse) -> str:
    content = bytearray()
    async for piece in http_response.content.iter_any():
        content += piece
        if len(content) > _MAX_REPLY_MIB * 2**20:
            raise OutageError(f"The reply is over the limit of {_MAX_REPLY_MIB} MiB")
    return content.decode("utf-8-sig", "replace")


def _pause(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", "")
    growing = tenacity.wait_exponential_jitter(_FIRST_WAIT_SECONDS, _MAX_WAIT_SECONDS, jitter=_FIRST_WAIT_SECONDS)
    return min(float(asked), _MAX_WAIT_SECONDS) if asked.isdecimal() else growing(state)


def _base_address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ConfigError(f"--server is {url!r}. Write an address such as http://localhost:8000/v1.")
    return address.copy_with(path=address.path.rstrip("/").removesuffix("/chat/completions") or "/v1")

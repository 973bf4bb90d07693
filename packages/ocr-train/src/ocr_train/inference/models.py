"""Find a model, in a folder or behind servers. Its weights are loaded only once there is something to request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from ocr_train.export.weights import find_weights
from ocr_train.inference.requests import Predictor
from ocr_train.installation import require_transformers
from ocr_train.models.family import Options


class Model(NamedTuple):
    name: str
    identity: str
    """Tells these weights from others of the same name."""
    url: str | None
    load: Callable[[Sequence[Options]], Predictor]
    """Takes the processor options that the requests will have."""


@dataclass(frozen=True)
class ModelFinder:
    command: Literal["evaluate", "parse"]
    device: str | None
    batch_size: int
    trust_remote_code: bool
    concurrency: int
    retries: int
    timeout_seconds: float

    def find(self, model: str | Path | None, urls: str | Sequence[str] | None) -> Model:
        if not urls:
            name, identity = find_weights(model, self.command, trust_remote_code=self.trust_remote_code)
            return Model(name, identity, None, partial(self._load, name))
        from ocr_train.inference.servers import Servers

        urls, served = [urls] if isinstance(urls, str) else urls, str(model) if model else None
        servers = Servers(
            urls, served, concurrency=self.concurrency, retries=self.retries, timeout_seconds=self.timeout_seconds
        )
        return Model(servers.name, servers.identity, servers.url, lambda _: servers)

    def _load(self, name: str, options: Sequence[Options]) -> Predictor:
        require_transformers(self.command)
        from ocr_train.inference.local_model import LocalModel

        alone, trust = self.command == "parse", self.trust_remote_code
        local = LocalModel(name, self.device, batch_size=self.batch_size, samples_alone=alone, trust_remote_code=trust)
        local.check_options(options)
        return local

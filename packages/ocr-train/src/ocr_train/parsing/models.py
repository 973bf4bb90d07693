"""Find a model and its profile. Its weights are loaded only once there is something to ask."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from ocr_schema import Profile
from ocr_train.extras import require_training_stack
from ocr_train.inference.asking import Predictor
from ocr_train.inference.weights import find_weights
from ocr_train.parsing.profile_choice import choose_profile


@dataclass(frozen=True)
class Model:
    name: str
    identity: str
    profile: Profile
    load: Callable[[], Predictor]

    @property
    def profile_hash(self) -> str:
        """Without its defaults, so that a key of a later release changes nothing."""
        values = self.profile.model_dump(mode="json", exclude_defaults=True, exclude={"weights", "model_types"})
        return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Machines:
    device: str | None
    batch_size: int
    trust_remote_code: bool
    concurrency: int
    retries: int
    timeout_seconds: float

    def find(self, model: str | Path | None, urls: str | Sequence[str], profile: str | Path | None, flag: str) -> Model:
        if urls:
            from ocr_train.inference.servers import Servers

            servers = Servers(
                [urls] if isinstance(urls, str) else urls,
                str(model) if model else None,
                concurrency=self.concurrency,
                retries=self.retries,
                timeout_seconds=self.timeout_seconds,
            )
            chosen = choose_profile(profile, servers.name, is_local=False, flag=flag)
            return Model(servers.name, servers.identity, chosen, lambda: servers)
        name, identity = find_weights(model, "parse", trust_remote_code=self.trust_remote_code)
        chosen = choose_profile(profile, name, is_local=True, flag=flag)
        return Model(name, identity, chosen, lambda: self._load(name, chosen))

    def _load(self, name: str, profile: Profile) -> Predictor:
        require_training_stack("parse")
        from ocr_train.inference.local_model import LocalModel

        local = LocalModel(
            name, self.device, batch_size=self.batch_size, samples_alone=True, trust_remote_code=self.trust_remote_code
        )
        local.check_options(list(profile.processor.values()))
        return local

"""Find a model and its profile. Its weights are loaded only once there is something to ask."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from ocr_schema import ConfigError, Profile, load_profile, profile_names, stored_profiles
from ocr_train.export.weights import find_weights
from ocr_train.inference.requests import Predictor
from ocr_train.installation import require_training_stack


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


def choose_profile(given: str | Path | None, model: str, *, is_local: bool, flag: str) -> Profile:
    """`given` is a profile's name or file, an export's folder, or a view that the model was trained on."""
    trained = stored_profiles(Path(model)) if is_local else {}
    if given is not None and str(given) not in profile_names():
        if str(given) in trained:
            return trained[str(given)]
        if Path(given).is_dir():
            return _only_one(stored_profiles(Path(given)), str(given), flag)
    return _only_one(trained, model, flag) if given is None else load_profile(given)


def _only_one(trained: dict[str, Profile], model: str, flag: str) -> Profile:
    if not trained:
        own_name = Path(model).name.lower()
        fitting = [name for name in profile_names() if own_name in map(_short, load_profile(name).weights)]
        raise ConfigError(
            f"{model} does not say how it reads a page. Name its profile with {flag}: "
            f"{', '.join(fitting or profile_names())}, a YAML file, or the folder of an export."
        )
    *earlier, last = trained.values()
    # A view of an earlier release holds no penalties.
    if any(one.model_copy(update={"penalties": last.penalties}) != last for one in earlier):
        raise ConfigError(
            f"{model} was trained with several profiles. Give {flag} a profile's name or file or, with --model-path, "
            f"one of its views: {', '.join(trained)}."
        )
    return last


def _short(hub_id: str) -> str:
    return hub_id.rpartition("/")[2].lower()

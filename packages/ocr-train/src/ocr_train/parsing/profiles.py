"""Choose the profile by which a model reads pages."""

from pathlib import Path

from ocr_schema import ConfigError, Profile, ids, load_profile, profile_names, stored_profiles
from ocr_train.inference.models import Model


def profile_hash(profile: Profile) -> str:
    """Hash it without its defaults, so that a key of a later release changes nothing."""
    values = profile.model_dump(mode="json", exclude_defaults=True, exclude={"weights", "model_types"})
    return ids.fingerprint(values)[:16]


def choose_profile(given: str | Path | None, model: Model, *, flag: str) -> Profile:
    """`given` is a profile's name or file, an export's folder, or a view that the model was trained on."""
    trained = {} if model.url else stored_profiles(Path(model.name))
    if given is not None and str(given) not in profile_names():
        if str(given) in trained:
            return trained[str(given)]
        if Path(given).is_dir():
            return _only_one(stored_profiles(Path(given)), str(given), flag)
    return _only_one(trained, model.name, flag) if given is None else load_profile(given)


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

"""Find a profile by its name or its file, and lay it over the one that it extends."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from ocr_schema.configs.closed_model import did_you_mean
from ocr_schema.configs.fields import is_yaml_file
from ocr_schema.configs.loading import load_config
from ocr_schema.errors import ConfigError
from ocr_schema.profiles.profile import Profile

PROFILE_ENTRY_POINTS = "ocr_schema.profiles"
MODEL_FAMILIES = ("default", "mineru2.5", "olmocr")
"""The profiles that a view's `model_family` can name. Any other value means `default`, as stored views expect."""

_BUILT_IN = {path.stem: path for path in Path(__file__).parent.glob("*.yaml")}
_MERGED_BY_TASK = ("target_serialization", "label_template", "processor", "decoding", "penalties")
_MAX_BASES = 16


def profile_names() -> list[str]:
    """Name the built-in profiles, and those of installed packages."""
    names = {*_BUILT_IN, *entry_points(group=PROFILE_ENTRY_POINTS).names}
    return sorted(name for name in names if not name.startswith("_"))


def load_profile(profile: str | Path, *, base: str = "default") -> Profile:
    """Load a profile by its name, or from a YAML file. A file that says nothing else extends `base`."""
    if not is_yaml_file(profile):
        if profile not in profile_names():
            hint = did_you_mean(str(profile), profile_names())
            raise ConfigError(f"The profile {profile!r} is neither built in, installed, nor a YAML file. {hint}")
        return _named(str(profile), 0)
    own = load_config(Profile, Path(profile))
    return _laid_over(_base_of(profile, own.extends or base, 0), own)


def _base_of(profile: str | Path, name: str, depth: int) -> Profile:
    if name not in _BUILT_IN and name not in profile_names():
        hint = did_you_mean(name, profile_names())
        raise ConfigError(f"{profile}: extends: {name!r} is not the name of a built-in or installed profile. {hint}")
    return _named(name, depth)


@cache
def _named(name: str, depth: int) -> Profile:
    if depth > _MAX_BASES:
        raise ConfigError(f"The profile {name} extends itself, or over {_MAX_BASES} others. Correct its `extends`.")
    file = _BUILT_IN.get(name) or _installed(name)
    own = load_config(Profile, file)
    return _laid_over(_base_of(file, own.extends, depth + 1), own) if own.extends else own


def _installed(name: str) -> Path:
    installed = entry_points(group=PROFILE_ENTRY_POINTS)
    try:
        return Path(installed[name].load())
    except Exception as error:  # noqa: BLE001 (a user's module can raise anything)
        raise ConfigError(
            f"The profile {name} does not load: {error!r}. Make {installed[name].value} the path of its YAML file."
        ) from None


def _laid_over(base: Profile, own: Profile) -> Profile:
    changes = {key: getattr(own, key) for key in own.model_fields_set}
    changes |= {key: getattr(base, key) | getattr(own, key) for key in _MERGED_BY_TASK}
    changes["task"] = own.task if "default" in own.task else base.task | own.task
    # A file that only sets `image_transform` replaces all of it, which stored views rely on.
    if own.extends:
        changes["image_transform"] = base.image_transform | own.image_transform
    return base.model_copy(update=changes | {"extends": None})

"""Name a setting in a message as the user wrote it: by its key, its variable, its flag or its Hydra override."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ocr_train.settings.fields import Env

FROM_FLAGS, FROM_OVERRIDE = "the flags", "the override "
"""Two of the origins that a run record holds. The others are `$VARIABLE`, and the path of a config file."""

FLAGS = {
    "model_path": "--model-path",
    "train_files": "--train-file",
    "val_files": "--val-file",
    "ckpts_dir": "--ckpts-dir",
    "device": "--device",
    "nnodes": "--nnodes",
    "devices_per_node": "--devices-per-node",
    "ray_address": "--ray-address",
    "recipe": "--recipe",
    "entry_point": "--entry-point",
    "overlong_rows": "--drop-overlong",
    "allow": "--allow",
    "export_dir": "--export-dir",
    "evaluate_view": "--evaluate-view",
    "push_to": "--push-to",
    "cache_only": "--cache-only",
    "device_memory": "--device-memory",
}
_FLAGS_WITHOUT_VALUE = ("--drop-overlong", "--cache-only")


@dataclass(frozen=True)
class Spelling:
    variables: Mapping[str, Env]
    origins: Mapping[str, str]

    def __call__(self, setting: str, value: object = None) -> str:
        """Return the setting's name or, with `value`, what the user would write to set it."""
        name = self._as_written(setting) if setting in self.origins else self._like_the_others(setting)
        if name == setting:
            return f"`{name}`" if value is None else f"`{name}: {value}`"
        if value is None or name in _FLAGS_WITHOUT_VALUE:
            return name
        return f"{name} {value}" if name.startswith("--") else f"{name}={value}"

    def within(self, message: str) -> str:
        """Respell a message from one of VERL's processes. They know only keys, and write "the setting KEY"."""
        whole_words = rf"(?<!\S)the setting ({'|'.join(self.variables)})(?=[.,]?(?!\S))"  # and so no part of a path
        return re.sub(whole_words, lambda match: self(match[1]), message)

    def _as_written(self, setting: str) -> str:
        origin = self.origins[setting]
        if origin == FROM_FLAGS:
            return FLAGS.get(setting, setting)  # a Python caller may pass any key
        if origin.startswith(FROM_OVERRIDE):
            return origin.removeprefix(FROM_OVERRIDE).partition("=")[0]
        return origin[1:] if self._is_from_variable(setting) else setting

    def _like_the_others(self, setting: str) -> str:
        """Prefer a key if any setting is one, then a variable if any is one, and then a flag."""
        given = [name for name, origin in self.origins.items() if not origin.startswith(FROM_OVERRIDE)]
        if not given or any(self._as_written(name) == name for name in given):
            return setting
        variable = self.variables[setting].name if setting in self.variables else None
        if variable and any(map(self._is_from_variable, given)):
            return variable
        return FLAGS.get(setting) or variable or setting

    def _is_from_variable(self, setting: str) -> bool:
        env = self.variables.get(setting)
        return env is not None and self.origins[setting] in (f"${env.name}", f"${env.alias}")

"""Resolve a run from its layers: recipe, YAML, environment, flags, trailing Hydra overrides. The last one wins."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import RootModel, ValidationError
from pydantic_core import ErrorDetails

from ocr_schema import ConfigError
from ocr_schema.configs import did_you_mean, load_config
from ocr_train.settings import RUN_TYPES, AnyRun
from ocr_train.settings.fields import Engine, looks_secret
from ocr_train.settings.hydra import parse_override
from ocr_train.settings.recipes import load_recipe, recipe_names
from ocr_train.settings.run import Device, Method, Run
from ocr_train.settings.spelling import FLAGS, FROM_FLAGS, FROM_OVERRIDE, Spelling


class _Given(NamedTuple):
    value: Any
    origin: str


_Layer = dict[str, _Given]


def resolve_run(
    method: Method,
    *,
    config: Path | None = None,
    environment: Mapping[str, str] = os.environ,
    flags: Mapping[str, object] | None = None,
    overrides: Sequence[str] = (),
) -> AnyRun:
    """Return the run that these layers describe. No file but `config` is read.

    `flags` maps names of settings to values; `None` there means "not given". An override of a Hydra key that has a
    typed setting changes that setting, so the result always says what VERL will do.
    """
    run_type = RUN_TYPES[method]
    from_file = _from_file(config, run_type) if config else {}
    file_overrides = from_file.pop("overrides", _Given([], "")).value
    if not isinstance(file_overrides, list) or not all(isinstance(item, str) for item in file_overrides):
        raise ConfigError(f"{config}: overrides must be a list of key=value texts.")
    from_environment = _from_environment(environment, run_type)
    from_flags = {name: _Given(value, FROM_FLAGS) for name, value in (flags or {}).items() if value is not None}
    for name in from_flags:
        if name not in run_type.model_fields:
            raise ConfigError(f"{FLAGS.get(name, name)} is not a setting of {method}. Leave it out.")
    chosen = from_file | from_environment | from_flags
    device = _choice(chosen, "device", get_args(Device), run_type)
    recipe = _choice(chosen, "recipe", recipe_names(method), run_type)

    engine: Engine = "megatron" if recipe == "megatron" else "fsdp2"
    spell = _spelling(chosen, run_type)
    typed_in_file, passed_from_file = _split_overrides(file_overrides, run_type, engine, spell)
    typed, passed = _split_overrides(overrides, run_type, engine, spell)
    given = from_file | typed_in_file | from_environment | from_flags | typed
    own = {name: item.value for name, item in given.items()}
    values = load_recipe(method, device, recipe).settings | _unsafe_speed_ups(own, [*passed_from_file, *passed]) | own
    values |= {"device": device, "overrides": [*passed_from_file, *passed]}
    origins = {name: given[name].origin for name in run_type.model_fields if name in given}
    origins |= {parse_override(text).key_or_group: str(config) for text in passed_from_file}
    origins |= {parse_override(text).key_or_group: FROM_OVERRIDE + text for text in passed}
    try:
        return run_type.model_validate(values, context=origins)
    except ValidationError as error:
        first_problems: dict[object, str] = {}
        for problem in error.errors():
            first_problems.setdefault(problem["loc"][:1], _explain(problem, given, run_type))
        raise ConfigError("\n".join(first_problems.values())) from None


def _unsafe_speed_ups(given: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, bool]:
    """Turn off what would overrule the user's size of a pass, or might change the user's loss."""
    keys = [parse_override(text).key_or_group for text in overrides]
    if given.get("entry_point") or any(key.endswith(".external_lib") for key in keys):
        return {"fill_passes": False, "trained_logits_only": False}
    asks_for_one_row = any(name.endswith("micro_batch_size") and str(value) == "1" for name, value in given.items())
    # These losses divide by the longest response of a pass, or choose among its tokens.
    depends_on_passes = given.get("loss_aggregation") == "seq-mean-token-sum-norm" or any(
        {"policy_loss", "distillation", "rollout_correction"} & set(key.split(".")) for key in keys
    )
    sizes_passes = given.get("accumulation_steps") or given.get("packing") is not None
    return {"fill_passes": False} if asks_for_one_row or depends_on_passes or sizes_passes else {}


def _choice(given: _Layer, name: str, choices: Sequence[Any], run_type: type[Run]) -> Any:
    """Return a value that the recipe depends on. The first choice is the default."""
    if name not in given:
        return choices[0]
    if given[name].value not in choices:
        raise ConfigError(f"{_quote(name, given, run_type)}. Choose {', '.join(choices[:-1])} or {choices[-1]}.")
    return given[name].value


def _from_file(config: Path, run_type: type[Run]) -> _Layer:
    values = load_config(RootModel[dict[str, Any]], config).root
    for name in values:
        if name not in run_type.model_fields:
            hint = f"{did_you_mean(name, run_type.model_fields)} VERL's own keys go in the list `overrides`."
            raise ConfigError(f"{config}: {name!r} is not a setting of {run_type.method}. {hint}")
    return {name: _Given(value, str(config)) for name, value in values.items()}


def _from_environment(environment: Mapping[str, str], run_type: type[Run]) -> _Layer:
    return {
        name: _Given(environment[variable], f"${variable}")
        for name, env in run_type.variables().items()
        for variable in (env.alias, env.name)
        if variable and environment.get(variable)
    }


def _split_overrides(
    overrides: Sequence[str], run_type: type[Run], engine: Engine, spell: Spelling
) -> tuple[_Layer, list[str]]:
    """Separate the overrides that change a typed setting from those that go to VERL as they are."""
    setting_of = {key.lstrip("+"): name for name, key, _ in run_type.verl_keys(engine)}
    typed: _Layer = {}
    passed = []
    for text in overrides:
        override = parse_override(text)
        key = override.key_or_group
        if looks_secret(key.partition("env_vars.")[2]):
            raise ConfigError(f"{key} would be recorded and printed. Set it on the nodes instead.")
        if key == "trainer.device":
            raise ConfigError(f"{text!r} would leave the rest of the recipe on another device. Use {spell('device')}.")
        if key in ("engine", "model_engine") and override.value() == "megatron" and engine != "megatron":
            raise ConfigError(
                f"{text!r} would leave the rest of the recipe on FSDP2. Use {spell('recipe', 'megatron')}."
            )
        if key in setting_of:
            typed[setting_of[key]] = _Given(override.value(), FROM_OVERRIDE + text)
        else:
            passed.append(text)
    return typed, passed


def _explain(problem: ErrorDetails, given: _Layer, run_type: type[Run]) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return reason
    name = str(problem["loc"][0])
    if name in given:
        return f"{_quote(name, given, run_type)}: {reason}"
    if problem["type"] != "missing":
        return reason
    ways = f"Pass {FLAGS[name]}, set {run_type.variables()[name].name}, or write `{name}` in a --config file."
    return f"{_spelling(given, run_type)(name)} is not set. {ways}"


def _quote(name: str, given: _Layer, run_type: type[Run]) -> str:
    """Say what the user wrote for a setting and, if that was in a file, in which."""
    value, origin = given[name]
    spelled = _spelling(given, run_type)(name)
    is_in_file = spelled == f"`{name}`" and origin != FROM_FLAGS
    return f"{spelled} is {value!r} in {origin}" if is_in_file else f"{spelled} is {value!r}"


def _spelling(given: _Layer, run_type: type[Run]) -> Spelling:
    return Spelling(run_type.variables(), {name: item.origin for name, item in given.items()})

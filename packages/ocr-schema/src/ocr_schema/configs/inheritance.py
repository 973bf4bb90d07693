"""Lay one config's values over those of the config that it extends."""

from typing import Any

from pydantic import BaseModel

from ocr_schema.configs.closed_model import field_by_spelling


def laid_over(base: BaseModel, changes: dict[Any, Any]) -> dict[Any, Any]:
    """Return what `base` was given, with `changes`. Mappings merge, `null` unsets, and anything else replaces."""
    values = base.model_dump(by_alias=True, exclude_unset=True)
    for key, change in changes.items():
        name = field_by_spelling(type(base)).get(key, key)
        values[key] = _merged(getattr(base, name), change) if values.pop(name, None) is not None else change
    return values


def _merged(inherited: object, change: Any) -> Any:
    if isinstance(change, dict) and isinstance(inherited, BaseModel):
        # Keys that are no fields are a short form, such as a mixture's bare weights.
        is_short_form = change and not change.keys() & field_by_spelling(type(inherited)).keys()
        has_weights = "weights" in type(inherited).model_fields
        return laid_over(inherited, {"weights": change} if is_short_form and has_weights else change)
    if isinstance(change, dict) and isinstance(inherited, dict):
        changed = {key: _merged(inherited.get(key), value) for key, value in change.items()}
        return {key: value for key, value in (inherited | changed).items() if value is not None}
    return change

"""The text that a view's stored keys hash. If it changes, every view is stale and every unit is built again.

The first release hashed Python's `repr`. Its names and fields are therefore spelt out here, and no longer follow the
code. A field that came later is added only where it is not at its default.
"""

from collections.abc import Mapping
from dataclasses import fields

from pydantic import BaseModel

from ocr_data.views.rows.recipe import Recipe, TaskRecipe
from ocr_data.views.selection.records import ScoredPair, Selection
from ocr_schema.configs import Condition, RowFilter, SampleRule, SplitPolicy, TaskMixture
from ocr_schema.images import CropRule

_FIRST_RELEASE: dict[type, tuple[str, str]] = {
    Condition: ("Condition", "one_of not_in contains not_contains at_least at_most"),
    CropRule: ("CropRule", "max_edge_ratio min_edge pad_to_square resize_to longest_side format"),
    ScoredPair: ("Lesson", "best worst"),
    Recipe: (
        "Recipe",
        "view_name stage image_mode profile_name tasks split_policy train_on_benchmarks max_aspect_ratio drop_blank "
        "rows_per_shard max_shard_bytes",
    ),
    RowFilter: ("RowFilter", "tasks sources where"),
    SampleRule: ("SampleRule", "tasks sources where level count seed"),
    Selection: (
        "Selection",
        "source_name part files tasks include exclude composes_pages held_out_as takes_further_pairs scored samples "
        "overlaps shared_splits",
    ),
    SplitPolicy: ("SplitPolicy", "level seed train_ratio val_ratio test_ratio upstream duplicates similarity"),
    TaskMixture: ("TaskMixture", "weights by seed stop contiguous"),
    TaskRecipe: (
        "TaskRecipe",
        "system_prompt template user_prompt prompt_template_id target_format layout_types reserved_tokens crop_rule "
        "reward",
    ),
}


def key_text(value: object) -> str:
    if value is None or type(value) in (str, int, float, bool):
        return repr(value)
    if type(value) in _FIRST_RELEASE:
        name, first_fields = _FIRST_RELEASE[type(value)]
        written = dict.fromkeys([*first_fields.split(), *_changed_fields(value)])
        return f"{name}({', '.join(f'{field}={key_text(getattr(value, field))}' for field in written)})"
    if isinstance(value, BaseModel):
        return key_text(dict(sorted(value.model_dump(exclude_defaults=True).items())))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key_text(key)}: {key_text(item)}" for key, item in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(key_text, value))}]"
    if type(value) is tuple:
        return f"({key_text(value[0])},)" if len(value) == 1 else f"({', '.join(map(key_text, value))})"
    raise TypeError(f"A {type(value).__name__} has no stable text.")


def _changed_fields(value: object) -> list[str]:
    if isinstance(value, BaseModel):
        defaults = {name: field.default for name, field in type(value).model_fields.items()}
    elif isinstance(value, ScoredPair):
        defaults = dict.fromkeys(value._fields)
    else:
        defaults = {field.name: field.default for field in fields(value) if field.compare}  # type: ignore[arg-type]
    return sorted(name for name, default in defaults.items() if getattr(value, name) != default)

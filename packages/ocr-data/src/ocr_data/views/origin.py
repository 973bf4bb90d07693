"""Which YAML file a view was built from, and whether building it now would give another view."""

from pathlib import Path

from ocr_data.views.dedup.decontamination import benchmark_fingerprint
from ocr_data.views.folders import view_staging
from ocr_data.views.keys import key_text
from ocr_data.views.plan import source_names, view_paths
from ocr_data.views.rows.recipe import Recipe, resolve_recipe
from ocr_data.views.selection.hard_examples import scores_digest
from ocr_schema import DataRoots, OcrError, View, ViewConfig, ids, load_view_config
from ocr_schema.disk import write_atomically

_SERVING_KEYS = ("processor", "decoding")


def config_hash(config: ViewConfig, recipe: Recipe) -> str:
    scores = config.scores and (config.scores.pair, config.scores.min_margin, scores_digest(config.scores.file))
    benchmarks = [(Path(name).name, benchmark_fingerprint(name, *view_paths(config))) for name in config.decontaminate]
    choice = config.include, config.exclude, config.sample, scores, benchmarks, config.task_mixture
    serving = serving_settings(recipe)
    served = (serving,) if serving else ()
    means = (scores_digest(config.score_file, "score_file"),) if config.score_file else ()
    return ids.fingerprint(key_text((recipe, *choice, *served, *means)))


def serving_settings(recipe: Recipe) -> dict[str, object]:
    """Return what changes no row, and yet changes what a model sees or answers."""
    values = recipe.profile.model_dump()
    chosen = {key: {task: values[key][task] for task in recipe.tasks if values[key].get(task)} for key in _SERVING_KEYS}
    return {key: by_task for key, by_task in chosen.items() if by_task}


def remember_config_file(view_root: Path, config: ViewConfig) -> None:
    # Not in the manifest, whose bytes do not depend on where anything is kept.
    if config.file and config.file.name != View.CONFIG:
        write_atomically(view_staging(view_root).work / "config_file", bytes(config.file))


def config_file(view_root: Path) -> Path | None:
    note = view_staging(view_root).work / "config_file"
    path = Path(note.read_text()) if note.exists() else None
    return path if path and path.is_file() else None


def is_config_stale(view: View, roots: DataRoots) -> bool:
    """Tell whether the view's YAML file has been edited, or a source or benchmark that it takes in is new."""
    if view.canonical_root is None or not (path := config_file(view.root)):
        return False
    try:
        config = load_view_config(path, roots=roots)
        if config.paths.view_root is None or config.paths.view_root.resolve() != view.root:
            return False  # the file has since been used for another view
        has_new_source = bool(set(source_names(config, view.canonical_root)) - view.manifest.sources.keys())
        return has_new_source or config_hash(config, resolve_recipe(config)) != view.manifest.config_hash
    except OcrError:
        return False  # it cannot be told here, as when the file needs a variable that is not set

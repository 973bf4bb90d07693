"""`init` and `synth`."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ocr_data
import ocr_schema
from ocr_data.cli import options
from ocr_data.cli.output import print_json, print_line, print_table
from ocr_schema.progress import showing_progress

if TYPE_CHECKING:
    from ocr_data.init.account import FileCount

_EXAMPLES = 3


def init(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="The data root.", show_default="OCR_DATA_ROOT")
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option("--from", metavar="PATH", help="Your dataset: a folder, an archive, a file or an hf:// address."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="What to call that dataset.", show_default="its folder's name")
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The model's profile, or a YAML file.", show_default="one that fits the tasks"
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A key of the source config, such as encoding=gbk or ignore=old."
        ),
    ] = None,
    num_workers: options.NumWorkers = None,
    progress: options.Progress = True,
    as_json: options.Json = False,
) -> None:
    """Write commented configs for your dataset or, without --from, for small drawn samples."""
    if not (root := folder.absolute() if folder else ocr_schema.DataRoots.from_environment().dataset_root):
        raise ocr_schema.ConfigError("Name the data root, as in `ocr-data init data`, or set OCR_DATA_ROOT.")
    if dataset is None:
        if name or settings:
            flag = "--name" if name else "--set"
            raise ocr_schema.ConfigError(f"{flag} is for a dataset of your own. Add --from PATH, or leave it out.")
        configs = ocr_data.init_data_root(root, profile=profile)
        if as_json:
            return print_json({"data_root": root, "configs": configs})
        has_crops = root / "configs/view_sft.yaml" in configs
        first = ("source.yaml", "view_sft.yaml") if has_crops else ("source_pages.yaml", "view_pages.yaml")
        return _print_next(f"Made {root}.", root, *([root / "configs" / name] for name in first))
    with showing_progress(progress) as on_progress:
        workers = ocr_data.Workers(num_workers, on_progress=on_progress)
        keys = _as_keys(settings or [])
        setup = ocr_data.init_from_dataset(root, dataset, name=name, profile=profile, settings=keys, workers=workers)
    if as_json:
        return print_json({"data_root": root} | vars(setup))
    for note in setup.notes:
        print_line(note)
    adapters = " and ".join(dict.fromkeys(setup.source_configs.values()))
    found = f"Read {dataset} with the {adapters} adapter, for the tasks: {', '.join(setup.tasks)}."
    _print_next(found, root, setup.source_configs, setup.view_configs)
    return _print_count(setup.files)


def _as_keys(settings: list[str]) -> dict[str, Any]:
    """`columns.label=truth` is a key inside a key. A key that is given again makes a list."""
    from ocr_schema.configs import as_list

    keys: dict[str, Any] = {}
    for setting in settings:
        key, is_whole, written = setting.partition("=")
        if not (key and is_whole):
            raise ocr_schema.ConfigError(f"--set {setting} has no value. Write it as KEY=VALUE.")
        outer, _, inner = key.partition(".")
        place = keys.setdefault(outer, {}) if inner else keys
        if not isinstance(place, dict):
            raise ocr_schema.ConfigError(f"--set {key}: {outer} already has a value. Remove one of the two.")
        name, value = inner or outer, {"true": True, "false": False}.get(written, written)
        place[name] = [*as_list(place[name]), value] if name in place else value
    return keys


def _print_next(done: str, root: Path, source_configs: Iterable[Path], view_configs: Iterable[Path]) -> None:
    print_line(f"{done} Next:\n  export OCR_DATA_ROOT={shlex.quote(str(root))}")
    for path in source_configs:
        print_line(f"  ocr-data export-source --source-config {shlex.quote(str(path))}")
    for path in view_configs:
        print_line(f"  ocr-data build-view {shlex.quote(str(path))}")


def _print_count(files: "FileCount") -> None:
    rows = [(kind, found, files.reached[kind], found - files.reached[kind]) for kind, found in files.found.items()]
    print_table(["files", "found", "reached", "left"], rows)
    for group in files.left:
        examples = ", ".join(group.paths[:_EXAMPLES]) + (", ..." if len(group.paths) > _EXAMPLES else "")
        print_line(f"Left {len(group.paths):,} of the {group.kind}, because {group.reason}: {examples}")
        if group.detail and not group.detail.endswith(group.paths[0]):
            print_line(f"  {group.detail}")


def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the pages and their labels.")],
    count: Annotated[int, typer.Option(help="How many pages.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed draws the same pages.")] = 0,
    dpi: Annotated[int, typer.Option(help="Pixels to the inch.")] = 150,
    damage: Annotated[float, typer.Option(help="Skew, blur and noise, from 0 for none to 1.")] = 0.5,
    cjk_font: Annotated[Path | None, typer.Option(help="A font file. Half of the pages are then in Chinese.")] = None,
    num_workers: options.NumWorkers = None,
    progress: options.Progress = True,
    as_json: options.Json = False,
) -> None:
    """Draw pages of text, tables and formulas, with exact labels."""
    with showing_progress(progress) as on_progress:
        workers = ocr_data.Workers(num_workers, on_progress=on_progress)
        regions = ocr_data.synthesize_pages(
            folder, count=count, seed=seed, dpi=dpi, damage=damage, cjk_font=cjk_font, workers=workers
        )
    if as_json:
        return print_json({"path": folder.absolute(), "pages": count, "regions": regions})
    print_table(["region", "count"], regions.items())
    return print_line(f"Drew {count:,} pages. Next:\n  ocr-data init data --from {shlex.quote(str(folder))}")

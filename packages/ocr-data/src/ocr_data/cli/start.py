"""`init` and `synth`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import ocr_data
import ocr_schema
from ocr_data.cli import options
from ocr_data.cli.output import print_json, print_line, print_table
from ocr_data.cli.progress import showing_progress


def init(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="The data root.", show_default="OCR_DATA_ROOT")
    ] = None,
    dataset: Annotated[
        str | None, typer.Option("--from", metavar="PATH", help="Your dataset: a folder, a file or an hf:// address.")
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
    as_json: options.Json = False,
) -> None:
    """Write commented configs for your dataset or, without --from, for small drawn samples."""
    if not (root := folder.absolute() if folder else ocr_schema.DataRoots.from_environment().dataset_root):
        raise ocr_schema.ConfigError("Name the data root, as in `ocr-data init data`, or set OCR_DATA_ROOT.")
    if dataset is None:
        if name:
            raise ocr_schema.ConfigError("--name is for a dataset of your own. Add --from PATH, or leave it out.")
        configs = ocr_data.init_data_root(root, profile=profile)
        if as_json:
            return print_json({"data_root": root, "configs": configs})
        has_crops = root / "configs/view_sft.yaml" in configs
        first = ("source.yaml", "view_sft.yaml") if has_crops else ("source_pages.yaml", "view_pages.yaml")
        return _print_next(f"Made {root}.", root, *(root / "configs" / name for name in first))
    setup = ocr_data.init_from_dataset(root, dataset, name=name, profile=profile)
    if as_json:
        return print_json({"data_root": root} | vars(setup))
    for note in setup.notes:
        print_line(note)
    found = f"Read {dataset} with the {setup.adapter} adapter, for the tasks: {', '.join(setup.tasks)}."
    return _print_next(found, root, setup.source_config, setup.view_config)


def _print_next(done: str, root: Path, source_config: Path, view_config: Path) -> None:
    print_line(
        f"{done} Next:\n"
        f"  export OCR_DATA_ROOT={shlex.quote(str(root))}\n"
        f"  ocr-data export-source --source-config {shlex.quote(str(source_config))}\n"
        f"  ocr-data build-view {shlex.quote(str(view_config))}"
    )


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

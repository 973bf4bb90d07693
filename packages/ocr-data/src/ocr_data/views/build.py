"""Build a view: run the units that are not done yet, and publish all splits together."""

import logging
import os
import shutil
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

from rich.filesize import decimal
from ruamel.yaml import YAML

from ocr_data.errors import DataError
from ocr_data.units.publish import publish, sole_writer
from ocr_data.units.staging import Staging, add_up, is_our_part
from ocr_data.units.workers import Workers, map_units
from ocr_data.views.folders import VIEW_FOLDERS, view_staging
from ocr_data.views.keys import key_text
from ocr_data.views.mixture import write_order
from ocr_data.views.origin import config_file, config_hash, remember_config_file, serving_settings
from ocr_data.views.plan import ViewPlan, merge_row_counts, no_rows_error, planned, view_paths
from ocr_data.views.warnings import warn_about_view
from ocr_data.views.writing.unit import ViewReceipt, ViewUnit, build_unit, finished_receipt, renewed_receipt
from ocr_schema import FORMAT_VERSION, SPLITS, View, ViewConfig, ViewManifest, ids
from ocr_schema.configs import CONFIG_VERSION
from ocr_schema.images import DRAWING_VERSION, codec_versions
from ocr_schema.profiles import PROFILES_FILE, StoredProfiles
from ocr_schema.tasks import CROP_TRANSCRIPTS

logger = logging.getLogger(__name__)

_BUILDER_VERSION = 1
"""Goes up whenever the same records and recipe would give other rows."""
_FAILURES_SHOWN = 10


@dataclass(frozen=True)
class BuildResult:
    view: View
    units: int
    reused_units: int


def build_view(
    config: ViewConfig,
    *,
    overwrite: bool = False,
    recut: bool = False,
    skip_failure: bool = False,
    workers: Workers | None = None,
) -> BuildResult:
    """Build a view, redoing only the units whose records or settings changed.

    `overwrite` redoes every unit, and may replace another view. `recut` also cuts stored crops again.
    `skip_failure` publishes without the rows whose image is damaged or missing.
    """
    _, root = view_paths(config)
    staging = view_staging(root)
    busy = f"The view {root} is in use by a run or another command. Wait for that to end, or build under a new name."
    with planned(config, workers) as plan, plan.store.in_use(), sole_writer(staging, busy_message=busy):
        if not overwrite:
            _refuse_to_replace_another(root, config)
        if overwrite or recut:
            staging.forget_receipts()
        plan.store.register(root)
        receipts, num_reused = _run_units(plan, staging, recut=recut)
        _report_failures(receipts, skip_failure=skip_failure)
        manifest = _manifest(config, plan, receipts)
        if not manifest.row_counts:
            raise no_rows_error(plan, manifest.rejects | manifest.deselected)
        files = [file for receipt in receipts for file in receipt.files.values()]
        if config.task_mixture:
            selections = {unit.name: unit.selection for unit in plan.units}
            selection_of = {file: selections[receipt.unit] for receipt in receipts for file in receipt.files.values()}
            shards = [(file, selection_of[file]) for file in manifest.splits.get("train", ())]
            mixture = write_order(config.task_mixture, shards, staging)
            fingerprint = ids.fingerprint([manifest.fingerprint, mixture.order.sha256, mixture.contiguous])
            manifest = manifest.model_copy(update={"mixture": mixture, "fingerprint": fingerprint})
            files.append(mixture.order)
        documents = {
            root / View.CONFIG: _resolved_config(config, plan),
            root / PROFILES_FILE: StoredProfiles(by_view={manifest.name: plan.recipe.profile}).to_bytes(),
            root / View.MANIFEST: manifest.to_bytes(),
        }
        publish(staging, files, documents, VIEW_FOLDERS)
        remember_config_file(root, config)
    warn_about_view(config, plan, manifest)
    return BuildResult(View(root.resolve(), manifest), len(receipts), num_reused)


def _refuse_to_replace_another(root: Path, config: ViewConfig) -> None:
    name, remedy = config.name, "Choose another paths.view_root, or pass --overwrite."
    earlier = config_file(root)
    # Two files in one folder, neither with a view_root, both mean that folder.
    if earlier and config.file not in (earlier, root / View.CONFIG) and earlier.parent == root.resolve():
        raise DataError(f"{root} holds the view of {earlier.name}, which this would replace. {remedy}")
    if (root / View.MANIFEST).exists() and (other := ViewManifest.read(root / View.MANIFEST).name) != name:
        raise DataError(f"{root} holds the view {other}, which {name} would replace. {remedy}")
    for path in (path for folder in VIEW_FOLDERS for path in (root / folder).glob("part-*")):
        if not is_our_part(path.name):
            raise DataError(f"{path} was not written by this toolkit, and the build would remove it. {remedy}")


def _run_units(plan: ViewPlan, staging: Staging, *, recut: bool) -> tuple[list[ViewReceipt], int]:
    crops = [plan.store.prefix, plan.store.generation()] if plan.recipe.image_mode == "referenced" else None
    keys = {unit.name: ids.fingerprint([FORMAT_VERSION, _BUILDER_VERSION, crops, _inputs(unit)]) for unit in plan.units}
    finished = _finished_units(plan, keys, staging)
    receipts = list(finished.values())
    jobs = [(replace(unit, recut=recut), keys[unit.name], staging) for unit in plan.units if unit.name not in finished]
    disk = plan.store.canonical_root if crops else staging.root
    free_bytes, warned = shutil.disk_usage(disk).free, False
    for done, receipt in enumerate(map_units(plan.workers, build_unit, jobs, total=len(jobs), step="build"), 1):
        receipts.append(receipt)
        if receipt.failed_images and done < len(jobs):  # hours may pass before the end
            logger.warning("%s", receipt.failed_images[0].message)
        needed = (free_bytes - shutil.disk_usage(disk).free) * len(jobs) // done
        if not warned and done >= len(jobs) / 20 and needed > free_bytes:
            warned = True
            logger.warning(
                "At this rate the build needs %s, and %s had %s.", decimal(needed), disk, decimal(free_bytes)
            )
    return sorted(receipts, key=lambda receipt: receipt.unit), len(finished)


def _finished_units(plan: ViewPlan, keys: dict[str, str], staging: Staging) -> dict[str, ViewReceipt]:
    found = [(unit, finished_receipt(unit, keys[unit.name], staging)) for unit in plan.units]
    receipts = [receipt for _, receipt in found if receipt]
    earlier = [(unit, own, staging) for unit, own in found if own and own.drawing_version < DRAWING_VERSION]
    if earlier:
        receipts += map_units(plan.workers, renewed_receipt, earlier, total=len(earlier), step="compare pages")
    return {receipt.unit: receipt for receipt in receipts if receipt.drawing_version == DRAWING_VERSION}


def _inputs(unit: ViewUnit) -> list[object]:
    selection = unit.selection
    read = {"documents", "pages", "regions", "polygons", "assets", "difficulties", *selection.tasks}
    read |= {"layout", *CROP_TRANSCRIPTS} if "page" in selection.tasks else set()
    # A part's name ends with the hash of its content.
    parts = [path.name for table, path in selection.files.items() if table in read]
    recipe = replace(unit.recipe, tasks={task: unit.recipe.tasks[task] for task in selection.tasks})
    return [sorted(parts), key_text((replace(selection, files={}), recipe))]


def _report_failures(receipts: list[ViewReceipt], *, skip_failure: bool) -> None:
    if not (messages := [image.message for receipt in receipts for image in receipt.failed_images]):
        return
    listed = "\n".join(f"  {message}" for message in messages[:_FAILURES_SHOWN])
    summary = f"Page files that cannot be used: {len(messages):,}.\n{listed}"
    if not skip_failure:
        raise DataError(
            f"{summary}\nNothing was published, and all other work is kept. Repair them and run again, "
            "or pass --skip-failure to leave their rows out."
        )
    logger.warning("%s", summary)


def _manifest(config: ViewConfig, plan: ViewPlan, receipts: list[ViewReceipt]) -> ViewManifest:
    canonical_root, root = view_paths(config)
    files = [file for receipt in receipts for file in receipt.files.values()]
    by_folder = {folder: tuple(file for file in files if file.path.startswith(f"{folder}/")) for folder in VIEW_FOLDERS}
    splits = {split: by_folder[split] for split in SPLITS if by_folder[split]}
    image_root = os.path.relpath(canonical_root.parent.resolve(), root.resolve())
    hashes = {split: [file.sha256 for file in shards] for split, shards in splits.items()}
    served = serving_settings(plan.recipe)
    return ViewManifest(
        fingerprint=ids.fingerprint({**hashes, **served}),
        name=plan.recipe.view_name,
        stage=plan.recipe.stage,
        image_mode=plan.recipe.image_mode,
        profile=plan.recipe.profile_name,
        split_level=config.split_policy.level,
        config_hash=config_hash(config, plan.recipe),
        image_root=image_root,
        canonical_root=f"{image_root}/{canonical_root.name}",
        sources={name: source.manifest.fingerprint for name, source in plan.sources.items()},
        teachers={name: own for source in plan.sources.values() for name, own in source.manifest.teachers.items()},
        codecs=codec_versions(),
        row_counts=merge_row_counts([receipt.row_counts for receipt in receipts]),
        rejects=add_up([receipt.rejects for receipt in receipts]),
        deselected=add_up([receipt.deselected for receipt in receipts]),
        repairs=add_up([receipt.repairs for receipt in receipts]),
        image_bytes=sum(receipt.image_bytes for receipt in receipts),
        splits=splits,
        reject_files=by_folder["rejects"],
        needs_profile=bool(served),
    )


def _resolved_config(config: ViewConfig, plan: ViewPlan) -> bytes:
    """Write the config with every default filled in, as a file that builds the same view again."""
    canonical_root, root = view_paths(config)
    tasks = plan.recipe.tasks
    values = config.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"execution"}) | {
        "paths": {"canonical_root": f"./{os.path.relpath(canonical_root, root)}", "view_root": "."},
        "target_serialization": {task: own.target_format for task, own in tasks.items()},
        "reward_payload": {"by_task": {task: config.reward_payload.options_for(task) for task in tasks}},
        "notes": {
            "prompts": {task: {"system": own.system_prompt, "user": own.user_prompt} for task, own in tasks.items()},
        },
    }
    yaml = YAML(typ="rt")  # which keeps the order of keys
    text = BytesIO()
    yaml.dump({"format_version": CONFIG_VERSION} | values, text)
    return text.getvalue()

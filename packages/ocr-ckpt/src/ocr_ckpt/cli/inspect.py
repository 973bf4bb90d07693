"""`list`, `show`, `resolve` and `verify`: the commands that change nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal
from rich.text import Text
from rich.tree import Tree

import ocr_ckpt
from ocr_ckpt.cli.output import AsJson, Metric, say, say_json, say_table
from ocr_schema.progress import showing_step

if TYPE_CHECKING:
    from ocr_ckpt.record import Generation

Reference = Annotated[str, typer.Argument(help="NAME:latest, NAME:best, NAME:step-N, or a folder.")]


def list_checkpoints(
    folder: Annotated[
        Path | None, typer.Argument(help="A run, or a folder of runs.", show_default="$OCR_CKPT_ROOT, else here")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the recorded steps and exports."""
    from ocr_ckpt.ranking import main_metric, rankings

    checkpoints = ocr_ckpt.list_checkpoints(folder)
    runs: dict[Path, list[ocr_ckpt.RecordedCheckpoint]] = {}
    for found in checkpoints:
        if found.record.kind == "step":
            runs.setdefault(found.home, []).append(found)
    holders = {
        "latest": {_first_present(run[::-1]) for run in runs.values()},
        "best": {_first_present(rankings(run)[0]) for run in runs.values()},
    }
    aliases = {found.path: [alias for alias in holders if found.path in holders[alias]] for found in checkpoints}
    if as_json:
        say_json([_facts(found.record, found) | {"aliases": aliases[found.path]} for found in checkpoints])
        return
    if not checkpoints:
        say("No checkpoint is recorded here. Give a folder, or set OCR_CKPT_ROOT.")
        return
    rows, styles = [("Checkpoint", "Also", "Method", "Result", "Size", "State", "W&B", "Folder")], []
    for found in checkpoints:
        record, state = found.record, found.state
        mirrored = "behind" if record.mirror_to else ""
        if record.wandb:
            mirrored = "offline" if record.wandb.offline_folder else "yes"
        names = record.reference, ", ".join(aliases[found.path]), record.training_mode or ""
        place = state, mirrored, _near(found.folder)
        rows.append((*names, main_metric(record.metrics), decimal(record.size_bytes), *place))
        styles.append({"gone": "dim", "damaged": "red"}.get(state))
    say_table(rows, (3, 4), styles)


def show(reference: Reference, metric: Metric = None, as_json: AsJson = False) -> None:
    """Show a checkpoint with its ancestors, down to their views and sources."""
    found = ocr_ckpt.resolve(reference, metric=metric)
    ancestors = ocr_ckpt.ancestry(found)
    base_model = found.record.line[-1].model_id
    if as_json:
        lineage = [_facts(ancestor.generation, ancestor.found) for ancestor in ancestors]
        details = found.record.model_dump(mode="json", include={"layout", "files", "wandb"})
        say_json(_facts(found.record, found) | details | {"ancestors": lineage, "base_model": base_model})
        return
    say(_branch(found.record, found, ""))
    for ancestor in ancestors:
        say(_branch(ancestor.generation, ancestor.found, "from "))
    say(Text.assemble("from ", (base_model or "an unknown model", "bold"), "  which has no record"))


def resolve(
    reference: Reference,
    model: Annotated[bool, typer.Option("--model", help="Print the step's export, which transformers loads.")] = False,
    metric: Metric = None,
    as_json: AsJson = False,
) -> None:
    """Print the folder of a checkpoint."""
    from ocr_ckpt.references import require_present

    found = ocr_ckpt.resolve(reference, metric=metric)
    if not model:
        require_present(found)
    folder = ocr_ckpt.resolve_model(found.folder) if model else found.folder
    if as_json:
        say_json(_facts(found.record, found) | {"folder": folder, "model_folder": found.model_folder()})
    else:
        print(folder)


def verify(
    target: Annotated[str, typer.Argument(help="A step, an export, a run, a folder of runs, or a reference.")],
    as_json: AsJson = False,
) -> None:
    """Find files that are missing, half-written or changed. Exit 1 if there are any."""
    with showing_step("Reading", "bytes") as on_progress:
        result = ocr_ckpt.verify(target, on_progress=on_progress)
    if as_json:
        say_json({"ok": result.ok, **result.model_dump(mode="json")})
    else:
        for problem in result.problems:
            say(f"{problem.kind}: {problem.message}")
        say(f"Intact: {len(result.intact)}. Gone: {len(result.gone)}. Problems: {len(result.problems)}.")
    raise typer.Exit(not result.ok)


def _first_present(steps: "list[ocr_ckpt.RecordedCheckpoint]") -> Path | None:
    return next((step.path for step in steps if step.state == "present"), None)


def _facts(generation: "Generation", found: "ocr_ckpt.RecordedCheckpoint | None") -> dict[str, object]:
    stored = generation.model_dump(mode="json", exclude={"files", "ancestors", "relatives", "format_version"})
    place = {"folder": found.folder, "state": found.state} if found else {"folder": None, "state": "not found"}
    return {"reference": generation.reference, **place, **stored}


def _branch(generation: "Generation", found: "ocr_ckpt.RecordedCheckpoint | None", lead: str) -> Tree:
    from ocr_ckpt.ranking import main_metric

    is_step = generation.kind == "step"
    place = f"{found.state}: {_near(found.folder)}" if found else "not found"
    kind_of_model = "merge" if generation.merged_from else "export"
    method = generation.training_mode if is_step else kind_of_model
    tree = Tree(Text.assemble(lead, (generation.reference, "bold"), f"  {method}, {place}"))
    tree.add(Text(f"fingerprint {generation.fingerprint}, saved {generation.saved_at:%Y-%m-%d %H:%M} UTC"))
    if found and found.record.wandb:
        offline = " (offline)" if found.record.wandb.offline_folder else ""
        tree.add(Text(f"W&B run {found.record.wandb.run_path}{offline}"))
    for parent in generation.merged_from:
        tree.add(Text(f"{parent.weight:.3g} of {_near(Path(parent.model_id))} {parent.fingerprint or '(no record)'}"))
    if not is_step and generation.views and (found is None or found.record.ancestors):
        return tree  # the rest is its step's
    details = {"config": generation.config_hash, "commit": generation.git_commit, "teacher": generation.teacher_source}
    known = [main_metric(generation.metrics), *(f"{name} {value}" for name, value in details.items() if value)]
    if any(known):
        tree.add(Text(", ".join(filter(None, known))))
    for view in generation.views:
        sources = tree.add(Text.assemble(f"{view.role} view ", (view.name, "cyan"), f" {view.fingerprint[:16]}"))
        for name, fingerprint in view.sources.items():
            source = sources.add(Text.assemble("source ", (name, "green"), f" {fingerprint[:16]}"))
            for teacher in view.teachers.get(name, ()):
                identity = f" ({teacher.identity})" if teacher.identity not in (None, teacher.model) else ""
                shown = ", shown the PDF's text" if teacher.saw_pdf_text else ""
                prompts = source.add(Text.assemble("teacher ", (teacher.model, "magenta"), identity, shown))
                for task, prompt in teacher.prompts.items():
                    prompts.add(Text(f"{task} prompt {prompt!r}"))
    return tree


def _near(folder: Path) -> str:
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)

"""`parse`: from its arguments to its result."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from ocr_schema import ConfigError
from ocr_schema.configs import did_you_mean
from ocr_schema.parsed import Reading
from ocr_train.inference.models import ModelFinder
from ocr_train.inference.requests import require_positive
from ocr_train.installation import require_page_rendering
from ocr_train.parsing.documents import Benchmark, find_documents
from ocr_train.parsing.output import Output
from ocr_train.parsing.profiles import choose_profile, profile_hash
from ocr_train.parsing.result import Parsing, Totals
from ocr_train.settings import Device


def parse(
    inputs: str | Path | Sequence[str | Path],
    output_dir: str | Path,
    *,
    model: str | Path | None = None,
    servers: str | Sequence[str] = (),
    profile: str | Path | None = None,
    layout_model: str | Path | None = None,
    layout_servers: str | Sequence[str] = (),
    layout_profile: str | Path | None = None,
    layout_from: str | Path | None = None,
    benchmark: Benchmark | None = None,
    shard: str | None = None,
    attempts: int = 6,
    max_new_tokens: int | None = None,
    seed: int = 0,
    pdf_text: bool = False,
    batch_size: int = 8,
    device: Device | None = None,
    trust_remote_code: bool = False,
    concurrency: int = 64,
    retries: int = 4,
    timeout_seconds: float = 600,
    overwrite: bool = False,
    on_progress: Callable[[str, int, int], None] = lambda step, done, total: None,
) -> Parsing:
    """Read PDFs, images and folders of them, and write a Markdown file and a record for each document.

    `model` is a Hugging Face folder, a Hub id or a reference such as `sft:best`. With `servers`, it is the name that
    they know, and may be None if there is only one. The `layout_` arguments name a second model in the same way, or
    the output of an earlier call. With `benchmark`, the files are those that its scorer takes. `shard` is `I/N`.
    With `pdf_text`, a prompt ends with the text that the PDF holds for its image.
    A second call asks only for what is missing. Pages that fail are listed in the result, and raise nothing.
    `on_progress` gets the step, `Listing` or `Reading`, with the files or pages done and those in all.
    """
    require_page_rendering()
    from ocr_train.parsing.page_reading import PageReader
    from ocr_train.parsing.plan import Planner
    from ocr_train.parsing.reader import Reader
    from ocr_train.parsing.work import Pipeline

    require_positive(attempts=attempts, max_new_tokens=max_new_tokens, batch_size=batch_size, concurrency=concurrency)
    if benchmark not in (None, *get_args(Benchmark)):
        raise ConfigError(f"{benchmark!r} is no benchmark. {did_you_mean(str(benchmark), get_args(Benchmark))}")
    has_layout_model = bool(layout_model or layout_servers)
    if (layout_from and has_layout_model) or (layout_profile and not has_layout_model):
        raise ConfigError("Give either --layout-from, or a layout model with its --layout-profile.")
    output = Output(Path(output_dir).expanduser().absolute(), benchmark)
    layout_folder = Path(layout_from).expanduser().absolute() if layout_from else None
    if layout_folder and (not layout_folder.is_dir() or layout_folder.resolve() == output.folder.resolve()):
        raise ConfigError(
            f"--layout-from is {layout_folder}. Give the --output of an earlier parse, and a new --output."
        )
    paths = [Path(one) for one in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    totals = Totals()
    documents = find_documents(paths, output.folder, benchmark, shard, totals)

    finder = ModelFinder("parse", device, batch_size, trust_remote_code, concurrency, retries, timeout_seconds)
    models = [finder.find(model, servers)]
    profiles, layout = [choose_profile(profile, models[0], flag="--profile")], None
    if has_layout_model:
        models.append(finder.find(layout_model, layout_servers))
        profiles.append(choose_profile(layout_profile, models[1], flag="--layout-profile"))
        layout = Reading(model=models[1].identity, profile=profile_hash(profiles[1])).model_and_profile
    readers = [Reader(one, attempts=attempts, max_new_tokens=max_new_tokens) for one in profiles]
    finds_regions = has_layout_model or (profiles[0].reads_pages == "by_layout" and not layout_folder)
    page_reader = PageReader(readers[0], readers[-1] if finds_regions else None, layout_folder is not None, pdf_text)
    reading = Reading(
        model=models[0].identity, profile=profile_hash(profiles[0]), layout=layout, seed=seed, pdf_text=pdf_text
    )

    planner = Planner(output, models[0].name, reading, page_reader.prompts, layout_folder, overwrite)
    with output.locked(shard):
        works = planner.plan(documents, totals, lambda done: on_progress("Listing", done, len(documents)))
        left = sum(work.pages_left for work in works)
        total = totals.pages + sum(work.pages for work in works)
        if left:
            for reader, one in zip(readers, models, strict=True):
                reader.predictor = one.load(list(reader.profile.processor.values()))
        if works:
            pipeline = Pipeline(
                planner, page_reader, totals, lambda done: on_progress("Reading", total - left + done, total)
            )
            pipeline.run(works)
    return totals.result(models[0].name, output.folder, total - left)

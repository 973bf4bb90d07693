"""Groups of options that several commands take."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import ocr_train

if TYPE_CHECKING:
    from ocr_train.settings import AnyRun

Method = Literal["sft", "grpo", "dpo"]
Device = Literal["npu", "cuda", "cpu"]
LOCAL, SERVED = "A local model", "A served model"


def option_in(panel: str, help_text: str | None = None, *flags: str, **options: Any) -> Any:
    return Option(*flags, help=help_text, rich_help_panel=panel, **options)


ModelPath = Annotated[str | None, option_in(LOCAL, "A folder, a Hub id, or NAME:best.", show_default="$MODEL_PATH")]
ServedName = Annotated[str | None, option_in(SERVED, "Its name there.", show_default="the only one")]


def _option(help: str, default: str | bool = False, name: str = "") -> Any:
    return Option(*name.split(), help=help, show_default=default)


@dataclass(frozen=True)
class RunOptions:
    """Describes a run. Each field after `config` has the name of its setting, but for `drop_overlong`."""

    overrides: Annotated[
        list[str] | None, Argument(help="Hydra overrides for VERL: key=value.", show_default=False)
    ] = None
    config: Annotated[Path | None, _option("A YAML file of settings. Variables and flags outrank it.")] = None
    model_path: Annotated[str | None, _option("A Hugging Face folder, a Hub id, or NAME:best.", "$MODEL_PATH")] = None
    train_files: Annotated[
        list[str] | None,
        _option("A view's split folder, or Parquet files. May be repeated.", "$TRAIN_FILE", "--train-file"),
    ] = None
    val_files: Annotated[list[str] | None, _option("The same, for validation.", "$VAL_FILE", "--val-file")] = None
    ckpts_dir: Annotated[str | None, _option("Where to save, and to resume from.", "$CKPTS_DIR")] = None
    device: Annotated[Device | None, _option("cpu is for smoke runs.", "npu")] = None
    nnodes: Annotated[int | None, _option("The number of nodes.", "$NNODES, or 1")] = None
    devices_per_node: Annotated[
        int | None, _option("NPUs or GPUs on each.", "$NPUS_PER_NODE, or 8", "--devices-per-node --npus-per-node")
    ] = None
    ray_address: Annotated[str | None, _option("The Ray cluster that GRPO joins.", "$RAY_ADDRESS")] = None
    recipe: Annotated[str | None, _option("fsdp2, megatron or, for GRPO, ocr or small.", "fsdp2")] = None
    entry_point: Annotated[str | None, _option("Your own trainer, as a script or a module.")] = None
    drop_overlong: Annotated[bool, _option("Drop and list the rows that are too long.", name="--drop-overlong")] = False
    allow: Annotated[list[str] | None, _option("A check whose errors only warn. May be repeated.")] = None
    export_dir: Annotated[str | None, _option("At the end, export the last step there.", "$EXPORT_DIR")] = None
    evaluate_view: Annotated[str | None, _option("Then score it on this view's test split.", "$EVAL_VIEW")] = None
    push_to: Annotated[str | None, _option("Then upload it to hf://OWNER/NAME or s3://BUCKET/KEY.", "$PUSH_TO")] = None
    cache_only: Annotated[
        bool | None, _option("Cache the log-probabilities of DPO's reference, and stop.", name="--cache-only")
    ] = None
    device_memory: Annotated[
        str | None, _option("Refuse a run that would not fit a 910b, an h100, 48GiB...", "$DEVICE_MEMORY")
    ] = None

    def resolve(self, method: Method) -> "AnyRun":
        flags = {name: None if value == [] else value for name, value in asdict(self).items()}
        config, overrides = flags.pop("config"), flags.pop("overrides") or ()
        flags["overlong_rows"] = "drop" if flags.pop("drop_overlong") else None
        return ocr_train.resolve_run(method, config=config, flags=flags, overrides=overrides)


@dataclass(frozen=True)
class InferenceOptions:
    """Each field is an argument of both `evaluate` and `parse`."""

    batch_size: Annotated[int, option_in(LOCAL, min=1)] = 8
    device: Annotated[Device | None, option_in(LOCAL, show_default="the accelerator, if any")] = None
    trust_remote_code: Annotated[bool, option_in(LOCAL, "Run the code in the model's folder.")] = False
    retries: Annotated[int, option_in(SERVED, "After a timeout, a 429 or a 5xx.", min=0)] = 4
    timeout_seconds: Annotated[float, option_in(SERVED, "For one response.", min=0.001)] = 600


def with_option_groups(command: Callable[..., None], *, without: Collection[str] = ()) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, as options of their own."""
    groups: dict[str, Any] = {}
    shown: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            shown += inspect.signature(groups[parameter.name]).parameters.values()
        else:
            shown.append(parameter)
    shown = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in shown if one.name not in without]

    @wraps(command)
    def gather(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{one.name: given.pop(one.name) for one in fields(group) if one.name in given})
        command(**given)

    vars(gather)["__signature__"] = inspect.Signature(shown)
    gather.__annotations__ = {one.name: one.annotation for one in shown}
    return gather

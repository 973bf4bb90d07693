"""The options that describe a run, which the training commands, `check` and `submit` all take."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import ocr_train

if TYPE_CHECKING:
    from ocr_train.settings import AnyRun

Method = Literal["sft", "grpo", "dpo"]
_Command = Callable[..., None]


def _option(help: str, default: str | bool = False, name: str = "") -> Any:
    return Option(*name.split(), help=help, show_default=default)


@dataclass(frozen=True)
class RunOptions:
    """Each field after `config` has the name of its setting, but for `drop_overlong`."""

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
    device: Annotated[Literal["npu", "cuda", "cpu"] | None, _option("cpu is a rehearsal.", "npu")] = None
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


def with_run_options(*, without: Collection[str]) -> Callable[[_Command], _Command]:
    """Show Typer the fields of `RunOptions` in the place of a command's parameter `options`."""
    fields = [field for name, field in inspect.signature(RunOptions).parameters.items() if name not in without]

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            options = RunOptions(**{field.name: given.pop(field.name) for field in fields})
            command(options=options, **given)

        own = inspect.signature(command).parameters.values()
        parameters = [shown for one in own for shown in (fields if one.name == "options" else [one])]
        vars(gathering)["__signature__"] = inspect.Signature(parameters)
        gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gathering

    return decorate

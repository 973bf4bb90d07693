"""The Hydra key of each setting, which depends on the method and the engine."""

from collections.abc import Iterator

from ocr_train.settings.fields import Engine, Verl
from ocr_train.settings.run import Method, Run

_ACTOR = "actor_rollout_ref.actor"


def key_groups(method: Method, engine: Engine) -> dict[str, str]:
    """Return what the names in braces of a `Verl` key stand for."""
    if method == "grpo":
        return {
            "model": "actor_rollout_ref.model",
            "optim": f"{_ACTOR}.optim",
            "engine": f"{_ACTOR}.{'megatron' if engine == 'megatron' else 'fsdp_config'}",
            "sequence": _ACTOR,
            "seed": "data.seed",
            "workers": "data.dataloader_num_workers",
            "keep": "trainer.max_actor_ckpt_to_keep",
        }
    return {
        "model": "model",
        "optim": "optim",
        "engine": "engine",
        "sequence": "engine",
        "seed": "trainer.seed",
        "workers": "data.num_workers",
        "keep": "trainer.max_ckpt_to_keep",
    }


def model_key(run: Run) -> str:
    return key_groups(run.method, run.engine)["model"]


def verl_keys(run_type: type[Run], engine: Engine) -> Iterator[tuple[str, str, Verl]]:
    """Yield the name of each setting that fills a Hydra key, that key, and its mark."""
    groups = key_groups(run_type.method, engine)
    for name, field in run_type.model_fields.items():
        for mark in field.metadata:
            if isinstance(mark, Verl) and mark.only in (None, engine):
                yield name, mark.key.format_map(groups), mark

"""The exact command and environment of a run. Planning needs neither torch nor the run's data."""

import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ocr_schema import ConfigError
from ocr_train.launch import cpu_run, history
from ocr_train.launch.history import with_model_folder
from ocr_train.launch.variables import launch_variables
from ocr_train.launch.verl_values import verl_values
from ocr_train.settings import AnyRun, GrpoRun, SftRun
from ocr_train.settings.hydra import format_overrides, parse_override
from ocr_train.settings.recipes import load_recipe


@dataclass(frozen=True)
class LaunchPlan:
    """The exact command and environment that a launch of `run` executes."""

    run: AnyRun
    folder: Path
    """Receives this launch's record and metrics. Each launch has its own, since VERL truncates the metrics file."""
    program: tuple[str, ...]
    overrides: tuple[str, ...]
    environment: Mapping[str, str]
    """The variables that are added to the launcher's own."""

    @property
    def command(self) -> tuple[str, ...]:
        """The program, followed by its Hydra overrides."""
        return (*self.program, *self.overrides)

    def as_shell(self) -> str:
        """Return the command as a POSIX shell reads it, with one variable or override a line."""
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " \\\n  ".join([*variables, shlex.join(self.program), *map(shlex.quote, self.overrides)])


def plan_launch(run: AnyRun, *, environment: Mapping[str, str] = os.environ) -> LaunchPlan:
    """Return what launching `run` would execute. Nothing is written."""
    require_rendezvous(run)
    run = with_model_folder(run)[0]
    folder = history.next_launch_folder(run)
    wandb_run_id = environment.get("WANDB_RUN_ID") or history.resumed_wandb_run(run)
    variables = launch_variables(run, folder, wandb_run_id, environment)

    values = load_recipe(run.method, run.device, run.recipe).verl | verl_values(run, folder)
    values |= {"hydra.run.dir": str(folder), "hydra.output_subdir": "hydra"}
    if run.resume_from:
        values["trainer.resume_from_path"] = str(history.resume_folder(run))
    if run.method != "grpo":
        trainer = run.entry_point or "verl.trainer.sft_trainer"
        starter = "dpo.trainer" if run.method == "dpo" else "sft_trainer"
        program = (*_torchrun(run), "-m", f"ocr_train.verl_ext.{starter}", trainer)
    else:
        trainer = run.entry_point or "verl.trainer.main_ppo"
        program = (sys.executable, trainer) if trainer.endswith(".py") else (sys.executable, "-m", trainer)
        values |= {f"++ray_kwargs.ray_init.{key}": value for key, value in _ray_init(run, variables).items()}

    # The user's own modules are already in that list, after our patches.
    merged = f"{run.model_key}.external_lib"
    passed = [text for text in run.overrides if parse_override(text).key_or_group != merged]
    # Hydra refuses to add a key twice, so the recipe steps aside wherever the user has spoken.
    overridden = run.overridden.keys() - {merged}
    values = {key: value for key, value in values.items() if key.lstrip("+") not in overridden}
    return LaunchPlan(run, folder, program, (*format_overrides(values), *passed), variables)


def require_rendezvous(run: AnyRun) -> None:
    """Raise unless the nodes can find each other. `check` and `submit` run before the nodes are known."""
    if run.method != "grpo" and run.nnodes > 1 and (run.master_addr is None or run.node_rank is None):
        raise ConfigError(
            f"{run.method.upper()} on {run.nnodes} nodes needs {run.spell('master_addr')} (the address of node 0) and "
            f"{run.spell('node_rank')} (0 to {run.nnodes - 1}). Set both, and run the same command on every node."
        )


def _torchrun(run: SftRun) -> list[str]:
    if run.nnodes == 1:
        # Port 0 is any free port, so that two runs can share a node.
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    else:
        rendezvous = [
            f"--node-rank={run.node_rank}",
            f"--master-addr={run.master_addr}",
            f"--master-port={run.master_port}",
            # Each node checks the rows first, and some are slower at it.
            "--rdzv-conf=timeout=3600",
        ]
    # The module behind `torchrun`: the script on PATH may belong to another Python.
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    return [*torchrun, f"--nnodes={run.nnodes}", f"--nproc-per-node={run.devices_per_node}", *rendezvous]


def _ray_init(run: GrpoRun, variables: Mapping[str, str]) -> dict[str, object]:
    address = run.cluster_address or run.ray_address
    if run.cluster_address is None and run.device == "cpu":
        return cpu_run.private_ray(run.devices_per_node)
    passed: dict[str, object] = {f"runtime_env.env_vars.{name}": value for name, value in variables.items()}
    return passed | ({"address": address} if address else {})

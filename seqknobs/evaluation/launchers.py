"""What torchrun or SLURM has started, and whether that fits the devices that a command asks for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqknobs.errors import InputError


def launched_processes() -> tuple[int, int]:
    """The number of processes on each node, and the number of nodes. Without a launcher there is one of each."""
    if _under_torchrun():
        everywhere, here = (int(os.environ[name]) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
        return here, everywhere // here
    if (tasks := _slurm_tasks()) > 1:
        nodes = int(os.environ.get("SLURM_NNODES", 1))
        return tasks // nodes, nodes
    return 1, 1


def cluster_environments(num_nodes: int) -> list[Any]:
    """The plugin that makes Lightning start the other devices' processes itself, in a SLURM job of one task."""
    from lightning.fabric.plugins.environments import LightningEnvironment

    return [LightningEnvironment()] if _slurm_tasks() == 1 == num_nodes and not _under_torchrun() else []


def check_launch(strategy: Any, devices: int, num_nodes: int) -> None:
    """Refuses `devices` and `num_nodes` that do not match the launcher's. Lightning would fail later, or hang."""
    environment = strategy.cluster_environment
    environment.validate_settings(devices, num_nodes)
    if type(environment).__name__ == "SLURMEnvironment" and (tasks := environment.world_size()) != devices * num_nodes:
        raise ValueError(f"SLURM started {tasks} task(s). Give it --nodes={num_nodes} --ntasks-per-node={devices}.")


@contextmanager
def as_input_error(what: str) -> Iterator[None]:
    """Turns Lightning's errors about its settings into an InputError that starts with `what`."""
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    try:
        yield
    except (MisconfigurationException, ModuleNotFoundError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what}: {error}") from error


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _slurm_tasks() -> int:
    """0 outside a job. As in Lightning, a job named `bash` or `interactive` is a shell, and starts no tasks."""
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return 0 if interactive else int(os.environ.get("SLURM_NTASKS", 0))

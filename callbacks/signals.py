"""Turning Ctrl-C, or a scheduler's signal to any one rank, into a stop that all ranks make together."""

import os
import signal
import threading
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed
from lightning import Trainer

# SIGUSR1 is the usual warning before SLURM's time limit. Windows lacks it.
_NUMBERS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
# The variable that names a file, by which a job's script learns that the run was saved and should go on.
_REQUEUE_FILE = "SEQKNOBS_REQUEUE_FILE"


def without_lightnings_handlers(trainer: Trainer) -> None:
    """They exit with 0, save in the middle of a step, and start a broadcast that the other ranks do not expect."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


class Signals:
    """Between `hold` and `release`, a signal is only noted."""

    def __init__(self) -> None:
        self.received = 0
        self.handlers: dict[int, Any] = {}
        self.group: Any = None

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self.handlers = {number: signal.signal(number, self._note) for number in _NUMBERS}

    def release(self) -> None:
        self.received, self.group = 0, None
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def agreed(self, trainer: Trainer) -> int:
        """The number of the signal that some rank got, or 0. Every rank has to ask."""
        if trainer.world_size == 1:
            return self.received
        # Over gloo, because agreeing on the GPU would make every step wait for it.
        self.group = self.group or torch.distributed.new_group(backend="gloo")
        number = torch.tensor(self.received)
        torch.distributed.all_reduce(number, torch.distributed.ReduceOp.MAX, self.group)
        return int(number)

    def exit(self, trainer: Trainer, number: int) -> NoReturn:
        """Once the run is saved, ends every rank with the status that a shell gives a process that the signal ended."""
        if trainer.is_global_zero and signal.Signals(number).name == "SIGUSR1" and _REQUEUE_FILE in os.environ:
            Path(os.environ[_REQUEUE_FILE]).touch()
        # A launcher sends SIGTERM to the ranks that outlive the first, which must not change their status.
        while trainer.world_size > 1 and self.handlers:
            signal.signal(self.handlers.popitem()[0], signal.SIG_IGN)
        # Lightning's would take its children's status for a crash, and kill this process before it had its own.
        getattr(trainer.strategy.launcher, "procs", []).clear()
        trainer.strategy.barrier()
        raise SystemExit(128 + number)

    def _note(self, number: int, _: object) -> None:
        self.received = number

"""Timing the start of a training run, to tell how long all of it would take."""

import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

VALIDATION_BATCHES = 3
_WARM_UP_STEPS = 2


class Stopwatch(Callback):
    """Stops a run after about `seconds` of steps. Make it just before the run, whose set-up it times too."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.start = seconds, time.perf_counter()
        self.warm = self.stopped = self.ended = self.start
        self.steps = self.taken = self.validation_batches = 0
        self.validating = 0.0
        """The time of validations among the timed steps."""
        self.batch_seconds: list[float] = []

    def whole_run(self, validations: int) -> float:
        """The seconds of the run if it had not been stopped, and its validations had not been cut short."""
        step = (self.stopped - self.warm - self.validating) / max(1, self.taken - _WARM_UP_STEPS)
        skipped = self.validation_batches - len(self.batch_seconds)
        validation = self.ended - self.stopped + skipped * min(self.batch_seconds, default=0)
        return self.warm - self.start + max(0, self.steps - _WARM_UP_STEPS) * step + validations * validation

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.steps = int(trainer.estimated_stepping_batches)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.taken = trainer.global_step
        if self.taken <= _WARM_UP_STEPS:
            self.warm = self.stopped = _now(trainer)
            self.validating = 0.0
        elif self.taken == self.steps or time.perf_counter() - self.warm - self.validating >= self.seconds:
            self.stopped, trainer.should_stop = _now(trainer), True

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self.batch_seconds:
            self.validating += time.perf_counter() - self.validation_start
            self.batch_seconds = []

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validation_start, self.validation_batches = _now(trainer), len(trainer.val_dataloaders or ())

    def on_validation_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.batch_start = _now(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.batch_seconds.append(_now(trainer) - self.batch_start)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.ended = _now(trainer)


def _now(trainer: Trainer) -> float:
    """The time, after waiting for the device to finish its queued work."""
    if (device := trainer.strategy.root_device).type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()

"""A validation at the end of every run, so that the last steps can be the best."""

from typing import Any

from lightning import Callback, Trainer

from seqknobs.callbacks.progress import validate


class FinalValidation(Callback):
    """Lightning validates only at its intervals, whether the run ends by steps, epochs, time or an early stop."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            # Lightning then validates before the epoch ends, which is when a `ModelCheckpoint` reads the result.
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        validated = {validation["step"] for history in pl_module.active_histories for validation in history.validations}
        if trainer.enable_validation and trainer.global_step not in validated:
            validate(trainer)

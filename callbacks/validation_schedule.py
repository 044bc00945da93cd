"""When a run validates, where Lightning's own schedule falls short."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from seqknobs.callbacks.loop_state import validate
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule


class ValidationSchedule(Callback):
    """Validates at the end of every run, and counts a `val_check_interval` that is longer than an epoch across epochs.

    Lightning would leave the last steps unvalidated, so that they could not be the best, and refuse such an interval.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.every_n_epochs = trainer.check_val_every_n_epoch
        if stage == "fit" and isinstance(trainer.val_check_interval, int):
            trainer.check_val_every_n_epoch = None  # until training starts, when the length of an epoch is known

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (trainer.val_check_interval or 0) <= trainer.num_training_batches:
            trainer.check_val_every_n_epoch = self.every_n_epochs

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            # Lightning then validates before the epoch ends, which is when a `ModelCheckpoint` reads the result.
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        histories = Seq2SeqModule.of(pl_module).active_histories
        validated = {validation["step"] for history in histories for validation in history.validations}
        if trainer.enable_validation and trainer.global_step not in validated:
            validate(trainer)

"""Restoring Lightning's training loop to where a checkpoint was saved. Only this file uses the loop's private names.

Lightning skips a validation that was due, drops accumulated gradients, and after two resumes can repeat an epoch.
"""

from typing import Any

from lightning import Trainer

_VALIDATION_DUE = "owes_validation"


class LoopState:
    """The part of `Checkpoints` that makes a resumed run end exactly as an uninterrupted one."""

    def __init__(self) -> None:
        self.validated = True
        """Whether a validation has run since the latest batch."""
        self.extra_steps = self.extra_epochs = 0
        self.stop_deferred = False

    def save(self, trainer: Trainer, checkpoint: dict[str, Any]) -> None:
        loop = trainer.fit_loop.epoch_loop
        due = loop._should_check_val_fx(trainer.fit_loop._data_fetcher)  # type: ignore[arg-type]
        # A validation in the middle of an optimizer step is not due: a resume repeats the step, and it too.
        checkpoint[_VALIDATION_DUE] = due and not self.validated and not loop._should_accumulate()

    def load(self, trainer: Trainer, checkpoint: dict[str, Any]) -> None:
        """Makes every checkpoint look as if it was saved between two batches, the one case that Lightning resumes."""
        self.validated = not checkpoint.get(_VALIDATION_DUE)
        loops = checkpoint["loops"]["fit_loop"]
        for span in ("total", "current"):
            batches = loops["epoch_loop.batch_progress"][span]
            batches["completed"] = batches["ready"]
            loops["epoch_loop.val_loop.batch_progress"][span] = dict.fromkeys(batches, 0)
        # With no steps or epochs left, Lightning would call no hook, though a last validation or probe may be due.
        # So the limit is raised by one, until `restore`.
        self.extra_steps = int(checkpoint["global_step"] == trainer.max_steps)
        trainer.fit_loop.epoch_loop.max_steps += self.extra_steps
        self.extra_epochs = int(loops["epoch_progress"]["current"]["processed"] == trainer.max_epochs)
        trainer.fit_loop.max_epochs += self.extra_epochs  # type: ignore[operator]

    def defer_stop(self, trainer: Trainer) -> None:
        """Lets a run that has used up its `max_time` reach `restore` before it stops."""
        self.stop_deferred, trainer.should_stop = trainer.should_stop, False

    def restore(self, trainer: Trainer) -> None:
        """At the start of training: goes back to the latest optimizer step, and validates if that was left to do."""
        loop = trainer.fit_loop.epoch_loop
        loop.max_steps, self.extra_steps = loop.max_steps - self.extra_steps, 0
        trainer.fit_loop.max_epochs -= self.extra_epochs  # type: ignore[operator]
        trainer.should_stop, self.extra_epochs = trainer.should_stop or self.stop_deferred, 0
        batches, steps = loop.batch_progress, loop.automatic_optimization.optim_progress.optimizer.step
        done = min(steps.current.completed * trainer.accumulate_grad_batches, trainer.num_training_batches)
        batches.increment_by(int(done) - batches.current.ready, is_last_batch=done == trainer.num_training_batches)
        if not self.validated:
            validate(trainer)

    def begin_batch(self, trainer: Trainer) -> None:
        self.validated = False
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step  # the loggers' step, which would drift


def validate(trainer: Trainer) -> None:
    """Between two optimizer steps, runs a validation as the training loop itself would."""
    loop = trainer.fit_loop.epoch_loop
    trainer.validating, loop._batches_that_stepped = True, trainer.global_step - 1
    loop.val_loop.run()
    trainer.training, loop._batches_that_stepped, loop.val_loop._has_run = True, trainer.global_step, False

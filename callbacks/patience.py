"""Early stopping that keeps no state, so that a resume neither forgets a stop nor brings back an earlier patience."""

from typing import Any

from lightning import Callback, Trainer

from seqknobs.errors import InputError


class Patience(Callback):
    """Stops after this many validations with no gain."""

    def __init__(self, validations: int) -> None:
        self.validations = max(1, validations)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if len(pl_module.members) > 1:
            raise InputError("Members cannot stop early one by one. Set --patience null; each keeps its best.")

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        losses = [validation["loss"] for validation in pl_module.active_histories[0].validations]
        if losses and losses.index(min(losses)) < len(losses) - self.validations:
            trainer.should_stop = True

    on_train_start = on_validation_end

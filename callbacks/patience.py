"""Early stopping. It reads the module's validations and keeps no state, so a resume can change the patience."""

from lightning import Callback, LightningModule, Trainer

from seqknobs.callbacks.best import is_fitting
from seqknobs.errors import InputError
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule


class Patience(Callback):
    """Stops after this many validations in a row that do not lower the loss."""

    def __init__(self, validations: int) -> None:
        self.validations = max(1, validations)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if len(Seq2SeqModule.of(pl_module).members) > 1:
            raise InputError("Members cannot stop early one by one. Set --patience null; each keeps its best.")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_fitting(trainer):
            return
        losses = [validation["loss"] for validation in Seq2SeqModule.of(pl_module).histories[0].validations]
        if losses and losses.index(min(losses)) < len(losses) - self.validations:
            trainer.should_stop = True

    on_train_start = on_validation_end

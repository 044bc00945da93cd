"""`last.ckpt` to resume the run from, and for each model `best.ckpt` with its lowest validation perplexity."""

import logging
import signal
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from seqknobs.callbacks.best import LAST, BestModels, is_fitting
from seqknobs.callbacks.description import global_batch
from seqknobs.callbacks.progress import Progress
from seqknobs.callbacks.signals import Signals, without_lightnings_handlers
from seqknobs.files.writing import atomic
from seqknobs.lightning_modules.folders import run_folder

log = logging.getLogger("seqknobs")


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes in the temporary folder and moves, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as new:
            torch.save(checkpoint, new)


class Checkpoints(Checkpoint):
    def __init__(self, every_n_steps: int = 5000) -> None:
        """Saves after each validation, at the end, and on Ctrl-C, SIGTERM or SIGUSR1, which then end the run.

        Args:
            every_n_steps: Also save `last.ckpt` after this many optimizer steps; 0 for never.
        """
        self.every_n_steps, self.signals, self.progress = every_n_steps, Signals(), Progress()
        self.best = BestModels()

    @classmethod
    def of(cls, trainer: Trainer) -> "Checkpoints | None":
        """Ours, among any checkpoint callbacks of the user's."""
        return next((callback for callback in trainer.checkpoint_callbacks if isinstance(callback, cls)), None)

    @property
    def best_model_path(self) -> str:
        """What Lightning's `ckpt_path="best"` reads."""
        return self.best.paths.get("", "")

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.folder = run_folder(trainer)
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()
        without_lightnings_handlers(trainer)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.best.start(trainer)
        self.progress.defer_stop(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.saved_step = trainer.global_step
        self.signals.hold()
        self.progress.restore(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self.progress.begin_batch(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.stop_if_signalled(trainer)
        if self.every_n_steps and trainer.global_step % self.every_n_steps == 0 and not trainer.should_stop:
            self._save_if_trained(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.stop_if_signalled(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if is_fitting(trainer):
            self.best.update(trainer, pl_module)
            self.progress.validated = True
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save_if_trained(trainer)
        self.stop_if_signalled(trainer)
        self.signals.release()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.signals.release()

    def stop_if_signalled(self, trainer: Trainer) -> None:
        """Every rank has to call this. Long work does, where a resume can take it up again."""
        if number := self.signals.agreed(trainer):
            self._save_if_trained(trainer)
            log.info("Stopped by %s at step %d.", signal.Signals(number).name, trainer.global_step)
            if (self.folder / LAST).exists():
                log.info("Saved %s", self.folder / LAST)
            self.signals.exit(trainer, number)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best.paths}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best.paths = state_dict["best"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["global_batch"] = global_batch(trainer)
        self.progress.save(trainer, checkpoint)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        now = global_batch(trainer)
        if (before := checkpoint.get("global_batch", now)) != now:
            log.warning("A step had %d examples and now has %d, so this epoch will repeat or skip some.", before, now)
        self.progress.load(trainer, checkpoint)

    def _save_if_trained(self, trainer: Trainer) -> None:
        if trainer.global_step > self.saved_step:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        self.saved_step = trainer.global_step
        trainer.save_checkpoint(self.folder / LAST, weights_only=False)

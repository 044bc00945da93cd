"""`last.ckpt` to resume from, and `best.ckpt` with the lowest validation perplexity."""

import math
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from callbacks.ranks import run_folder
from lightning_modules.learner import MONITOR
from seqknobs.files import atomic


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes in the temporary folder and moves, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as new:
            torch.save(checkpoint, new)


class Checkpoints(Checkpoint):
    def __init__(self, every_n_steps: int = 5000) -> None:
        """Saves after each validation and at the end.

        Args:
            every_n_steps: Also save `last.ckpt` after this many optimizer steps.
        """
        self.every_n_steps = every_n_steps
        self.best_model_path, self.best_score = "", math.inf

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.folder = run_folder(trainer) / "checkpoints"
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            # Lightning validates when asked to stop, but not when it runs out of steps.
            trainer.should_stop = True
        elif trainer.global_step % max(1, self.every_n_steps) == 0 and self.every_n_steps:
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if (
            MONITOR in trainer.callback_metrics
            and (score := trainer.callback_metrics[MONITOR].item()) < self.best_score
        ):
            self.best_model_path, self.best_score = str((self.folder / "best.ckpt").resolve()), score
            trainer.save_checkpoint(self.best_model_path, weights_only=True)
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_last(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"best_model_path": self.best_model_path, "best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if Path(state_dict["best_model_path"]).is_file():
            vars(self).update(state_dict)

    def _save_last(self, trainer: Trainer) -> None:
        if trainer.global_step > self.saved_step or trainer.validating:
            self.saved_step = trainer.global_step
            trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)

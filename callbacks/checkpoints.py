"""`last.ckpt` to resume the run from, and for each model `best.ckpt` with its lowest validation perplexity."""

from pathlib import Path
from typing import Any

import lightning
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_modules.watched import run_folder
from seqknobs import storage
from seqknobs.files import atomic

_EXIT_ON_SIGTERM = 128 + 15


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes in the temporary folder and moves, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as new:
            torch.save(checkpoint, new)


class Checkpoints(Checkpoint):
    def __init__(self, every_n_steps: int = 5000) -> None:
        """Saves after each validation and at the end.

        Args:
            every_n_steps: Also save `last.ckpt` after this many optimizer steps; 0 for never.
        """
        self.every_n_steps = every_n_steps
        self.best: dict[str, str] = {}
        """Each model's path, which after a resume may be in the earlier run's folder."""

    @property
    def best_model_path(self) -> str:
        """What Lightning's `ckpt_path="best"` reads."""
        return self.best.get("", "")

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.last = run_folder(trainer) / "checkpoints" / "last.ckpt"
        trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.saved_step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            # Lightning validates when asked to stop, but not when it runs out of steps.
            trainer.should_stop = True
        elif self.every_n_steps and trainer.global_step % self.every_n_steps == 0:
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        for watched in pl_module.watched:
            losses = [validation["loss"] for validation in watched.validations]
            if losses[-1] <= min(losses) or watched.name not in self.best:
                path = (watched.folder / "checkpoints" / "best.ckpt").resolve()
                self.best[watched.name] = str(path)
                if trainer.is_global_zero:
                    progress = {"epoch": trainer.current_epoch, "global_step": trainer.global_step}
                    storage.save(
                        watched.checkpoint(), path, **progress, **{"pytorch-lightning_version": lightning.__version__}
                    )
        self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._save_last(trainer)

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):
            exception.code = _EXIT_ON_SIGTERM  # Lightning's is 0, which a scheduler takes for success.

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = {name: path for name, path in state_dict["best"].items() if Path(path).is_file()}

    def _save_last(self, trainer: Trainer) -> None:
        if trainer.global_step > self.saved_step or trainer.validating:
            self.saved_step = trainer.global_step
            trainer.save_checkpoint(self.last, weights_only=False)

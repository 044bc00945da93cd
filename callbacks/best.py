"""Each model's `best.ckpt`: its weights at the validation with the lowest loss."""

import logging
import shutil
from pathlib import Path
from typing import Any

import lightning
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from seqknobs.checkpoints import storage
from seqknobs.files.writing import atomic
from seqknobs.lightning_modules.folders import run_folder

LAST, BEST = Path("checkpoints", "last.ckpt"), Path("checkpoints", "best.ckpt")


class BestModels:
    def __init__(self) -> None:
        self.paths: dict[str, str] = {}
        """By the model's name."""

    def start(self, trainer: Trainer) -> None:
        """A resumed run takes the earlier run's best over, so that its own folder is complete."""
        self.folder = run_folder(trainer)
        _move_rivals(trainer, (self.folder / BEST.parent).resolve())
        earlier, self.paths = self.paths, {}
        for name, stored in earlier.items():
            moved = Path(trainer.ckpt_path or "").parent.parent / name / BEST
            if source := next(filter(Path.is_file, (Path(stored), moved.resolve())), None):
                path = self._new_path(name)
                if trainer.is_global_zero and source != path:
                    with atomic(path) as new:
                        shutil.copyfile(source, new)

    def update(self, trainer: Trainer, module: Any) -> None:
        """After a validation, saves the models that have never been better."""
        for history in module.active_histories:
            losses = [validation["loss"] for validation in history.validations]
            if losses[-1] <= min(losses) or history.name not in self.paths:
                path = self._new_path(history.name)
                if trainer.is_global_zero:
                    progress = {"epoch": trainer.current_epoch, "global_step": trainer.global_step}
                    storage.save(
                        history.checkpoint(), path, **progress, **{"pytorch-lightning_version": lightning.__version__}
                    )

    def _new_path(self, name: str) -> Path:
        path = (self.folder / name / BEST).resolve()
        self.paths[name] = str(path)
        return path


def is_fitting(trainer: Trainer) -> bool:
    """Whether a validation is one of training's, and not `validate` or the sanity check."""
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def _move_rivals(trainer: Trainer, folder: Path) -> None:
    """A user's `ModelCheckpoint` that would write over our two files gets a folder of its own."""
    for rival in (callback for callback in trainer.checkpoint_callbacks if isinstance(callback, ModelCheckpoint)):
        takes_a_name = rival.save_last or rival.filename in (LAST.stem, BEST.stem)
        if takes_a_name and Path(rival.dirpath or "").resolve() == folder:
            rival.dirpath = str(folder.with_name("model_checkpoint"))
            logging.getLogger("seqknobs").info("Your ModelCheckpoint writes to %s", rival.dirpath)

"""Where a run's files go: a numbered folder below the trainer's `default_root_dir`, whatever its loggers are."""

from contextlib import suppress
from itertools import count
from pathlib import Path
from weakref import WeakKeyDictionary

from lightning import Trainer
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger

from seqknobs.files.writing import remove_abandoned, writing

_FOLDERS: WeakKeyDictionary[Trainer, Path] = WeakKeyDictionary()


def run_folder(trainer: Trainer) -> Path:
    """The folder of the trainer's run. Every rank has to call this, as the first one broadcasts it."""
    return Path(trainer.strategy.broadcast(_FOLDERS.get(trainer)) or trainer.log_dir or trainer.default_root_dir)


def has_folder(trainer: Trainer) -> bool:
    """Whether the run was given a folder, or its first logger has one below `default_root_dir`."""
    logger, root = trainer.logger, Path(trainer.default_root_dir).resolve()
    if trainer in _FOLDERS or trainer.fast_dev_run:  # type: ignore[attr-defined]
        return True
    return isinstance(logger, TensorBoardLogger | CSVLogger) and Path(logger.log_dir).resolve().is_relative_to(root)


def give_folder(trainer: Trainer, folder: Path | None = None) -> Path:
    """Sets the run's folder, by default a new one, and points loggers with no folder of their own to it."""
    folder = _FOLDERS[trainer] = folder or new_folder(Path(trainer.default_root_dir))
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger | CSVLogger):
            if logger._version is None and Path(logger.root_dir).resolve() == folder.parent.resolve():
                logger._version = folder.name
        elif isinstance(logger, WandbLogger) and logger.save_dir in (None, "."):
            logger._save_dir = logger._wandb_init["dir"] = str(folder)
    return folder


def new_folder(root: Path) -> Path:
    """Makes the next numbered folder. Unlike Lightning, it never gives two jobs that start together the same one."""
    earlier = numbered_folders(root)
    for parent in {path.parent for folder in earlier.values() for path in folder.rglob(".partial-*")}:
        remove_abandoned(parent)  # what killed runs left half written
    numbers = count(max(earlier, default=-1) + 1)
    with writing(root):
        while True:
            folder = root / "lightning_logs" / f"version_{next(numbers)}"
            folder.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                return folder


def numbered_folders(root: Path) -> dict[int, Path]:
    numbers = ((path.name.removeprefix("version_"), path) for path in (root / "lightning_logs").glob("version_*"))
    return {int(number): path for number, path in numbers if number.isdecimal()}

"""The checks and callbacks that our modules add to every trainer, in a command or in a user's own script."""

from lightning import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy, Strategy
from lightning.pytorch.utilities import rank_zero_info

from seqknobs.callbacks import Checkpoints, CtxAugProbe, Export, PredictionWriter
from seqknobs.callbacks.input_check import InputCheck
from seqknobs.callbacks.run_summary import RunSummary
from seqknobs.callbacks.validation_schedule import ValidationSchedule
from seqknobs.errors import InputError
from seqknobs.lightning_modules.folders import give_folder, has_folder

_WRITERS = (Checkpoints, CtxAugProbe, Export, PredictionWriter)
_STRATEGIES = ("auto", "single_device", "ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")


def prepare(trainer: Trainer) -> list[Callback]:
    """Checks the strategy, gives the run a folder, and returns the callbacks that the trainer still lacks."""
    check_strategy(trainer.strategy)
    present = {type(callback) for callback in trainer.callbacks}  # type: ignore[attr-defined]
    writes = trainer.logger or any(issubclass(kind, _WRITERS) for kind in present)
    if trainer.is_global_zero and writes and not has_folder(trainer):
        rank_zero_info(f"This run's files go in {give_folder(trainer)}")
    return [kind() for kind in (RunSummary, InputCheck, ValidationSchedule) if kind not in present]


def check_strategy(strategy: Strategy | str) -> None:
    """Checkpoints, the probe and the export need the whole model, in the process that built it."""
    if isinstance(strategy, str):
        name, works = strategy, strategy in _STRATEGIES
    elif isinstance(strategy, DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy):
        name = f"ddp_{strategy._start_method}"
        works = name == "ddp_popen"
    else:
        name, works = type(strategy).__name__, isinstance(strategy, SingleDeviceStrategy)
    if not works:
        raise InputError(
            f"seqknobs cannot use the strategy {name}: it needs the whole model on each device, in processes that each "
            "run your script. Use `ddp` for several devices. To save memory, lower the batch size and accumulate."
        )

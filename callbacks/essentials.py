"""What our modules add to any trainer, be it a command's or one that a user builds in Python."""

from lightning import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy, Strategy

from seqknobs.callbacks.description import Description
from seqknobs.callbacks.final_validation import FinalValidation
from seqknobs.callbacks.same_inputs import SameInputs
from seqknobs.errors import InputError
from seqknobs.lightning_modules.folders import give_folder, has_folder

_STRATEGIES = ("auto", "single_device", "ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")


def prepare(trainer: Trainer) -> list[Callback]:
    """Checks the strategy, gives the run a folder, and returns the callbacks that the trainer still lacks."""
    check_strategy(trainer.strategy)
    if trainer.is_global_zero and not has_folder(trainer):
        give_folder(trainer)
    present = {type(callback) for callback in trainer.callbacks}  # type: ignore[attr-defined]
    return [kind() for kind in (Description, SameInputs, FinalValidation) if kind not in present]


def check_strategy(strategy: Strategy | str) -> None:
    """Checkpoints, the probe and the export need the whole model, in the process that built it."""
    if isinstance(strategy, str):
        name, works = strategy, strategy in _STRATEGIES
    elif isinstance(strategy, DDPStrategy) and not isinstance(strategy, DeepSpeedStrategy):
        name, works = f"ddp_{strategy._start_method}", strategy._start_method == "popen"
    else:
        name, works = type(strategy).__name__, isinstance(strategy, SingleDeviceStrategy)
    if not works:
        raise InputError(
            f"seqknobs cannot use the strategy {name}: it needs the whole model on each device, in processes that each "
            "run your script. Use `ddp` for several devices. To save memory, lower the batch size and accumulate."
        )

"""Telling the user and the loggers how a run is set up."""

import inspect
import json
from dataclasses import asdict, is_dataclass
from typing import Any

import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.utilities import rank_zero_info

from seqknobs.devices import choose_precision
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule
from seqknobs.logs import log

_TRAINER_OPTIONS = ("max_steps", "max_epochs", "accumulate_grad_batches", "num_devices", "num_nodes", "precision")


class RunSummary(Callback):
    """Logs the global batch and the precision, and gives every logger the hyperparameters."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not trainer.is_global_zero:
            return
        device = trainer.strategy.root_device
        if stage == "fit":
            rank_zero_info(
                f"Global batch: {global_batch(trainer)} = batch size {_batch_size(trainer)} x {trainer.world_size} "
                f"{device.type} device(s) x {trainer.accumulate_grad_batches} accumulated, in {trainer.precision}."
            )
        if trainer.precision.startswith("bf16") and choose_precision(device) == "32-true":
            log.warning(
                "This device has no fast bfloat16, so %s may be many times slower than --trainer.precision 32.",
                trainer.precision,
            )
        if trainer.loggers:
            hyperparameters = _hyperparameters(trainer, Seq2SeqModule.of(pl_module))
            for logger in trainer.loggers:
                logger.log_hyperparams(hyperparameters)


def global_batch(trainer: Trainer) -> int:
    """The number of examples in an optimizer step."""
    return _batch_size(trainer) * trainer.world_size * trainer.accumulate_grad_batches


def _batch_size(trainer: Trainer) -> int:
    return getattr(trainer.datamodule, "batch_size", 1)  # type: ignore[attr-defined]


def _hyperparameters(trainer: Trainer, module: Seq2SeqModule) -> dict[str, Any]:
    """The command's options as plain data. Without a command, the constructor arguments of the module and data."""
    saver = next((c for c in trainer.callbacks if isinstance(c, SaveConfigCallback)), None)  # type: ignore[attr-defined]
    if saver:
        found = _without_init_args(yaml.safe_load(saver.parser.dump(saver.config, skip_none=False)))
        del found["trainer"]["logger"]  # Its options may hold an API key.
    else:
        data = trainer.datamodule  # type: ignore[attr-defined]
        found = {"model": _arguments(module) | asdict(module.optimizer_config), "data": _arguments(data), "trainer": {}}
    found["trainer"] |= {name: getattr(trainer, name) for name in _TRAINER_OPTIONS}
    found["global_batch"] = global_batch(trainer)
    return json.loads(json.dumps(found, default=lambda value: vars(value) if is_dataclass(value) else str(value)))


def _without_init_args(options: Any) -> Any:
    """`model.init_args.dropout` becomes `model.dropout`, as on the command line."""
    if not isinstance(options, dict):
        return options
    if "class_path" in options:
        options = {"class": options["class_path"], **options.get("init_args", {})}
    return {name: _without_init_args(value) for name, value in options.items()}


def _arguments(instance: object) -> dict[str, Any]:
    names = inspect.signature(type(instance).__init__).parameters
    arguments = {name: getattr(instance, name) for name in names if hasattr(instance, name)}
    return {"class": type(instance).__name__} | arguments

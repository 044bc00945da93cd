"""`fit`, `validate`, `test` and `predict`: Lightning's CLI with this project's defaults and callbacks."""

from pathlib import Path
from typing import Any

from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ProgressBar, TQDMProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from callbacks import Checkpoints, CtxAugProbe, Export, PredictionWriter
from lightning_modules.learner import MONITOR, Learner
from seqknobs import InputError, storage
from seqknobs.steerer import choose_device
from seqknobs_lab.arguments import Parser
from seqknobs_lab.quiet import quieten_lightning

# As flags, because jsonargparse would carry a default class's defaults over to the class that a config names.
DEFAULT_CLASSES = ["--model=lightning_modules.FineTuner", "--data=datamodules.dialogue.DialogueData"]
TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}


class TrainingParser(Parser, LightningArgumentParser):
    pass


class TrainingCLI(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--probe", type=CtxAugProbe | None, help="The CtxAug probe, or null for none.")
        parser.add_argument("--patience", type=int | None, help="Stop after this many validations with no gain.")
        parser.add_class_arguments(Checkpoints, "checkpoints")

    def _parse_ckpt_path(self) -> None:
        """Lightning would read hyperparameters from the checkpoint here. Ours have none."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        config = self.config_init[self.subcommand]
        if config.ckpt_path:
            if not Path(config.ckpt_path).is_file():
                raise InputError(f"The checkpoint {config.ckpt_path} does not exist.")
            storage.read_lightning(Path(config.ckpt_path))
            config.model.restoring = True
        extra = self._fit_callbacks(config) if self.subcommand == "fit" else []
        if self.subcommand == "predict":
            config.return_predictions = False
            extra.append(PredictionWriter())
        given = config.trainer.callbacks
        own_bar = any(isinstance(callback, ProgressBar) for callback in (given if isinstance(given, list) else [given]))
        if config.trainer.enable_progress_bar is not False and not own_bar:
            # The default bar is rich's, which shows nothing in a job's log and garbles the probe's.
            extra.insert(0, TQDMProgressBar())
        return self._instantiate_trainer({**config.trainer, **kwargs}, extra)

    def _fit_callbacks(self, config: Any) -> list[Callback]:
        callbacks: list[Callback] = [config.probe] if config.probe else []
        if config.patience is not None:
            if len(config.model.members) > 1:
                raise InputError("Members cannot stop early one by one. Set --patience null; each keeps its best.")
            callbacks.append(EarlyStopping(MONITOR, patience=config.patience, check_on_train_epoch_end=False))
        if config.trainer.logger is not False:
            callbacks.append(LearningRateMonitor())
        if not config.trainer.fast_dev_run:
            callbacks += [Export()] if config.trainer.enable_checkpointing is False else [config.checkpoints, Export()]
        return callbacks


def train(arguments: list[str]) -> TrainingCLI:
    quieten_lightning()
    return TrainingCLI(
        Learner,
        LightningDataModule,
        subclass_mode_model=True,
        subclass_mode_data=True,
        seed_everything_default=0,
        auto_configure_optimizers=False,
        # `auto` would choose Apple's GPUs, which lack the float64 that sampling and validation use.
        trainer_defaults=TRAINER_DEFAULTS | {"accelerator": choose_device(None).type},
        parser_class=TrainingParser,
        parser_kwargs={"prog": "seqknobs"},
        args=[arguments[0], *DEFAULT_CLASSES, *arguments[1:]],
    )

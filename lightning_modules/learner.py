"""What pre-training and fine-tuning share: the optimizer, perplexity, and checkpoints that stand alone."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

from datamodules.loader import Lesson, run_seed
from lightning_modules.watched import Watched
from seqknobs import InputError, storage
from seqknobs.checkpoint import Blueprint, Checkpoint
from seqknobs.model.transformer import IGNORED, Transformer
from seqknobs.randomness import key_of

MONITOR = "valid/perplexity"


@dataclass(frozen=True)
class Recipe:
    """AdamW with a linear warm-up, then a linear decay to 0 at the run's last step."""

    learning_rate: float
    warmup_steps: int
    weight_decay: float
    gradient_clip: float
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        for name in ("learning_rate", "warmup_steps", "weight_decay", "gradient_clip"):
            if not getattr(self, name) >= 0:
                raise InputError(f"`{name}` is {getattr(self, name)}, but must not be negative.")

    def factor(self, step: int, steps: float) -> float:
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        return max(0.0, 1 - (step - self.warmup_steps) / max(1, steps - self.warmup_steps))

    def optimizer(self, module: LightningModule, **options: Any) -> torch.optim.AdamW:
        # A fused step would unscale float16's gradients itself, after they were clipped.
        fused = module.trainer.precision != "16-mixed"
        options = {"lr": self.learning_rate, "betas": self.betas, "eps": self.epsilon, "fused": fused} | options
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(trained, weight_decay=self.weight_decay, **options)


class Learner(LightningModule):
    """Saves no hyperparameters: a checkpoint describes its model, and all else is up to the config and flags."""

    blueprint: Blueprint
    model: Transformer

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.restoring = False
        """Set when a checkpoint will bring the model, so that its source need not exist any more."""

    def create(self, stage: str) -> Checkpoint:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        if not self.restoring and not hasattr(self, "model"):
            self.adopt(self.create(stage))

    def adopt(self, checkpoint: Checkpoint) -> None:
        self.blueprint, self.model = checkpoint.blueprint, checkpoint.model

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.blueprint, self.model)

    def watched(self) -> list[Watched]:
        boards = [logger.experiment for logger in self.loggers if isinstance(logger, TensorBoardLogger)]
        return [Watched("model", self.checkpoint, Path(self.trainer.log_dir or "."), boards[0] if boards else None)]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._stop_unless_finite(torch.stack([parameter.sum() for parameter in self.parameters()]))
        checkpoint[storage.KEY] = self.blueprint.describe()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.adopt(storage.from_lightning(checkpoint))

    def configure_optimizers(self) -> Any:
        optimizer, steps = self.recipe.optimizer(self), self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.recipe.factor(step, steps))
        counts = self.blueprint.parameter_counts()
        logging.getLogger("seqknobs").info("Training {trainable:,} of {parameters:,} parameters.".format(**counts))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if limit := self.recipe.gradient_clip if gradient_clip_val is None else gradient_clip_val:
            torch.nn.utils.clip_grad_norm_(self.parameters(), limit, foreach=True)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout then depends on the step alone, and not on a resume or on what a callback drew.
        torch.manual_seed(key_of(run_seed(), self.global_rank, self.current_epoch, batch_idx))

    def losses(self, lesson: Lesson) -> Tensor:
        return self.model.losses(lesson.input_ids, lesson.decoder_input_ids, lesson.labels, lesson.hidden)

    def training_step(self, lesson: Lesson, batch_idx: int) -> Tensor:
        total = self.losses(lesson).sum()
        self.log("train/loss", total.detach() / (lesson.labels != IGNORED).sum().clamp(min=1), prog_bar=True)
        if batch_idx % max(1, self.trainer.log_every_n_steps) == 0:
            self._stop_unless_finite(total)
        return total * lesson.weight[0]

    def on_validation_epoch_start(self) -> None:
        self.totals = torch.zeros(2, device=self.device, dtype=torch.float64)

    def validation_step(self, lesson: Lesson, batch_idx: int) -> None:
        self.totals += torch.stack([self.losses(lesson).sum(), (lesson.labels != IGNORED).sum()])

    def on_validation_epoch_end(self) -> None:
        total, tokens = self.trainer.strategy.reduce(self.totals, reduce_op="sum")
        stage = "test" if self.trainer.testing else "valid"
        # The value is the same on every rank already; `sync_dist` only spares a warning.
        self.log(f"{stage}/loss", total / tokens, sync_dist=True)
        self.log(f"{stage}/perplexity", (total / tokens).exp(), prog_bar=True, sync_dist=True)

    on_test_epoch_start, test_step, on_test_epoch_end = (
        on_validation_epoch_start,
        validation_step,
        on_validation_epoch_end,
    )

    def _stop_unless_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise InputError(
                f"Training diverged by step {self.global_step}; the checkpoints from before are intact. "
                "Lower `learning_rate`, or use bf16-mixed in place of 16-mixed."
            )


def origin_of(pretrained: str) -> str:
    """A name that still finds the model from another folder."""
    path = Path(pretrained).expanduser()
    return str(path.resolve()) if path.exists() else pretrained

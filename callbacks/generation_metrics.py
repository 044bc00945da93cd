"""Metrics of generated responses, beside the loss of validation and `test`."""

import math

import torch
from lightning import Callback, LightningModule, Trainer

from seqknobs.callbacks.responses import generate_responses
from seqknobs.lightning_modules.finetuner import FineTuner, steerer_of
from seqknobs.metrics import MetricSpec, metric
from seqknobs.metrics.base import available_references, check_metrics
from seqknobs.steering.knobs import Knobs
from seqknobs.text.batch import Batch


class GenerationMetrics(Callback):
    """Logs valid/NAME or test/NAME. It generates with the model's decoding and seed, and without knobs."""

    def __init__(self, metrics: list[MetricSpec]) -> None:
        self.metrics = [metric(spec) for spec in metrics]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._batch: Batch | None = None
        if stage != "predict":
            examples = FineTuner.of(pl_module).data.examples("test" if stage == "test" else "valid")
            check_metrics(self.metrics, available_references(examples, scored=True), "--model.metrics")
            for measured in self.metrics:
                measured.prepare(str(trainer.strategy.root_device))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._log(trainer, FineTuner.of(pl_module), "valid", trainer.num_val_batches[0])

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(trainer, FineTuner.of(pl_module), "test", trainer.num_test_batches[0])

    def _log(self, trainer: Trainer, module: FineTuner, stage: str, batches: float) -> None:
        # The examples that the loss saw, which `limit_val_batches` may make fewer than the split has.
        examples = module.data.examples(stage)[: int(batches) * module.data.batch_size * trainer.world_size]
        batch = self._batch = self._batch or module.spec.encode(examples)
        trials = [(Knobs(), module.seed)]
        values = torch.full((len(self.metrics), len(module.members)), math.nan)
        for member in range(len(module.members)):
            checkpoint = module.checkpoint(member)
            if all(weights.isfinite().all() for weights in checkpoint.model.parameters()):  # Else it has diverged.
                steerer = steerer_of(checkpoint, module)
                (responses,) = generate_responses(trainer, steerer, examples, batch, trials, self.metrics, "Generating")
                values[:, member] = torch.tensor([m.value(m.tally(responses)) for m in self.metrics])
        module.record(stage, {m.name: row for m, row in zip(self.metrics, values.to(module.device), strict=True)})

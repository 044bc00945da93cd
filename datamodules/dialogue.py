"""Topical-Chat, or a user's examples, in the layout of the model that reads them."""

from typing import Any

import torch
from lightning import LightningDataModule, Trainer
from torch import Tensor

from datamodules.loader import Lesson, Loader, TrainingLoader, batch_count, own_share, run_seed, shuffled
from datamodules.splits import Splits, spread
from seqknobs import InputError
from seqknobs.batch import Batch
from seqknobs.examples import Example
from seqknobs.model.transformer import IGNORED


class DialogueData(LightningDataModule):
    trainer: Trainer

    def __init__(
        self,
        root: str | None = None,
        batch_size: int = 20,
        valid_split: str = "valid",
        test_split: str = "test",
        limit: int | None = None,
    ) -> None:
        """Examples for fine-tuning and prediction.

        Args:
            root: A Topical-Chat clone, a folder of example files, or one such file. With none, Topical-Chat is
                downloaded.
            batch_size: For each device.
            valid_split: For validation and the probe. `valid` is valid_freq in Topical-Chat.
            test_split: For `test` and `predict`. `test` is test_freq in Topical-Chat.
            limit: Use only this many examples of each split, spread evenly over it.
        """
        super().__init__()
        if batch_size < 1:
            raise InputError(f"`batch_size` is {batch_size}, but must be at least 1.")
        self.splits, self.batch_size, self.limit = Splits(root), batch_size, limit
        self.names = {"train": "train", "valid": valid_split, "test": test_split}

    def examples(self, stage: str) -> list[Example]:
        return spread(self.splits.read(self.names[stage]), self.limit)

    def setup(self, stage: str) -> None:
        for needed in {"fit": ("train", "valid"), "validate": ("valid",), "test": ("test",)}.get(stage, ()):
            for example in self.examples(needed):
                if example.target is None:
                    raise InputError(f"Example {example.id} of the split {self.names[needed]} has no `target`.")

    def train_dataloader(self) -> Loader:
        data, trainer = self._encoded("train"), self.trainer
        tokens = (data.labels != IGNORED).sum(1)
        batches = trainer.accumulate_grad_batches * trainer.world_size

        def lesson(number: int) -> Lesson:
            size, step = self.batch_size * batches, number // trainer.accumulate_grad_batches
            parts = []
            for seed in self._seeds():
                order = shuffled(len(data), seed, trainer.current_epoch)
                # Lightning averages over ranks and accumulated batches. This makes it a mean over all their tokens.
                weight = batches / tokens[order[step * size : (step + 1) * size]].sum()
                parts.append((own_share(trainer, order, number, self.batch_size), weight))
            return _lesson(data, torch.cat([rows for rows, _ in parts]), torch.stack([weight for _, weight in parts]))

        return TrainingLoader(batch_count(trainer, len(data), self.batch_size), lesson, trainer)

    def val_dataloader(self) -> Loader:
        return self._in_order("valid", lambda data, rows: _lesson(data, rows, torch.ones(1)))

    def test_dataloader(self) -> Loader:
        return self._in_order("test", lambda data, rows: _lesson(data, rows, torch.ones(1)))

    def predict_dataloader(self) -> Loader:
        return self._in_order("test", lambda data, rows: (rows.tolist(), data[rows]))

    def _in_order(self, stage: str, make: Any) -> Loader:
        data = self._encoded(stage)
        rows, count = torch.arange(len(data)), batch_count(self.trainer, len(data), self.batch_size)
        return Loader(count, lambda number: make(data, own_share(self.trainer, rows, number, self.batch_size)))

    def _encoded(self, stage: str) -> Batch:
        module: Any = self.trainer.lightning_module
        return module.blueprint.encode(self.examples(stage))

    def _seeds(self) -> list[int]:
        """Models that train side by side each have their own order."""
        return getattr(self.trainer.lightning_module, "seeds", [run_seed()])


def _lesson(data: Batch, rows: Tensor, weight: Tensor) -> Lesson:
    # A rank with no rows still has to take part in the step, so it gets one that counts for nothing.
    batch = data[rows if len(rows) else torch.zeros(1, dtype=torch.int64)]
    labels = batch.labels if len(rows) else torch.full_like(batch.labels, IGNORED)
    return Lesson(batch.input_ids, batch.decoder_input_ids, labels, batch.hidden, weight)

"""Loaders that build each batch from its number alone, so that a run resumes exactly and DDP repeats no example."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from lightning import Trainer
from torch import Tensor

from seqknobs.randomness import key_of


class TrainingBatch(NamedTuple):
    """One batch of teacher forcing."""

    input_ids: Tensor
    decoder_input_ids: Tensor
    labels: Tensor
    padding_mask: Tensor | None
    weight: Tensor
    """For each model, the factor that turns the sum of its token losses into their mean over the optimizer step."""

    def pin_memory(self) -> "TrainingBatch":
        """Pinned memory lets the copy to the GPU overlap with the previous step."""
        return TrainingBatch._make(t.pin_memory() if t is not None and t.is_cpu else t for t in self)


class Loader:
    """Calls `batch` for each number. Lightning would give a DataLoader a sampler that pads the data with repeats."""

    def __init__(self, length: int, batch: Callable[[int], Any]) -> None:
        self.length, self.batch = length, batch

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return map(self.batch, range(self.length))


class TrainingLoader(Loader):
    """Takes the next batch's number from the trainer, whose progress a checkpoint restores."""

    def __init__(self, length: int, batch: Callable[[int], TrainingBatch], trainer: Trainer) -> None:
        super().__init__(length, batch)
        self.trainer = trainer

    def __iter__(self) -> Iterator[Any]:
        while (number := self.trainer.fit_loop.epoch_loop.batch_idx + 1) < self.length:
            batch = self.batch(number)
            yield batch.pin_memory() if self.trainer.strategy.root_device.type == "cuda" else batch

    def state_dict(self) -> dict[str, Any]:
        """Empty, but tells Lightning that this loader can resume."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


@lru_cache(maxsize=128)
def shuffled(count: int, seed: int, epoch: int) -> Tensor:
    generator = torch.Generator().manual_seed(key_of("order", seed, epoch))
    return torch.randperm(count, generator=generator, dtype=torch.int32)


def own_share(trainer: Trainer, rows: Tensor, number: int, batch_size: int) -> Tensor:
    """This rank's part of a global batch. At the end of the data it may be empty."""
    size = batch_size * trainer.world_size
    return rows[number * size : (number + 1) * size][trainer.global_rank :: trainer.world_size]


def batch_count(trainer: Trainer, rows: int, batch_size: int) -> int:
    return -(-rows // (batch_size * trainer.world_size))

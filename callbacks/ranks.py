"""Gathering results from all ranks."""

from typing import Any

import torch.distributed
from lightning import Trainer


def in_order(trainer: Trainer, numbered: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
    """The items of all ranks, sorted by their numbers. Every rank has to call this."""
    shares = [numbered] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(shares, numbered)
    return sorted((item for share in shares for item in share), key=lambda item: item[0])

"""Dropout that is cheap on a CPU, where torch's draws one random number at a time."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    @property
    def active_rate(self) -> float:
        return self.rate if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.active_rate:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        kept = torch.from_numpy(self.draw(x.numel()) >= round(self.rate * 2**16))
        return x * kept.view(torch.uint8).view(x.shape).to(x.dtype).mul_(1 / (1 - self.rate))

    def draw(self, count: int) -> np.ndarray:
        return random_shorts(count, None)


def random_shorts(count: int, generator: torch.Generator | None) -> np.ndarray:
    """Uniform 16-bit numbers, four from each draw of a fast generator that torch's seeds."""
    seed = int(torch.randint(2**62, (), generator=generator))
    return np.random.SFC64(seed).random_raw(count // 4 + 1).view(np.uint16)[:count]

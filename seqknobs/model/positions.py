"""The position encodings: learned, sinusoidal and relative."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from seqknobs.model.architecture import Positions


class LearnedPositions(Positions):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(count, width)

    def forward(self, embedded: Tensor, positions: Tensor) -> Tensor:
        return embedded + self.table(positions.expand(len(embedded), -1))


class BartPositions(LearnedPositions):
    """A table whose first two rows are unused, then a norm."""

    OFFSET = 2

    def __init__(self, count: int, width: int) -> None:
        super().__init__(count + self.OFFSET, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, embedded: Tensor, positions: Tensor) -> Tensor:
        return self.norm(super().forward(embedded, positions + self.OFFSET))


class SinusoidalPositions(Positions):
    """Marian's and Pegasus's: all the sines, then all the cosines. Never trained, but some checkpoints hold a copy."""

    waves: Tensor

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        angles = np.arange(count)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
        self.register_buffer("waves", torch.from_numpy(np.hstack([np.sin(angles), np.cos(angles)])[:, :width]).float())

    def forward(self, embedded: Tensor, positions: Tensor) -> Tensor:
        return embedded + self.waves[positions]


class RelativePositions(Positions):
    """T5's relative position bias: a learned score for each head and bucket of distances."""

    def __init__(self, buckets: int, max_distance: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(buckets, heads)
        self.buckets = buckets if causal else buckets // 2
        self.max_distance, self.causal = max_distance, causal

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        ahead = keys - queries[:, None]
        distance = (-ahead).clamp(min=0) if self.causal else ahead.abs()
        near = self.buckets // 2
        far = (distance.clamp(min=near) / near).log() / math.log(self.max_distance / near) * (self.buckets - near)
        bucket = torch.where(distance < near, distance, (near + far.long()).clamp(max=self.buckets - 1))
        if not self.causal:
            bucket = bucket + (ahead > 0) * self.buckets
        return self.table(bucket).permute(2, 0, 1)[None].contiguous()

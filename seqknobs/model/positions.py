"""The families' ways of telling positions apart."""

import math

import torch
from torch import Tensor, nn

from seqknobs.model.architecture import Positions


class LearnedPositions(Positions):
    """BART's: a table whose first two rows are unused, then a norm."""

    OFFSET = 2

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(count + self.OFFSET, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, embedded: Tensor, positions: Tensor) -> Tensor:
        return self.norm(embedded + self.table((positions + self.OFFSET).expand(len(embedded), -1)))


class RelativePositions(Positions):
    """T5's: a score for each head and bucket of distances, exact when near and logarithmic when far."""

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

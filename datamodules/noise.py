"""The tensor operations that objectives are made of. None waits for the GPU, so all can run in a CUDA graph.

Tensors are [batch, width] unless marked, and `uniform` holds draws from [0, 1).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

ABSENT = -1
"""The id or sentence number at a position that has no token."""


class Blocks(NamedTuple):
    """Text ids without control tokens, and each token's sentence number from 0. Both are padded with `ABSENT`."""

    ids: Tensor
    sentences: Tensor


class Spans(NamedTuple):
    """Which tokens are masked, and which of those are the first of their span."""

    masked: Tensor
    first: Tensor

    def merged(self) -> "Spans":
        return Spans(self.masked, self.masked & ~pad(self.masked, (1, 0))[:, :-1])

    def collapse(self, ids: Tensor, marker: Tensor | int) -> Tensor:
        """`ids` with one marker in place of each span."""
        return torch.where(self.first, marker, ids.masked_fill(self.masked, ABSENT))


def choose_spans(present: Tensor, ratio: float, mean_span: float, uniform: Tensor) -> Spans:
    """Masks `ratio` of each text, in spans of non-zero Poisson length. `uniform` is [batch, 3 or more, width].

    The spans are shuffled among the tokens that stay, so they cannot overlap and the share is exact.
    """
    positions = torch.arange(present.shape[1], device=present.device)
    tokens = present.sum(1, keepdim=True)
    # Rounding at random keeps the mean share right in short texts too.
    budget = (tokens * ratio + uniform[:, 0, :1]).long().minimum(tokens)
    ends = _positive_poisson(uniform[:, 1], mean_span).cumsum(1).minimum(budget)
    lengths = ends - pad(ends, (1, 0))[:, :-1]

    # A piece is a span or a token that stays. The spans come first until the pieces are shuffled.
    is_span = lengths > 0
    is_piece = positions < tokens - budget + is_span.sum(1, keepdim=True)
    order = uniform[:, 2].masked_fill(~is_piece, 1).argsort(dim=1, stable=True)
    sizes = lengths.maximum(is_piece).gather(1, order)
    starts = sizes.cumsum(1) - sizes
    span_sizes = lengths.gather(1, order)

    # Pieces that are not spans add nothing, and those past the text fall into the spare column.
    sizes_at_start = pad(torch.zeros_like(sizes), (0, 1)).scatter_add(1, starts, span_sizes)[:, :-1]
    return Spans(masked=(positions + sizes_at_start).cummax(1).values > positions, first=sizes_at_start > 0)


def _positive_poisson(uniform: Tensor, mean: float) -> Tensor:
    counts = torch.arange(2, 4 * math.ceil(mean) + 16, dtype=uniform.dtype, device=uniform.device)
    at_most = torch.special.gammaincc(counts, torch.full_like(counts, mean))  # P(X <= 1), P(X <= 2), ...
    zero = math.exp(-mean)
    return torch.bucketize((zero + (1 - zero) * uniform).contiguous(), at_most) + 1


def permute_sentences(blocks: Blocks, uniform: Tensor) -> Tensor:
    """The ids with sentence n ranked by `uniform[:, n]`."""
    ranks = uniform.gather(1, blocks.sentences.clamp(min=0)).masked_fill(blocks.ids == ABSENT, 1)
    return blocks.ids.gather(1, ranks.argsort(dim=1, stable=True))


def interleave(before: Tensor, ids: Tensor) -> Tensor:
    """[batch, 2 * width]: each of `before` ahead of the id in its position."""
    return torch.stack([before, ids], dim=2).flatten(1)


def close_gaps(ids: Tensor, width: int) -> Tensor:
    """The first `width` tokens of each row, moved to the left of every `ABSENT`. `ids` may have any width."""
    present = ids != ABSENT
    places = (present.cumsum(1) * present).clamp(max=width + 1)
    return ids.new_full((len(ids), width + 2), ABSENT).scatter(1, places, ids)[:, 1:-1]

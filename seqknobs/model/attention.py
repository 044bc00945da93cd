"""Self- and cross-attention, with a preallocated cache and one copy of each context's keys and values."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqknobs.model.architecture import Architecture, Side
from seqknobs.model.dropout import Dropout
from seqknobs.model.linear import Linear
from seqknobs.model.state import State

# On a CPU, two matrix products beat the fused kernel for a few queries. In bfloat16 and in training they do so until
# the scores outgrow the processor's cache.
_FEW_QUERIES, _LONGEST_UNFUSED = 64, 256
# A new group of contexts costs about as much as this many tokens of padding.
_MOST_PADDING = 32


class KVCache(State):
    """One layer's self-attention keys and values, for rows that may be dropped between steps."""

    def __init__(self, attention: "Attention", rows: int, like: Tensor) -> None:
        self.store = like.new_zeros(rows, attention.heads, 2, 0, attention.inner // attention.heads)  # [R, H, 2, T, d]

    def reserve(self, capacity: int) -> None:
        if (more := capacity - self.store.shape[3]) > 0:
            self.store = F.pad(self.store, (0, 0, 0, more)).contiguous()

    def extend(self, keys_values: Tensor, places: Tensor, span: int) -> Tensor:
        """Writes [2, R, H, T, d] at `places`, and returns the first `span` places. Those not yet written are 0."""
        return self.store.index_copy_(3, places, keys_values.movedim(0, 2))[:, :, :, :span].movedim(2, 0)

    def keep(self, count: int, sources: Tensor, targets: Tensor) -> None:
        """Keeps the first `count` rows, after copying the rows `sources` to `targets`."""
        self.store = self.store.index_copy_(0, targets, self.store.index_select(0, sources))[:count]


class LengthGroup(NamedTuple):
    """Neighbouring contexts, and the width past which all of them are padding."""

    rows: slice
    width: int


def length_groups(padding_mask: Tensor) -> tuple[LengthGroup, ...]:
    """Divides the [C, S] contexts, best given longest first, so that a CPU can skip most of their padding."""
    widths = (
        (~padding_mask * torch.arange(1, padding_mask.shape[1] + 1)).amax(1).flip(0).cummax(0).values.flip(0).tolist()
    )
    starts, padding = [0], 0
    for row, width in enumerate(widths):
        padding += widths[starts[-1]] - width
        if padding > _MOST_PADDING:
            starts, padding = [*starts, row], 0
    return tuple(LengthGroup(slice(start, end), widths[start]) for start, end in pairwise([*starts, len(widths)]))


class Context(NamedTuple):
    """What a layer's cross-attention reads. A context's beams, seeds and settings are all queries on one copy."""

    keys_values: Tensor  # [2, C, H, S, d]
    mask: Tensor | None  # [C, H or 1, G * T, S], or [C, 1, 1, S] if the queries share it
    slots: Tensor | None = None  # [R]: each row's place in the C x G grid, if they do not fill it in order
    groups: tuple[LengthGroup, ...] = ()  # If there are any, nothing past their widths is read.


class Attention(nn.Module):
    def __init__(self, architecture: Architecture, side: Side) -> None:
        super().__init__()
        self.heads, self.inner = side.heads, side.heads * side.head_width
        self.scale = side.head_width**-0.5 if architecture.scale_attention else 1.0
        self.dropout = Dropout(architecture.attention_dropout)
        self.output = Linear(self.inner, architecture.width, architecture.linear_bias)

    def split_heads(self, projected: Tensor) -> Tensor:
        """[B, T, n * H * d] to [n, B, H, T, d]."""
        return projected.unflatten(2, (-1, self.heads, self.inner // self.heads)).permute(2, 0, 3, 1, 4)

    def weights(self, queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
        scores = (queries if self.scale == 1 else queries * self.scale) @ keys.mT
        return (scores if mask is None else scores.add_(mask)).softmax(-1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        mask = None if mask is None else mask.to(queries.dtype)
        short = keys.shape[2] <= _LONGEST_UNFUSED and (self.training or queries.dtype != torch.float32)
        if queries.is_cpu and (short or queries.shape[2] <= _FEW_QUERIES):
            mixed = self.dropout(self.weights(queries, keys, mask)) @ values
        else:
            mixed = F.scaled_dot_product_attention(
                queries, keys, values, mask, self.dropout.active_rate, scale=self.scale
            )
        return mixed.transpose(1, 2).flatten(2)


class SelfAttention(Attention):
    def __init__(self, architecture: Architecture, side: Side) -> None:
        super().__init__(architecture, side)
        self.query_key_value = Linear(architecture.width, 3 * self.inner, architecture.linear_bias)

    def forward(self, x: Tensor, mask: Tensor | None, cached: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`cached` stores the new keys and values, and returns them with the earlier ones."""
        projected = self.split_heads(self.query_key_value(x))
        queries, keys, values = projected.unbind()
        if cached is not None:
            keys, values = cached(projected[1:]).unbind()
        return self.output(self.attend(queries, keys, values, mask))


class CrossAttention(Attention):
    def __init__(self, architecture: Architecture, side: Side) -> None:
        super().__init__(architecture, side)
        self.query = Linear(architecture.width, self.inner, architecture.linear_bias)
        self.key_value = Linear(architecture.width, 2 * self.inner, architecture.linear_bias)

    def project(self, encoded: Tensor) -> Tensor:
        return self.split_heads(self.key_value(encoded))

    def queries(self, x: Tensor, context: Context) -> Tensor:
        """[R, T, D] to [C, H, G * T, d]."""
        queries = self.query(x)
        if context.slots is not None and context.mask is not None:
            places = context.mask.shape[0] * context.mask.shape[2] // x.shape[1]
            queries = queries.new_zeros(places, *queries.shape[1:]).index_copy_(0, context.slots, queries)
        return self.split_heads(queries.view(context.keys_values.shape[1], -1, self.inner)).squeeze(0)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        queries, (keys, values), mask = self.queries(x, context), context.keys_values.unbind(), context.mask
        if context.groups and mask is not None:
            parts = [
                self.attend(queries[rows], keys[rows, :, :width], values[rows, :, :width], mask[rows, :, :, :width])
                for rows, width in context.groups
            ]
            mixed = torch.cat(parts) if len(parts) > 1 else parts[0]
        else:
            mixed = self.attend(queries, keys, values, mask)
        mixed = mixed.reshape(-1, x.shape[1], self.inner)
        return self.output(mixed if context.slots is None else mixed.index_select(0, context.slots))


def added(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """The sum of two additive masks, either of which may be None."""
    return first if second is None else second if first is None else first + second

"""The sizes and options that define a transformer."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Side:
    """The encoder's or the decoder's sizes."""

    layers: int
    heads: int
    head_width: int
    feed_forward: int


class Positions(nn.Module):
    """A position encoding. It can add to the embeddings, to self-attention's scores, or to both."""

    def forward(self, embedded: Tensor, positions: Tensor) -> Tensor:
        """`embedded` is [B, T, D] and `positions` [T]."""
        return embedded

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor | None:
        """[1, H, queries, keys], from the positions of both."""
        return None


@dataclass(frozen=True)
class Architecture:
    vocabulary_size: int
    source_vocabulary_size: int | None
    """Set when the encoder has embeddings of its own."""
    width: int
    encoder: Side
    decoder: Side
    norm: Callable[[], nn.Module]
    pre_norm: bool
    positions: Callable[[Side, bool], Positions]
    """Builds the position encoding, from a side's sizes and whether that side is the decoder."""
    max_positions: int | None
    activation: str
    gated: bool
    linear_bias: bool
    scale_attention: bool
    embedding_scale: float
    output_scale: float
    tied_head: bool
    dropout: float
    attention_dropout: float
    activation_dropout: float
    init_std: float | None
    """The standard deviation of new weights. None means 1 / sqrt(fan-in)."""
    padding_id: int | None = None
    """The token whose embedding gets no gradient from being read, as with `nn.Embedding`'s `padding_idx`."""

"""What a family has to say about itself for the transformer to be built."""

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
    """Position enters through the embeddings, through self-attention's scores, or both."""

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
    """Takes the side, and whether it is the decoder."""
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
    """None stands for one over the root of the fan-in."""
    padding_id: int | None = None
    """The token whose embedding gets no gradient from being read, as with `nn.Embedding`'s `padding_idx`."""

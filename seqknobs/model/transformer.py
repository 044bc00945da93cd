"""The encoder-decoder."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqknobs.model.architecture import Architecture, Side
from seqknobs.model.attention import Context, added
from seqknobs.model.dropout import Dropout
from seqknobs.model.layers import Layer
from seqknobs.model.linear import Linear
from seqknobs.text.batch import IGNORED


class Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, architecture: Architecture, side: Side, layers: Iterable[Layer], causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.positions = architecture.positions(side, causal)
        self.dropout = Dropout(architecture.dropout)
        self.layers: Any = nn.ModuleList(layers)
        self.norm = architecture.norm() if architecture.pre_norm else None

    def enter(self, embedded: Tensor) -> tuple[Tensor, Tensor | None]:
        """The first layer's input for whole sequences, and the mask of their self-attention."""
        positions = torch.arange(length := embedded.shape[1], device=embedded.device)
        causal = embedded.new_full((length, length), -torch.inf).triu(1) if self.causal else None
        return self.dropout(self.positions(embedded, positions)), added(
            self.positions.scores(positions, positions), causal
        )

    def leave(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.dropout(self.norm(x))


class Transformer(nn.Module):
    def __init__(self, architecture: Architecture, cross_layers: Iterable[int], parallel: bool) -> None:
        super().__init__()
        self.architecture = architecture
        encoder, decoder, crossed = architecture.encoder, architecture.decoder, set(cross_layers)
        self.embedding = nn.Embedding(architecture.vocabulary_size, architecture.width)
        sources = architecture.source_vocabulary_size
        self.source_embedding = nn.Embedding(sources, architecture.width) if sources else None
        layers = (Layer(architecture, encoder) for _ in range(encoder.layers))
        self.encoder = Stack(architecture, encoder, layers, causal=False)
        layers = (Layer(architecture, decoder, n in crossed, parallel) for n in range(decoder.layers))
        self.decoder = Stack(architecture, decoder, layers, causal=True)
        self.head = Linear(architecture.width, architecture.vocabulary_size, bias=False)
        if architecture.linear_bias:
            # BART's bias on the logits is stored but never trained.
            del self.head.bias
            self.head.register_buffer("bias", torch.zeros(architecture.vocabulary_size, device="cpu"))
        self.tie()

    def tie(self) -> None:
        if self.architecture.tied_head:
            self.head.weight = self.embedding.weight

    def embed(self, ids: Tensor, table: nn.Module | None = None) -> Tensor:
        embedded = (table or self.embedding)(ids)
        if embedded.requires_grad and self.architecture.padding_id is not None:
            embedded = torch.where((ids == self.architecture.padding_id)[..., None], embedded.detach(), embedded)
        return _scaled(embedded, self.architecture.embedding_scale)

    def encode(self, input_ids: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """[B, S] to [B, S, D]. `padding_mask` marks the positions that nothing may attend to."""
        x, mask = self.encoder.enter(self.embed(input_ids, self.source_embedding))
        mask = added(mask, _key_mask(padding_mask))
        for layer in self.encoder.layers:
            x = layer(x, partial(layer.self_attention, mask=mask))
        return self.encoder.leave(x)

    def decode(self, decoder_input_ids: Tensor, encoded: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """[B, T] to [B, T, D], with no knobs and no cache."""
        x, self_mask = self.decoder.enter(self.embed(decoder_input_ids))
        cross_mask = _key_mask(padding_mask)
        for layer in self.decoder.layers:
            context = Context(layer.cross_attention.project(encoded), cross_mask) if layer.cross_attention else None
            x = layer(x, partial(layer.self_attention, mask=self_mask), context)
        return self.decoder.leave(x)

    def logits(self, decoded: Tensor) -> Tensor:
        return self.head(_scaled(decoded, self.architecture.output_scale))

    def forward(self, input_ids: Tensor, decoder_input_ids: Tensor, padding_mask: Tensor | None = None) -> Tensor:
        """Logits, [B, T, V]."""
        return self.logits(self.decode(decoder_input_ids, self.encode(input_ids, padding_mask), padding_mask))

    def losses(
        self, input_ids: Tensor, decoder_input_ids: Tensor, labels: Tensor, padding_mask: Tensor | None
    ) -> Tensor:
        """Each label's negative log-probability, [B, T]; 0 where it is ignored."""
        decoded = self.decode(decoder_input_ids, self.encode(input_ids, padding_mask), padding_mask)
        if labels.is_cpu and isinstance(self.head, nn.Linear):
            # Half of a batch's labels are padding. Elsewhere, fixed shapes are worth more than skipping them.
            # A narrow model's logits dwarf all else, and are twice as fast in parts that fit the cache.
            counted, size = labels != IGNORED, 4 * self.architecture.width
            parts = zip(decoded[counted].split(size), labels[counted].split(size), strict=True)
            losses = torch.cat([F.cross_entropy(self.logits(x), y, reduction="none") for x, y in parts])
            return losses.new_zeros(labels.shape).masked_scatter(counted, losses)
        return F.cross_entropy(self.logits(decoded).flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)

    @torch.no_grad()
    def randomise(self, part: nn.Module) -> None:
        """Gives `part` of this model the weights that training from scratch starts with."""
        for name, module in part.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                module.weight.normal_(std=self.architecture.init_std or module.weight.shape[1] ** -0.5)
                if "query" in name and not self.architecture.scale_attention:
                    side = self.architecture.decoder
                    module.weight[: side.heads * side.head_width] *= side.head_width**-0.5
            if isinstance(module, nn.Linear) and module.bias is not None:
                module.bias.zero_()


def _key_mask(padding_mask: Tensor | None) -> Tensor | None:
    return None if padding_mask is None else torch.where(padding_mask, -torch.inf, 0.0)[:, None, None]


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor

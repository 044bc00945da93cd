"""The decoder with the knobs on. Its rows are any pairs of a context and a setting, and can be dropped or reordered."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seqknobs.model.attention import Cache, Context, added
from seqknobs.model.transformer import Stack, Transformer
from seqknobs.steering import Biases, Donor, Steering

Masks = tuple[Tensor, Tensor | None]  # for cross-attention and for self-attention

# Dropping finished contexts copies the others' keys and values, so it waits until no more than this share is left.
_COMPACT_AT = 0.7


class _Lane:
    """One decoder's own caches, and its own keys and values of the contexts."""

    def __init__(self, decoder: Stack, encoded: Tensor, steering: Steering, crossed: frozenset[int]) -> None:
        self.decoder = decoder
        self.mask: Tensor | None = None
        self.caches = [Cache(steering.positions) for _ in decoder.layers]
        self.keys_values: dict[int, Tensor] = {}
        for n in crossed:
            if attention := decoder.layers[n].cross_attention:
                parts = [attention.project(encoded)]
                if steering.codes is not None:
                    parts.insert(0, attention.project(steering.codes).expand(-1, len(encoded), -1, -1, -1))
                self.keys_values[n] = torch.cat(parts, 3).contiguous()

    def attend_self(self, x: Tensor, n: int, bias: Tensor | None) -> Tensor:
        return self.decoder.layers[n].self_attention(x, added(self.mask, bias), self.caches[n])

    def layer(self, x: Tensor, n: int, attend_self: Callable[[Tensor], Tensor], mask: Tensor, slots: Tensor) -> Tensor:
        context = Context(self.keys_values[n], mask, slots) if n in self.keys_values else None
        return self.decoder.layers[n](x, attend_self, context)


class SteeredDecoder:
    def __init__(
        self,
        model: Transformer,
        steering: Steering,
        encoded: Tensor,
        segments: Tensor,
        contexts: Tensor,
        settings: Tensor,
    ) -> None:
        """`encoded` is [C, S, D] and `segments` [C, S]. `contexts` and `settings` say what each of the R rows is."""
        self.model, self.steering, self.position = model, steering, 0
        self.segments = torch.cat([steering.code_segments.expand(len(segments), -1), segments], 1)
        self.main = _Lane(model.decoder, encoded, steering, frozenset(range(len(model.decoder.layers))))
        self.donors = [
            (donor, _Lane(donor.decoder, encoded, steering, donor.layers if donor.part == "layer" else frozenset()))
            for donor in steering.donors
        ]
        self.lanes = [self.main, *(lane for _, lane in self.donors)]
        self._arrange(contexts, settings)

    def __call__(self, ids: Tensor) -> Tensor:
        """The next T positions of each row: [R, T] to [R, T, D]."""
        window = slice(self.position, self.position + ids.shape[1])
        keys = torch.arange(window.stop, device=ids.device)
        x = self.model.decoder.positions(self.model.embed(ids), keys[window])
        causal = torch.where(keys > keys[window, None], -torch.inf, 0.0)
        for lane in self.lanes:
            lane.mask = added(lane.decoder.positions.scores(keys[window], keys), causal)
        masks: dict[int, Masks] = {}
        for n, biases in enumerate(self.steering.biases):
            if id(biases) not in masks:
                masks[id(biases)] = self._masks(biases, window)
            x = self._layer(x, n, *masks[id(biases)])
        self.position = window.stop
        return self.model.decoder.leave(x)

    def keep(self, rows: Tensor) -> None:
        """Goes on with these rows in this order. They may repeat, but may not be more than before."""
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        if len(moved):
            sources = rows[moved]
            for lane in self.lanes:
                for cache in lane.caches:
                    cache.move(sources, moved)
        live, contexts = self.contexts[rows].unique(return_inverse=True)
        if len(live) <= _COMPACT_AT * len(self.segments):
            self.segments = self.segments[live]
            for lane in self.lanes:
                lane.keys_values = {n: pair.index_select(1, live) for n, pair in lane.keys_values.items()}
        else:
            contexts = live[contexts]
        self._arrange(contexts, self.settings[rows])

    def _layer(self, x: Tensor, n: int, cross_mask: Tensor, self_bias: Tensor | None) -> Tensor:
        def attend_self(lane: _Lane) -> Callable[[Tensor], Tensor]:
            return partial(lane.attend_self, n=n, bias=self_bias)

        def mixed(part: str, own: Tensor, run: Callable[[_Lane], Tensor]) -> Tensor:
            result = own
            for donor, lane in self.donors:
                if donor.part == part and n in donor.layers:
                    result = result + self._weights(donor, n) * (run(lane) - own)
            return result

        def mixed_self_attention(y: Tensor) -> Tensor:
            return mixed("self_attention", attend_self(self.main)(y), lambda lane: attend_self(lane)(y))

        own = self.main.layer(x, n, mixed_self_attention, cross_mask, self.slots)
        return mixed("layer", own, lambda lane: lane.layer(x, n, attend_self(lane), cross_mask, self.slots))

    def _weights(self, donor: Donor, n: int) -> Tensor:
        return donor.weights[self.settings, n, None, None].to(self.steering.lenders.dtype)

    def _masks(self, biases: Biases, window: slice) -> Masks:
        by_segment = biases.cross[:, window][self.grid].flatten(1, 2)  # [C, G * T, N]
        cross = by_segment.gather(2, self.segments[:, None].expand(-1, by_segment.shape[1], -1))
        own = None if biases.own is None else biases.own[self.settings, None, window, : window.stop]
        return cross[:, None], own

    def _arrange(self, contexts: Tensor, settings: Tensor) -> None:
        """Gives each row a slot in a grid with a line for each context."""
        self.contexts, self.settings = contexts, settings
        counts = contexts.bincount(minlength=len(self.segments))
        width, order = int(counts.max()), contexts.argsort(stable=True)
        columns = order.argsort() - (counts.cumsum(0) - counts)[contexts]
        self.slots = contexts * width + columns
        self.grid = settings.new_zeros(len(counts) * width).index_copy_(0, self.slots, settings).view(-1, width)

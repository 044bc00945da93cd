"""The decoder with the knobs on. Its rows are any pairs of a context and a setting, and can be dropped.

A row's B beams share its cache, in which each position has B places. A mask shows each beam the places of its
ancestors, so nothing is copied when beams change parents.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seqknobs.devices import cpu_parts
from seqknobs.model.attention import Cache, Context, CrossAttention, added
from seqknobs.model.transformer import Stack, Transformer
from seqknobs.steering import Biases, Donor, Steering

Masks = tuple[Tensor, Tensor | None]  # for cross-attention and for self-attention

# Dropping finished contexts copies the others' keys and values, so it waits until no more than this share is left.
_COMPACT_AT = 0.7
GROWTH = 64
"""The positions that a cache grows by."""


class _Lane:
    """One decoder's own caches, and its own keys and values of the contexts."""

    def __init__(
        self, decoder: Stack, encoded: Tensor, steering: Steering, crossed: frozenset[int], beams: int
    ) -> None:
        self.decoder = decoder
        self.caches = [Cache(beams * min(GROWTH, steering.positions)) for _ in decoder.layers]
        self.keys_values: dict[int, Tensor] = {}
        for n in crossed:
            if attention := decoder.layers[n].cross_attention:
                self.keys_values[n] = _keys_values(attention, steering.codes, encoded)

    def begin(self, queries: Tensor, keys: Tensor, places: Tensor, mask: Tensor) -> None:
        """Before a pass through the layers, with the positions of its queries and keys."""
        self.mask = added(self.decoder.positions.scores(queries, keys), mask)
        self.cached = [partial(cache.extend, places=places, span=len(keys)) for cache in self.caches]

    def attend_self(self, x: Tensor, n: int, bias: Tensor | None) -> Tensor:
        return self.decoder.layers[n].self_attention(x, added(self.mask, bias), self.cached[n])

    def layer(
        self, x: Tensor, n: int, attend_self: Callable[[Tensor], Tensor], mask: Tensor, slots: Tensor | None
    ) -> Tensor:
        context = Context(self.keys_values[n], mask, slots) if n in self.keys_values else None
        return self.decoder.layers[n](x, attend_self, context)


def _keys_values(attention: CrossAttention, codes: Tensor | None, encoded: Tensor) -> Tensor:
    """[2, C, H, S, d], with the codes' before each context's own."""
    first, heads = 0 if codes is None else codes.shape[1], attention.heads
    whole = encoded.new_empty(2, len(encoded), heads, first + encoded.shape[1], attention.inner // heads)
    if codes is not None:
        whole[:, :, :, :first] = attention.project(codes)
    for part in cpu_parts(encoded, 2 * attention.inner * encoded.shape[1] * encoded.itemsize):
        whole[:, part, :, first:] = attention.project(encoded[part])
    return whole


class SteeredDecoder:
    def __init__(
        self,
        model: Transformer,
        steering: Steering,
        encoded: Tensor,
        segments: Tensor,
        contexts: Tensor,
        settings: Tensor,
        beams: int = 1,
    ) -> None:
        """`encoded` is [C, S, D] and `segments` [C, S]. `contexts` and `settings` say what each of the R rows is."""
        self.model, self.steering, self.beams = model, steering, torch.arange(beams, device=encoded.device)
        # For each beam and position, the beam in whose place its token was read.
        self.ancestors = self.beams[:, None].repeat(len(contexts), 1, steering.positions)  # [R, B, P]
        self.segments = torch.cat([steering.code_segments.expand(len(segments), -1), segments], 1)
        self.main = _Lane(model.decoder, encoded, steering, frozenset(range(len(model.decoder.layers))), beams)
        self.donors = [
            (
                donor,
                _Lane(donor.decoder, encoded, steering, donor.layers if donor.part == "layer" else frozenset(), beams),
            )
            for donor in steering.donors
        ]
        self.lanes = [self.main, *(lane for _, lane in self.donors)]
        self._arrange(contexts, settings)

    def __call__(self, ids: Tensor, positions: Tensor, span: int) -> Tensor:
        """[R, T * B] to [R, T * B, D], at the T `positions`. Self-attention reads the first `span`."""
        beams = len(self.beams)
        queries, keys = positions.repeat_interleave(beams), torch.arange(span * beams, device=ids.device) // beams
        places = (positions[:, None] * beams + self.beams).flatten()
        x = self.model.decoder.positions(self.model.embed(ids), queries)
        seen = keys <= queries[:, None]
        if beams > 1:
            own = (self.ancestors[..., :span, None] == self.beams).flatten(2)
            seen = seen & own.repeat(1, len(positions), 1)[:, None]
        mask = torch.where(seen, 0.0, -torch.inf).to(x.dtype)
        for lane in self.lanes:
            lane.begin(queries, keys, places, mask)
        masks: dict[int, Masks] = {}
        for n, biases in enumerate(self.steering.biases):
            if id(biases) not in masks:
                masks[id(biases)] = self._masks(biases, queries, keys)
            x = self._layer(x, n, *masks[id(biases)])
        return self.model.decoder.leave(x)

    def read(self, ids: Tensor) -> Tensor:
        """Whole sequences, with one beam."""
        return self(ids, torch.arange(ids.shape[1], device=ids.device), ids.shape[1])

    def follow(self, parents: Tensor, length: Tensor) -> None:
        """Each of the [R, B] beams takes over the first `length` positions of its parent."""
        inherited = self.ancestors.gather(1, parents[..., None].expand_as(self.ancestors))
        past = torch.arange(self.steering.positions, device=parents.device) < length
        self.ancestors.copy_(torch.where(past, inherited, self.ancestors))

    def keep(self, rows: Tensor) -> None:
        """Goes on with these rows in this order."""
        self.ancestors = self.ancestors[rows]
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

    def _masks(self, biases: Biases, queries: Tensor, keys: Tensor) -> Masks:
        by_segment = biases.cross[self.grid[..., None], queries].flatten(1, 2)  # [C, G * T * B, N]
        cross = by_segment.gather(2, self.segments[:, None].expand(-1, by_segment.shape[1], -1))
        own = None if biases.own is None else biases.own[:, None, queries[:, None], keys][self.settings]
        return cross[:, None], own

    def _arrange(self, contexts: Tensor, settings: Tensor) -> None:
        """Gives each row a slot in a grid with a line for each context."""
        self.contexts, self.settings = contexts, settings
        counts = contexts.bincount(minlength=len(self.segments))
        width, order = int(counts.max()), contexts.argsort(stable=True)
        columns = order.argsort() - (counts.cumsum(0) - counts)[contexts]
        slots, every = contexts * width + columns, torch.arange(len(counts) * width, device=contexts.device)
        self.slots = None if slots.equal(every) else slots
        self.grid = torch.zeros_like(every).index_copy_(0, slots, settings).view(-1, width)

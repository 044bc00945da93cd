"""Turns several settings of the knobs into tensors, so that one batch can hold rows with different settings.

K counts the settings, P the decoder's positions, L its layers and N the segments.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqknobs.errors import InputError
from seqknobs.model.state import State
from seqknobs.model.transformer import Stack
from seqknobs.model.variant import choose_layers
from seqknobs.steering.borrowed import BorrowedModels
from seqknobs.steering.knobs import Knobs, values_at
from seqknobs.text.batch import FIRST_NAMED, HIDDEN

# Tables have room for a multiple of this many segments, so that settings with and without codes share a CUDA graph.
_SEGMENT_GROUP = 32


@dataclass
class MixedDecoder(State):
    """A decoder that is mixed in."""

    decoder: Stack
    part: str
    weights: Tensor  # [K, L]
    layers: tuple[int, ...]


@dataclass
class Biases(State):
    """Logarithms of the multipliers: adding them to the scores is Hazarika et al.'s equation 1.

    Each row has its own setting and each input token its own segment, so a bias can differ by example, token and head.
    """

    cross: Tensor  # [K, P, H or 1, N]
    own: Tensor | None  # [K, P, P], for self-attention


@dataclass
class StepTables(State):
    """The tables that a decoding step reads."""

    positions: int
    biases: list[Biases]
    biases_of_layers: tuple[int, ...]
    """For each layer, a place in `biases`."""
    mixed: list[MixedDecoder]
    guidance: Tensor  # [K, P]
    guided_until: Tensor  # [K]


class KnobTables:
    """Builds the tables. Each code becomes a segment, which is masked for the settings that don't use it."""

    def __init__(
        self, settings: Sequence[Knobs], segments: Sequence[str], steps: np.ndarray, borrowed: BorrowedModels
    ) -> None:
        """`steps` holds the step of each decoder position."""
        guidance = np.stack([values_at(knobs.guidance, steps) for knobs in settings])
        if guidance.any():
            settings = [*settings, Knobs()]
        self.unsteered = len(settings) - 1
        self.borrowed, self.steps, self.segments = borrowed, steps, segments
        self.positions = len(steps)
        ends = ((guidance > 0) * np.arange(1, len(steps) + 1)).max(1)
        self.guidance_ends = set(ends.tolist())

        codes = [borrowed.code(knobs.code) if knobs.code else None for knobs in settings]
        distinct = {id(code): code for code in codes if code is not None}
        numbers = {key: FIRST_NAMED + len(segments) + n for n, key in enumerate(distinct)}
        self.segment_count = FIRST_NAMED + len(segments) + len(distinct)
        self.codes = torch.cat(list(distinct.values()))[None] if distinct else None  # [1, code positions, D]
        owners = [numbers[key] for key, code in distinct.items() for _ in range(len(code))]
        self.code_segments = torch.tensor(owners, dtype=torch.int64, device=borrowed.device)

        depth = len(borrowed.model.decoder.layers)
        chosen = [choose_layers(knobs.layers, depth) for knobs in settings]
        patterns = [tuple(layer in layers for layers in chosen) for layer in range(depth)]
        code_numbers = [numbers.get(id(code)) for code in codes]
        distinct_patterns = list(dict.fromkeys(patterns))
        self.for_step = StepTables(
            self.positions,
            [self._biases(settings, code_numbers, pattern) for pattern in distinct_patterns],
            tuple(map(distinct_patterns.index, patterns)),
            self._mixed_decoders(settings, depth),
            self._tensor(guidance, torch.float32),
            self._tensor(ends, torch.int64),
        )

    def _biases(self, settings: Sequence[Knobs], codes: Sequence[int | None], applied: Sequence[bool]) -> Biases:
        cross = np.ones((len(settings), self.positions, self.segment_count + -self.segment_count % _SEGMENT_GROUP))
        cross[..., HIDDEN] = cross[..., FIRST_NAMED + len(self.segments) :] = 0
        for table, knobs, code, on in zip(cross, settings, codes, applied, strict=True):
            for name, schedule in knobs.bias.items():
                if name not in self.segments:
                    raise InputError(f"Unknown segment {name!r}. The input has: {', '.join(self.segments)}.")
                table[:, FIRST_NAMED + self.segments.index(name)] = values_at(schedule, self.steps) if on else 1
            if knobs.code:
                biased = on & (self.steps < (knobs.code.steps or self.positions))
                table[:, code] = np.where(biased, values_at(knobs.code.bias, self.steps), 1)
        windows = [on and knobs.self_bias for knobs, on in zip(settings, applied, strict=True)]
        own = self._logarithm(np.stack([self._decay(window) for window in windows])) if any(windows) else None
        return Biases(self._logarithm(cross[:, :, None]), own)

    def _decay(self, window: bool | int) -> np.ndarray:
        """§7.1.1: 1 on the newest token, and 0 from `window` tokens back."""
        position = np.arange(self.positions)[:, None]
        span = position + 1 if window is True else window or np.inf
        return (1 - (position - position.T) / span).clip(0, 1)

    def _mixed_decoders(self, settings: Sequence[Knobs], depth: int) -> list[MixedDecoder]:
        weights: dict[tuple[str, str], np.ndarray] = {}
        for n, knobs in enumerate(settings):
            for mix in knobs.mixes:
                table = weights.setdefault((str(mix.model), mix.part), np.zeros((len(settings), depth)))
                table[n, choose_layers(mix.layers, depth)] += mix.weight
        for part in {part for _, part in weights}:
            if (total := np.sum([table for key, table in weights.items() if key[1] == part], 0).max()) > 1 + 1e-6:
                raise InputError(f"The weights of the mixed decoders add up to {total:g}, but may not pass 1.")
        return [
            MixedDecoder(
                self.borrowed.decoder(name),
                part,
                self._tensor(table, self.borrowed.dtype),
                tuple(np.flatnonzero(table.sum(0)).tolist()),
            )
            for (name, part), table in weights.items()
        ]

    def _tensor(self, table: np.ndarray, dtype: torch.dtype) -> Tensor:
        return torch.tensor(table, dtype=dtype, device=self.borrowed.device)

    def _logarithm(self, table: np.ndarray) -> Tensor:
        return torch.from_numpy(table).log().to(self.borrowed.device, self.borrowed.dtype)

"""Generating and scoring with the knobs on. Every command and callback goes through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from seqknobs.checkpoints import storage
from seqknobs.checkpoints.checkpoint import Checkpoint, Examples
from seqknobs.checkpoints.decoding import Decoding, DecodingChanges
from seqknobs.devices import choose_device, choose_dtype, float_dtype, unpadded_parts
from seqknobs.errors import InputError, check_at_least
from seqknobs.files.limits import RESPONSE_TOKENS
from seqknobs.generation import batch_sizes, graphs
from seqknobs.generation.decoding_loop import FEWEST_POSITIONS, DecodingLoop
from seqknobs.generation.graph_cache import GraphCache, padded_size
from seqknobs.generation.search import Search
from seqknobs.logs import log
from seqknobs.model.attention import length_groups
from seqknobs.model.families import FAMILIES
from seqknobs.model.inference import for_inference
from seqknobs.steering.borrowed import BorrowedModels
from seqknobs.steering.guidance import GuidedDecoder
from seqknobs.steering.knobs import Knobs
from seqknobs.steering.tables import KnobTables
from seqknobs.text.batch import HIDDEN, IGNORED, Batch
from seqknobs.text.layout import LayoutChanges

Trial = tuple[Knobs, int]
"""A setting and a seed."""

# Every row of a pass attends over all of the pass's codes, if only to hide them, so passes stay short.
_TRIALS_IN_A_PASS = 16


@dataclass
class Outcome:
    """What one trial gave for each example."""

    ids: list[list[int]]
    log_probs: list[Tensor]


class _Pass(NamedTuple):
    """Settings that go through the decoder together, to generate or else to score."""

    knob_tables: KnobTables
    groups: list[list[int]]
    """For each setting, the numbers of the trials that equal it."""
    seeds: list[int]
    decoding: Decoding | None


class Steerer:
    """Generates and scores with a frozen model, steered by knobs."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device | str | None = None,
        dtype: torch.dtype | str | None = None,
        in_place: bool = False,
    ) -> None:
        """`in_place` converts the checkpoint's model itself, which saves a copy of its weights."""
        checkpoint.spec.layout.check(checkpoint.spec.vocabulary)
        self.spec, self.vocabulary = checkpoint.spec, checkpoint.spec.text_vocabulary
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype, self.device)
        if self.dtype == torch.float16 and FAMILIES[kind := self.spec.config["model_type"]].overflows_float16:
            raise InputError(
                f"A {kind} model overflows in float16. Use bfloat16 (in a trainer, bf16-mixed) or float32."
            )
        self.model = for_inference(checkpoint.model, self.device, self.dtype, in_place)
        self.borrowed = BorrowedModels(self.spec, self.model, self.dtype)
        self._graphs = GraphCache[Search](self.device) if graphs.can_record(self.device) else None
        self._memory = batch_sizes.usable_memory(self.device)

    @classmethod
    def load(
        cls,
        model: str | Path,
        layout: LayoutChanges | str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | str | None = None,
    ) -> "Steerer":
        """From a hub name, a Hugging Face folder or a `.ckpt`. By default: its own layout, float32, and any GPU."""
        dtype = choose_dtype(dtype, device := choose_device(device))
        return cls(storage.load(model, device, float_dtype(dtype)).with_layout(layout), device, dtype, in_place=True)

    @property
    def decoding(self) -> Decoding:
        """The decoding that is used when none is given."""
        return self.spec.decoding

    def generate(
        self,
        examples: Examples | Batch,
        knobs: Knobs | None = None,
        decoding: DecodingChanges | None = None,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> list[str]:
        """A response for each example. It depends on the seed and the example's id, and on no other example."""
        (outcome,) = self.run(examples, [(knobs or Knobs(), seed)], decoding or self.decoding, batch_size=batch_size)
        return self.vocabulary.decode(outcome.ids)

    def score(
        self, examples: Examples | Batch, knobs: Knobs | None = None, seed: int = 0, batch_size: int | None = None
    ) -> list[Tensor]:
        """For each example, the log-probability of each label token. The seed matters only to `Code(sample=)`."""
        (outcome,) = self.run(examples, [(knobs or Knobs(), seed)], score=True, batch_size=batch_size)
        for n, log_probs in enumerate(outcome.log_probs):
            if not len(log_probs):
                raise InputError(f"Example {n} has no `target` to score.")
        return outcome.log_probs

    @torch.no_grad()
    def run(
        self,
        examples: Examples | Batch,
        trials: Sequence[Trial],
        decoding: DecodingChanges | None = None,
        score: bool = False,
        batch_size: int | None = None,
        progress: bool = True,
        check: bool = True,
    ) -> list[Outcome]:
        """Generates if given `decoding`, and scores if asked, for many trials that share each context's encoding.

        `check` refuses a knob that acts on no example, and logs the examples that one misses and the responses that
        reach the length limit. A caller that hands over its data in parts does that for the whole.
        """
        check_at_least(1, "batch_size", batch_size)
        data = examples if isinstance(examples, Batch) else self.spec.encode(examples)
        outcomes = [Outcome([[]] * len(data), [torch.empty(0)] * len(data)) for _ in trials]
        if not len(data):
            return outcomes
        if check:
            for knob, count in {k: n for knobs, _ in trials for k, n in knobs.examples_missed(data).items()}.items():
                log.warning("The %s misses %s of %s examples.", knob, f"{count:,}", f"{len(data):,}")
        trials = [(knobs.drawn(seed), seed) for knobs, seed in trials]
        limited = self._limited(decoding) if decoding else None
        passes = self._passes(trials, data, limited) if limited else []
        passes += self._passes(trials, data, None) if score else []
        with tqdm(total=len(data), desc="Steering", unit="context", delay=2, leave=False, disable=not progress) as bar:
            for places, results in self._in_batches(data, passes, batch_size):
                for one, rows in zip(passes, results, strict=True):
                    for place, trial, row in _spread(places, one.groups, rows):
                        (outcomes[trial].ids if one.decoding else outcomes[trial].log_probs)[place] = row
                bar.update(len(places))
        if check and limited:
            lengths, limit = [len(ids) for outcome in outcomes for ids in outcome.ids], limited.max_new_tokens
            if cut := lengths.count(limit or 0):
                log.warning(
                    "%s of %s responses reached the limit of %s tokens.", f"{cut:,}", f"{len(lengths):,}", limit
                )
        return outcomes

    def batch_size(self, data: Batch, trials: int, decoding: DecodingChanges | None) -> int:
        """How many contexts keep the device busy. It is the same in every process, and `run` divides it if it must."""
        rows = min(trials, _TRIALS_IN_A_PASS) * (self._limited(decoding).num_beams if decoding else 1)
        return batch_sizes.busy_batch(self.model.architecture, self.device, data.input_ids.shape[1], rows)

    def length_limit(self, decoding: DecodingChanges) -> int:
        """The most ids in a response."""
        return self._limited(decoding).max_new_tokens or 0

    def encode(self, batch: Batch) -> Tensor:
        """[B, S, D]. A CPU takes the batch in parts, each without the padding that all of its rows end with."""
        if not batch.input_ids.is_cpu:
            return self.model.encode(batch.input_ids, batch.padding_mask)
        architecture, padding_mask = self.model.architecture, batch.segments == HIDDEN
        encoded = self.model.embedding.weight.new_zeros(*padding_mask.shape, architecture.width)
        token_bytes = architecture.encoder.feed_forward * encoded.itemsize
        for rows, width in unpadded_parts(length_groups(padding_mask), token_bytes):
            padding = padding_mask[rows, :width]
            encoded[rows, :width] = self.model.encode(batch.input_ids[rows, :width], padding if padding.any() else None)
        return encoded

    def knob_tables(
        self, settings: Sequence[Knobs], segments: Sequence[str], positions: int, scoring: bool = False
    ) -> KnobTables:
        # A forced first token, or the BOS that labels begin with, shares step 0 with the first token of the response.
        skipped = len(self.vocabulary.prefix) if scoring else len(self.spec.prompt) - 1
        return KnobTables(settings, segments, (np.arange(positions) - skipped).clip(min=0), self.borrowed)

    def _limited(self, changes: DecodingChanges) -> Decoding:
        """The complete decoding, with a length limit."""
        decoding, positions = self.spec.with_decoding(changes).decoding, self.spec.positions
        limit = decoding.max_new_tokens or positions or max(RESPONSE_TOKENS, decoding.min_new_tokens)
        if positions and limit > positions:
            raise InputError(f"`max_new_tokens` is {limit:,}, but the model has {positions:,} positions.")
        for token in [*decoding.begin_suppress_tokens, *(n for ids in decoding.bad_words_ids for n in ids)]:
            if token >= (size := self.model.architecture.vocabulary_size):
                raise InputError(f"The decoding bans the token id {token}, but the model's ids end at {size - 1}.")
        return replace(decoding, max_new_tokens=limit)

    def _passes(self, trials: Sequence[Trial], data: Batch, decoding: Decoding | None) -> list[_Pass]:
        """Trials that mix the same decoders go together."""
        positions = decoding.max_new_tokens or 0 if decoding else data.labels.shape[1]
        if decoding and self._graphs:
            positions = padded_size(positions, FEWEST_POSITIONS)
        # Scores, and responses at temperature 0, do not depend on the seed.
        by_seed = decoding is not None and decoding.temperature > 0
        kinds: dict[frozenset[tuple[str, str]], dict[tuple[str, int], list[int]]] = {}
        for n, (knobs, seed) in enumerate(trials):
            kind = kinds.setdefault(frozenset((str(mix.model), mix.part) for mix in knobs.mixes), {})
            kind.setdefault((repr(knobs), seed * by_seed), []).append(n)
        passes = []
        for kind in kinds.values():
            for start in range(0, len(kind), _TRIALS_IN_A_PASS):
                groups = list(kind.values())[start : start + _TRIALS_IN_A_PASS]
                settings, seeds = zip(*(trials[group[0]] for group in groups), strict=True)
                knob_tables = self.knob_tables(settings, data.segment_names, positions, scoring=not decoding)
                passes.append(_Pass(knob_tables, groups, list(seeds), decoding))
        return passes

    def _in_batches(self, data: Batch, passes: list[_Pass], size: int | None) -> Iterator[tuple[Tensor, list[Any]]]:
        """Each batch's places in the data, and the rows of each pass. The longest contexts come first."""
        lengths, waiting = (data.segments != HIDDEN).sum(1).sort(descending=True, stable=True)
        while len(waiting) and passes:
            places = waiting[: size or min(self._fitting(one, int(lengths[-len(waiting)])) for one in passes)]
            try:
                results = self._run_batch(data[places].to(self.device), passes)
            except torch.OutOfMemoryError:
                if len(places) == 1:
                    raise
                size = len(places) // 2
                log.warning("The GPU ran out of memory, so a batch now has %s contexts.", f"{size:,}")
                if self._graphs:
                    self._graphs.clear()
                if self._memory:
                    self._memory //= 2
                continue
            yield places, results
            waiting = waiting[len(places) :]

    def _fitting(self, one: _Pass, source_tokens: int) -> int:
        """How many contexts keep the device busy and fit its memory."""
        architecture, tables = self.model.architecture, one.knob_tables.for_step
        rows = len(one.groups) * (one.decoding.num_beams if one.decoding else 1)
        busy = batch_sizes.busy_batch(architecture, self.device, source_tokens, rows)
        if self._memory is None:
            return busy
        source_tokens += len(one.knob_tables.code_segments)
        rows *= 2 if any(one.knob_tables.guidance_ends) else 1
        each = batch_sizes.context_bytes(
            architecture, self.borrowed.dtype, source_tokens, rows, tables.positions, 1 + len(tables.mixed)
        )
        return min(busy, batch_sizes.power_of_two(self._memory // each))

    def _run_batch(self, batch: Batch, passes: list[_Pass]) -> list[Any]:
        encoded = self.encode(batch)
        return [
            DecodingLoop(self.model, self.spec, knob_tables, seeds, decoding, batch, encoded).run(self._graphs)
            if decoding
            else self._score(batch, encoded, knob_tables, len(seeds))
            for knob_tables, _, seeds, decoding in passes
        ]

    def _score(self, batch: Batch, encoded: Tensor, knob_tables: KnobTables, settings: int) -> list[Tensor]:
        ids, labels = (tensor.repeat_interleave(settings, 0) for tensor in (batch.decoder_input_ids, batch.labels))
        scores = GuidedDecoder(self.model, knob_tables, encoded, batch.segments, settings).score(ids, labels)
        counted = labels != IGNORED
        return list(scores[counted].cpu().split(counted.sum(1).tolist()))


def _spread(places: Tensor, groups: list[list[int]], rows: list[Any]) -> Iterator[tuple[int, int, Any]]:
    pairs = ((place, group) for place in places.tolist() for group in groups)
    for (place, group), row in zip(pairs, rows, strict=True):
        for trial in group:
            yield place, trial, row

"""Generating and scoring with the knobs on. Every command and callback goes through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from seqknobs import storage
from seqknobs.batch import HIDDEN, Batch
from seqknobs.checkpoint import Checkpoint, Examples
from seqknobs.decoding import Decoding
from seqknobs.devices import choose_device, choose_dtype, cpu_parts
from seqknobs.errors import InputError
from seqknobs.guidance import GuidedDecoder
from seqknobs.knobs import Knobs
from seqknobs.layout import Layout
from seqknobs.lenders import Lenders
from seqknobs.model.families import FAMILIES
from seqknobs.model.inference import for_inference
from seqknobs.model.transformer import IGNORED
from seqknobs.randomness import fold, key_of
from seqknobs.search import BeamSearch, Search
from seqknobs.steering import Steering

Trial = tuple[Knobs, int]
"""A setting and a seed."""

# Every row of a pass attends over all of the pass's codes, if only to hide them, so passes stay short.
_TRIALS_IN_A_PASS = 16


@dataclass
class Outcome:
    """What one trial gave for each example."""

    ids: list[list[int]]
    log_probs: list[Tensor]


class Steerer:
    """A frozen model that the knobs act on."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device | str | None = None,
        dtype: torch.dtype | str | None = None,
        in_place: bool = False,
    ) -> None:
        """`in_place` uses the checkpoint's model up, which saves a copy of its weights."""
        checkpoint.blueprint.layout.check(checkpoint.blueprint.vocabulary)
        self.blueprint, self.vocabulary = checkpoint.blueprint, checkpoint.blueprint.vocabulary
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype)
        if self.dtype == torch.float16 and FAMILIES[kind := self.blueprint.config["model_type"]].overflows_float16:
            raise InputError(
                f"A {kind} model overflows in float16. Use bfloat16 (in a trainer, bf16-mixed) or float32."
            )
        self.model = for_inference(checkpoint.model, self.device, self.dtype, in_place)
        self.lenders = Lenders(self.blueprint, self.model)

    @classmethod
    def load(
        cls,
        model: str | Path,
        layout: Layout | str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | str | None = None,
    ) -> "Steerer":
        """From a hub name, a Hugging Face folder or a `.ckpt`. By default: its own layout, float32, and any GPU."""
        chosen = Layout.of(layout) if layout else None
        device, dtype = choose_device(device), choose_dtype(dtype)
        return cls(storage.load(model, device, dtype).with_layout(chosen), device, dtype, in_place=True)

    def generate(
        self,
        examples: Examples | Batch,
        knobs: Knobs | None = None,
        decoding: Decoding | None = None,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> list[str]:
        """A response for each example. It depends on the seed and the example's id, and on no other example."""
        (outcome,) = self.run(examples, [(knobs or Knobs(), seed)], decoding or Decoding(), batch_size=batch_size)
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
        decoding: Decoding | None = None,
        score: bool = False,
        batch_size: int | None = None,
        progress: bool = True,
        check: bool = True,
    ) -> list[Outcome]:
        """Generates if given `decoding`, and scores if asked, for many trials that share each context's encoding."""
        if batch_size is not None and batch_size < 1:
            raise InputError(f"`batch_size` is {batch_size}, but must be at least 1.")
        data = examples if isinstance(examples, Batch) else self.blueprint.encode(examples)
        outcomes = [Outcome([[]] * len(data), [torch.empty(0)] * len(data)) for _ in trials]
        if not len(data):
            return outcomes
        trials = [(knobs.drawn(seed), seed) for knobs, seed in trials]
        positions = max(self._checked_length(decoding), data.labels.shape[1] if score else 0)
        batch_size = batch_size or full_batch(data, len(trials), decoding, self.device)
        # Scores, and responses at temperature 0, do not depend on the seed.
        sampled = decoding is not None and decoding.temperature > 0
        generating = self._passes(trials, data, positions, by_seed=sampled) if decoding else []
        scoring = self._passes(trials, data, positions, by_seed=False) if score else []

        order = (data.segments != HIDDEN).sum(1).argsort(descending=True, stable=True)
        with tqdm(total=len(data), desc="Steering", unit="context", delay=2, leave=False, disable=not progress) as bar:
            for places in order.split(batch_size):
                batch = data[places].to(self.device)
                encoded = self.encode(batch)
                for steering, groups in generating:
                    seeds = [trials[group[0]][1] for group in groups]
                    responses = self._generate(batch, encoded, steering, seeds, decoding or Decoding())
                    for place, trial, ids in _spread(places, groups, responses):
                        outcomes[trial].ids[place] = ids
                for steering, groups in scoring:
                    for place, trial, log_probs in _spread(
                        places, groups, self._score(batch, encoded, steering, len(groups))
                    ):
                        outcomes[trial].log_probs[place] = log_probs
                bar.update(len(places))
        return outcomes

    def batch_size(self, data: Batch, trials: int, decoding: Decoding | None) -> int:
        """How many contexts keep the device busy. It is the same in every process."""
        return full_batch(data, trials, decoding, self.device)

    def length_limit(self, decoding: Decoding) -> int:
        """The most ids in a response."""
        return decoding.max_new_tokens or self.model.architecture.max_positions or 1024

    def encode(self, batch: Batch) -> Tensor:
        widest = batch.input_ids.shape[1] * self.model.architecture.encoder.feed_forward * self.dtype.itemsize
        parts, hidden = cpu_parts(batch.input_ids, widest), batch.hidden
        return torch.cat([self.model.encode(batch.input_ids[p], None if hidden is None else hidden[p]) for p in parts])

    def steering(self, settings: Sequence[Knobs], segments: Sequence[str], positions: int) -> Steering:
        # A forced BOS shares step 0 with the first token of the response.
        steps = (np.arange(positions) - len(self.vocabulary.prefix)).clip(min=0)
        return Steering(settings, segments, steps, self.lenders)

    def _passes(
        self, trials: Sequence[Trial], data: Batch, positions: int, by_seed: bool
    ) -> list[tuple[Steering, list[list[int]]]]:
        """Trials that mix the same decoders go together. Each pass has, for each setting, the trials that equal it."""
        kinds: dict[frozenset[tuple[str, str]], dict[tuple[str, int], list[int]]] = {}
        for n, (knobs, seed) in enumerate(trials):
            kind = kinds.setdefault(frozenset((str(mix.model), mix.part) for mix in knobs.mixes), {})
            kind.setdefault((repr(knobs), seed * by_seed), []).append(n)
        passes = []
        for kind in kinds.values():
            for start in range(0, len(kind), _TRIALS_IN_A_PASS):
                groups = list(kind.values())[start : start + _TRIALS_IN_A_PASS]
                settings = [trials[group[0]][0] for group in groups]
                passes.append((self.steering(settings, data.segment_names, positions), groups))
        return passes

    def _decoder(self, batch: Batch, encoded: Tensor, steering: Steering, settings: int, beams: int) -> GuidedDecoder:
        rows = torch.arange(len(batch) * settings, device=self.device)
        return GuidedDecoder(self.model, steering, encoded, batch.segments, rows // settings, rows % settings, beams)

    def _generate(
        self, batch: Batch, encoded: Tensor, steering: Steering, seeds: list[int], decoding: Decoding
    ) -> list[list[int]]:
        decoder = self._decoder(batch, encoded, steering, len(seeds), decoding.num_beams)
        keys = fold(batch.keys[:, None], batch.keys.new_tensor([key_of(int(seed)) >> 1 for seed in seeds])).flatten()
        search = BeamSearch if decoding.num_beams > 1 else Search
        return search(decoder, decoding, self.blueprint, keys).run()

    def _score(self, batch: Batch, encoded: Tensor, steering: Steering, settings: int) -> list[Tensor]:
        ids, labels = (tensor.repeat_interleave(settings, 0) for tensor in (batch.decoder_input_ids, batch.labels))
        scores = self._decoder(batch, encoded, steering, settings, beams=1).score(ids, labels)
        counted = labels != IGNORED
        return list(scores[counted].cpu().split(counted.sum(1).tolist()))

    def _checked_length(self, decoding: Decoding | None) -> int:
        wanted, limit = decoding.max_new_tokens if decoding else 0, self.model.architecture.max_positions
        if limit and wanted > limit:
            raise InputError(f"`max_new_tokens` is {wanted:,}, but the model has {limit:,} positions.")
        return wanted


def full_batch(data: Batch, trials: int, decoding: Decoding | None, device: torch.device) -> int:
    """How many contexts keep a device busy."""
    rows, tokens = (256, 2**14) if device.type == "cpu" else (2048, 2**17)
    rows_of_a_context = min(trials, _TRIALS_IN_A_PASS) * (decoding.num_beams if decoding else 1)
    return max(1, min(rows // rows_of_a_context, tokens // data.input_ids.shape[1]))


def _spread(places: Tensor, groups: list[list[int]], rows: list[Any]) -> Iterator[tuple[int, int, Any]]:
    pairs = ((place, group) for place in places.tolist() for group in groups)
    for (place, group), row in zip(pairs, rows, strict=True):
        for trial in group:
            yield place, trial, row

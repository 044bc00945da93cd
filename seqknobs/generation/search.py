"""One step of decoding, for one response a row or for several beams.

A step keeps its shapes, changes tensors only in place and reads none on the host, so that it can be a CUDA graph.
"""

from typing import Any

import torch
from torch import Tensor

from seqknobs.checkpoints.checkpoint import ModelSpec
from seqknobs.checkpoints.decoding import Decoding
from seqknobs.generation.constraints import Constraints
from seqknobs.generation.sampling import Draws, Sampler
from seqknobs.model.state import State
from seqknobs.randomness import fold
from seqknobs.steering.guidance import GuidedDecoder

# Where a temperature that compounds leaves the range of float64.
_LOWEST_SCORE = -1e250


class Search(State):
    """N searches of B beams each. They begin with the decoder's start token and any forced first token."""

    def __init__(
        self,
        decoding: Decoding,
        decoder: GuidedDecoder,
        sampler: Sampler,
        constraints: Constraints,
        spec: ModelSpec,
        keys: Tensor,
    ) -> None:
        self.decoder, self.sampler, self.constraints = decoder, sampler, constraints
        self.eos, self.forces_eos = spec.vocabulary.eos, decoding.force_eos
        prompt, beams, width = spec.prompt, decoding.num_beams, decoder.tables.positions + 1
        self.live = torch.ones_like(keys, dtype=torch.bool)
        self.keys = fold(keys[:, None], torch.arange(beams, device=keys.device))  # [N, B]
        self.tokens = keys.new_tensor((prompt + [self.eos] * width)[:width]).repeat(len(keys), beams, 1)
        self.length = keys.new_full((1,), len(prompt))  # of the tokens so far
        self.limit = keys.new_full((1,), decoding.max_new_tokens or 0)  # the length at the last step
        self.overflowed = self.live.new_zeros(())
        self.span, self.unread = 0, 0

    @property
    def best(self) -> Tensor:
        """[N, positions + 1]: each search's response so far, after the start token."""
        return self.tokens[:, 0]

    def prepare(self, span: int, unread: int) -> None:
        """The next steps decode the last `unread` tokens, and attend over the first `span` positions."""
        self.span, self.unread = span, unread
        self.decoder.reserve(span)

    def step(self) -> None:
        positions = self.length + torch.arange(-self.unread, 0, device=self.length.device)
        logits = self.decoder.logits(self.tokens.index_select(2, positions).mT.flatten(1), positions, self.span)
        # Guidance comes after the constraints, and cannot undo them.
        self.constraints.apply(logits[: len(self.tokens)], self.tokens[..., : self.span], self.length)
        scores = self.decoder.guide(logits, positions[-1:]).flatten(0, 1)
        live = self.live[:, None].expand_as(self.keys).flatten()
        draws = self.sampler(scores, fold(self.keys.flatten(), self.length), live)
        # NaN counts as the largest value, so one anywhere in a row is drawn first.
        self.overflowed.logical_or_((live & ~(draws.scores[:, 0] < torch.inf)).any())
        self.commit(self._ended_at_the_limit(draws) if self.forces_eos else draws)
        self.length.add_(1)

    def commit(self, draws: Draws) -> None:
        self.tokens.index_copy_(2, self.length, draws.tokens[..., None])
        self.live.logical_and_(draws.tokens[:, 0] != self.eos)

    def keep(self, rows: Tensor, position: int) -> None:
        """Goes on with these searches in this order."""
        self.live, self.keys, self.tokens = self.live[rows], self.keys[rows], self.tokens[rows]
        self.constraints.keep(rows)
        self.decoder.keep(rows, position)

    def _ended_at_the_limit(self, draws: Draws) -> Draws:
        last, certain = self.length == self.limit, torch.full_like(draws.scores[0], -torch.inf)
        certain[:1].zero_()
        scores, ranks = torch.where(last, certain, draws.scores), torch.where(last, certain, draws.ranks)
        return Draws(draws.tokens.masked_fill(last, self.eos), scores, ranks)


class BeamSearch(Search):
    """Beam search and beam sampling, with transformers' rules for what finishes and when a search ends."""

    def __init__(self, decoding: Decoding, *parts: Any) -> None:
        super().__init__(decoding, *parts)
        self.compounds = decoding.compound_temperature and decoding.temperature > 0
        self.stops_early = decoding.early_stopping is True
        self.may_gain_by_length = decoding.early_stopping == "never" and decoding.length_penalty > 0
        self.finished = torch.full(self.keys.shape, -torch.inf, dtype=torch.float64, device=self.keys.device)
        self.length_penalty = self.finished.new_full((), decoding.length_penalty)
        self.scores, self.best_finished = self.finished.clone(), self.tokens[:, 0].clone()
        self.scores[:, : decoding.num_beams if self.compounds else 1].zero_()

    @property
    def best(self) -> Tensor:
        return self.best_finished

    def commit(self, draws: Draws) -> None:
        _, beams, width = self.tokens.shape
        parents, scores, tokens = self._candidates(draws)
        sequences = self.tokens.gather(1, parents[..., None].expand(-1, -1, width))
        sequences.index_copy_(2, self.length, tokens[..., None])
        ending = (tokens == self.eos) | (self.length == self.limit)
        penalty = self.length.double() ** self.length_penalty
        self._finish(sequences, torch.where(ending & self.live[:, None], scores / penalty, -torch.inf)[:, :beams])

        scores, order = scores.masked_fill(ending, -torch.inf).sort(descending=True, stable=True)
        order, worst = order[:, :beams], self.finished[:, -1]
        best_penalty = self.limit.double() ** self.length_penalty if self.may_gain_by_length else penalty
        going = scores[:, 0] / best_penalty > worst
        self.live.logical_and_(going & worst.isinf() if self.stops_early else going)
        self.scores.copy_(scores[:, :beams])
        self.tokens.copy_(sequences.gather(1, order[..., None].expand_as(self.tokens)))
        self.decoder.follow(parents.gather(1, order), self.length)

    def keep(self, rows: Tensor, position: int) -> None:
        super().keep(rows, position)
        self.scores, self.finished, self.best_finished = self.scores[rows], self.finished[rows], self.best[rows]

    def _candidates(self, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """The beams, total scores and tokens of twice as many continuations as beams, best first."""
        before, searches, count = self.scores.view(-1, 1), len(self.scores), draws.tokens.shape[1]
        if self.compounds:
            before = torch.where(before.isinf(), before, (before / self.sampler.temperature).clamp(min=_LOWEST_SCORE))
        chosen = (before + draws.ranks).view(searches, -1).argsort(dim=-1, descending=True, stable=True)[:, :count]
        totals = (before + draws.scores).view(searches, -1).gather(1, chosen)
        scores, order = totals.sort(descending=True, stable=True)
        chosen = chosen.gather(1, order)
        return chosen // count, scores, draws.tokens.view(searches, -1).gather(1, chosen)

    def _finish(self, sequences: Tensor, scores: Tensor) -> None:
        best, place = scores.max(1, keepdim=True)
        response = sequences.gather(1, place[..., None].expand(-1, -1, sequences.shape[2]))[:, 0]
        self.best_finished.copy_(torch.where(best > self.finished[:, :1], response, self.best_finished))
        self.finished.copy_(torch.cat([self.finished, scores], 1).topk(scores.shape[1]).values)

"""The decoding loops: one response a row, or several beams.

A step is two halves, `propose` and `commit`, that keep their shapes and change tensors only in place. On a GPU each is
replayed as a CUDA graph. All that depends on values happens between them, in `run`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from seqknobs import graphs
from seqknobs.checkpoint import Blueprint
from seqknobs.decoding import Decoding
from seqknobs.errors import InputError
from seqknobs.guidance import GuidedDecoder
from seqknobs.randomness import fold
from seqknobs.sampling import Draws
from seqknobs.steered import GROWTH

# Where a temperature that compounds leaves the range of float64.
_LOWEST_SCORE = -1e250
# Recording anew costs about as much as a few steps, which only the loss of many rows wins back.
_ROWS_WORTH_RECORDING_ANEW = 256


class _Form(NamedTuple):
    """The Python values that a step depends on. Its graphs hold for as long as these do."""

    span: int = 0
    """The positions that self-attention reads."""
    unread: int = 0
    forces_eos: bool = False
    drops: int = 0
    """How often rows were dropped, which replaces the tensors."""


class Search:
    """N searches of B beams each. They begin with the decoder's start token and any forced BOS."""

    def __init__(self, decoder: GuidedDecoder, decoding: Decoding, blueprint: Blueprint, keys: Tensor) -> None:
        prompt, eos = [blueprint.start, *blueprint.vocabulary.prefix], blueprint.vocabulary.eos
        self.decoder, self.decoding, self.eos, self.prompt_length = decoder, decoding, eos, len(prompt)
        self.device, self.limit = keys.device, decoding.max_new_tokens + 1
        self.records = graphs.can_record(self.device)
        self.searches = torch.arange(len(keys), device=self.device)
        self.live = torch.ones_like(keys, dtype=torch.bool)
        self.keys = fold(keys[:, None], torch.arange(decoding.num_beams, device=self.device))  # [N, B]
        self.results = keys.new_tensor((prompt + [eos] * self.limit)[: self.limit]).repeat(len(keys), 1)
        self.tokens = self.results[:, None].repeat(1, decoding.num_beams, 1)  # [N, B, limit]
        self.length = keys.new_tensor([len(prompt)])  # of the tokens so far
        self.form, self.drops = _Form(), 0
        self.banned, self.overflowed = blueprint.banned, self.live.new_zeros(())

    def run(self) -> list[list[int]]:
        """The new tokens of each search, up to and including EOS."""
        with graphs.side_stream(self.device):
            repeats = 0
            for length in range(self.prompt_length, self.limit):
                self.form, earlier = self._form(length), self.form
                repeats = repeats + 1 if self.form == earlier else 0
                if repeats == 0:
                    halves: list[graphs.Step] = [self.propose, self.commit]
                elif repeats == 1 and self.records:
                    halves = [graphs.record(half) for half in halves]
                propose, commit = halves
                propose()
                self.draws.settle()
                commit()
                if not (live := int(self.live.sum())) or length + 1 == self.limit:
                    break
                if self._worth_dropping(live) or length in self.decoder.steering.guidance_ends:
                    self.keep(_filling_holes(self.live), length)
            rows = self.results[:, 1:].tolist()
            if self.overflowed:
                raise InputError("The model's logits are not finite. In float16, use bfloat16; else check its weights.")
        return [row[: row.index(self.eos) + 1] if self.eos in row else row for row in rows]

    def propose(self) -> None:
        """Decodes the unread tokens, and draws what may follow each beam."""
        vars(self).pop("draws", None)  # They hold the last step's logits.
        positions = self.length + torch.arange(-self.form.unread, 0, device=self.device)
        ids = self.tokens.index_select(2, positions).mT.flatten(1)
        scores = self.decoder.step(ids, positions, self.form.span, self._forbid).flatten(0, 1)
        if self.decoding.temperature:
            scores.div_(self.decoding.temperature)
        beams, keys = self.decoding.num_beams, fold(self.keys.flatten(), self.length)
        # Looking further is done outside of a graph, so with one it should be rare.
        self.draws = Draws(scores, keys, 1 if beams == 1 else 2 * beams, self.decoding, 256 if self.records else 32)

    def commit(self) -> None:
        self.tokens.index_copy_(2, self.length, self.draws.tokens[..., None])
        self.results.index_copy_(0, self.searches, self.tokens[:, 0])
        self.live &= self.draws.tokens[:, 0] != self.eos
        self.length += 1

    def keep(self, rows: Tensor, position: int) -> None:
        self.searches, self.live = self.searches[rows], self.live[rows]
        self.keys, self.tokens = self.keys[rows], self.tokens[rows]
        self.decoder.keep(rows, position)
        self.drops += 1

    def _form(self, length: int) -> _Form:
        span = min(-(-length // GROWTH) * GROWTH, self.limit - 1) if self.records else length
        unread = length if length == self.prompt_length else 1
        return _Form(span, unread, self.decoding.force_eos and length + 1 == self.limit, self.drops)

    def _worth_dropping(self, live: int) -> bool:
        ended = len(self.live) - live
        if self.records:
            return ended >= live and ended * self.decoding.num_beams >= _ROWS_WORTH_RECORDING_ANEW
        return ended > 0

    def _forbid(self, log_probs: Tensor) -> None:
        """`log_probs` is [N, B, V]."""
        # One logit that is NaN or infinite makes NaN of its whole row of log-probabilities.
        self.overflowed |= log_probs[..., 0].isnan().any()
        for token in self.banned:
            log_probs[..., token].fill_(-torch.inf)
        size = self.decoding.no_repeat_ngram_size
        if 0 < size <= self.form.span:
            ngrams = self.tokens[..., : self.form.span].unfold(2, size, 1)
            last = (self.length + torch.arange(1 - size, 0, device=self.device)).clamp(min=0)
            begun = (ngrams[..., :-1] == self.tokens.index_select(2, last)[:, :, None]).all(-1)
            written = torch.arange(size, self.form.span + 1, device=self.device) <= self.length
            log_probs.scatter_add_(2, ngrams[..., -1], torch.where(begun & written, -torch.inf, 0.0))
        if self.decoding.min_new_tokens:
            log_probs[..., self.eos].masked_fill_(self.length <= self.decoding.min_new_tokens, -torch.inf)
        if self.form.forces_eos:
            log_probs.fill_(-torch.inf)[..., self.eos].zero_()


class BeamSearch(Search):
    """Beam search and beam sampling, with transformers' rules for what finishes and when a search ends."""

    def __init__(self, decoder: GuidedDecoder, decoding: Decoding, blueprint: Blueprint, keys: Tensor) -> None:
        super().__init__(decoder, decoding, blueprint, keys)
        self.compounds = decoding.compound_temperature and decoding.temperature > 0
        self.finished = torch.full(self.keys.shape, -torch.inf, dtype=torch.float64, device=self.device)
        self.scores = self.finished.clone()
        self.scores[:, : decoding.num_beams if self.compounds else 1] = 0

    def commit(self) -> None:
        beams = self.decoding.num_beams
        parents, scores, tokens = self._candidates()
        sequences = self.tokens.gather(1, parents[..., None].expand(-1, -1, self.limit))
        sequences.index_copy_(2, self.length, tokens[..., None])
        ending = (tokens == self.eos) | (self.length + 1 == self.limit)
        penalty = self.length.double() ** self.decoding.length_penalty
        self._finish(sequences, torch.where(ending & self.live[:, None], scores / penalty, -torch.inf)[:, :beams])

        scores, order = scores.masked_fill(ending, -torch.inf).sort(descending=True, stable=True)
        order, worst = order[:, :beams], self.finished[:, -1]
        going = scores[:, 0] / penalty > worst
        self.live &= going & worst.isinf() if self.decoding.early_stopping else going
        self.scores.copy_(scores[:, :beams])
        self.tokens.copy_(sequences.gather(1, order[..., None].expand_as(self.tokens)))
        self.decoder.follow(parents.gather(1, order), self.length)
        self.length += 1

    def keep(self, rows: Tensor, position: int) -> None:
        super().keep(rows, position)
        self.scores, self.finished = self.scores[rows], self.finished[rows]

    def _candidates(self) -> tuple[Tensor, Tensor, Tensor]:
        """The beams, total scores and tokens of twice as many continuations as beams, best first."""
        draws, before = self.draws, self.scores.view(-1, 1)
        searches, count = len(self.scores), draws.tokens.shape[1]
        if self.compounds:
            before = torch.where(before.isinf(), before, (before / self.decoding.temperature).clamp(min=_LOWEST_SCORE))
        chosen = (before + draws.ranks).view(searches, -1).argsort(dim=-1, descending=True, stable=True)[:, :count]
        totals = (before + draws.scores).view(searches, -1).gather(1, chosen)
        scores, order = totals.sort(descending=True, stable=True)
        chosen = chosen.gather(1, order)
        return chosen // count, scores, draws.tokens.view(searches, -1).gather(1, chosen)

    def _finish(self, sequences: Tensor, scores: Tensor) -> None:
        best, place = scores.max(1, keepdim=True)
        response = sequences.gather(1, place[..., None].expand(-1, -1, self.limit))[:, 0]
        earlier = self.results[self.searches]
        self.results.index_copy_(0, self.searches, torch.where(best > self.finished[:, :1], response, earlier))
        self.finished.copy_(torch.cat([self.finished, scores], 1).topk(scores.shape[1]).values)


def _filling_holes(live: Tensor) -> Tensor:
    """The live places, with the last ones moved into the holes, so that most rows' caches stay where they are."""
    places = live.nonzero()[:, 0]
    order = torch.arange(len(places), device=live.device)
    return order.masked_scatter_(~live[: len(places)], places[places >= len(places)])

"""The decoding loops: one response a row, or several beams. A search leaves the batch as soon as it ends."""

from functools import partial

import torch
from torch import Tensor

from seqknobs.decoding import Decoding
from seqknobs.guidance import GuidedDecoder
from seqknobs.randomness import fold
from seqknobs.sampling import Draws, draw

# Where a temperature that compounds leaves the range of float64.
_LOWEST_SCORE = -1e250


class Search:
    """N searches of `num_beams` rows each. `prompt` is the decoder's start token and any forced BOS."""

    def __init__(self, decoder: GuidedDecoder, decoding: Decoding, prompt: list[int], eos: int, keys: Tensor) -> None:
        self.decoder, self.decoding, self.eos = decoder, decoding, eos
        self.device, self.limit = keys.device, decoding.max_new_tokens + 1
        self.searches = torch.arange(len(keys), device=self.device)
        self.keys = fold(keys[:, None], torch.arange(decoding.num_beams, device=self.device))  # [N, beams]
        self.tokens = keys.new_tensor(prompt).expand(self.keys.numel(), -1)  # [R, length]
        self.results = keys.new_full((len(keys), self.limit), eos)
        self.results[:, : len(prompt)] = keys.new_tensor(prompt)

    def run(self) -> list[list[int]]:
        """The new tokens of each search, up to and including EOS."""
        while len(self.searches) and self.tokens.shape[1] < self.limit:
            self.advance()
        rows = self.results[:, 1:].tolist()
        return [row[: row.index(self.eos) + 1] if self.eos in row else row for row in rows]

    def advance(self) -> None:
        tokens = self.draw(1).tokens
        self.results[self.searches, self.tokens.shape[1]] = tokens[:, 0]
        live = _filling_holes(tokens[:, 0] != self.eos)
        self.proceed(live, live, tokens[live])

    def draw(self, count: int) -> Draws:
        unread = self.tokens[:, self.decoder.decoder.position :]
        log_probs = self.decoder.step(unread, partial(_forbid, self.tokens, self.decoding, self.eos))
        return draw(log_probs, fold(self.keys.flatten(), self.tokens.shape[1]), count, self.decoding)

    def proceed(self, live: Tensor, rows: Tensor, tokens: Tensor) -> None:
        """Goes on with the `live` searches, whose new rows are `rows` with `tokens` appended."""
        self.searches, self.keys = self.searches[live], self.keys[live]
        self.tokens = torch.cat([self.tokens[rows], tokens.view(-1, 1)], 1)
        if len(rows) and self.tokens.shape[1] < self.limit:
            self.decoder.keep(rows)


class BeamSearch(Search):
    """Beam search and beam sampling, with transformers' rules for what finishes and when a search ends."""

    def __init__(self, decoder: GuidedDecoder, decoding: Decoding, prompt: list[int], eos: int, keys: Tensor) -> None:
        super().__init__(decoder, decoding, prompt, eos, keys)
        self.compounds = decoding.compound_temperature and decoding.temperature > 0
        self.finished = torch.full(self.keys.shape, -torch.inf, dtype=torch.float64, device=self.device)
        self.scores = self.finished.clone()
        self.scores[:, : decoding.num_beams if self.compounds else 1] = 0

    def advance(self) -> None:
        beams, length = self.decoding.num_beams, self.tokens.shape[1]
        rows, tokens, scores = self._candidates()
        ending = (tokens == self.eos) | (length + 1 == self.limit)
        penalty = length**self.decoding.length_penalty
        self._finish(rows, tokens, (scores / penalty).masked_fill_(~ending, -torch.inf)[:, :beams])

        scores, order = scores.masked_fill_(ending, -torch.inf).sort(descending=True, stable=True)
        worst = self.finished[:, -1]
        going = scores[:, 0] / penalty > worst
        live = _filling_holes(going & worst.isinf() if self.decoding.early_stopping else going)
        self.scores, self.finished, order = scores[live, :beams], self.finished[live], order[live, :beams]
        self.proceed(live, rows[live].gather(1, order).flatten(), tokens[live].gather(1, order))

    def _candidates(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, tokens and total scores of twice as many continuations as beams, best first."""
        searches, beams = self.scores.shape
        count, before = 2 * beams, self.scores.view(-1, 1)
        if self.compounds:
            before = torch.where(before.isinf(), before, (before / self.decoding.temperature).clamp(min=_LOWEST_SCORE))
        draws = self.draw(count)
        chosen = (before + draws.ranks).view(searches, -1).argsort(dim=-1, descending=True, stable=True)[:, :count]
        totals = (before + draws.scores).view(searches, -1).gather(1, chosen)
        scores, order = totals.sort(descending=True, stable=True)
        chosen = chosen.gather(1, order)
        rows = chosen // count + beams * torch.arange(searches, device=self.device)[:, None]
        return rows, draws.tokens.view(searches, -1).gather(1, chosen), scores

    def _finish(self, rows: Tensor, tokens: Tensor, scores: Tensor) -> None:
        best, place = scores.max(1)
        better = (best > self.finished[:, 0]).nonzero()[:, 0]
        responses = torch.cat([self.tokens[rows[better, place[better]]], tokens[better, place[better], None]], 1)
        self.results[self.searches[better], : responses.shape[1]] = responses
        self.finished = torch.cat([self.finished, scores], 1).topk(scores.shape[1]).values


def _filling_holes(live: Tensor) -> Tensor:
    """The live places, with the last ones moved into the holes, so that most rows' caches stay where they are."""
    places = live.nonzero()[:, 0]
    order = torch.arange(len(places), device=live.device)
    return order.masked_scatter_(~live[: len(places)], places[places >= len(places)])


def _forbid(tokens: Tensor, decoding: Decoding, eos: int, log_probs: Tensor) -> None:
    length, size = tokens.shape[1], decoding.no_repeat_ngram_size
    if 0 < size <= length:
        ngrams = tokens.unfold(1, size, 1)
        rows, starts = (ngrams[..., :-1] == tokens[:, None, length - size + 1 :]).all(-1).nonzero(as_tuple=True)
        log_probs[rows, ngrams[rows, starts, -1]] = -torch.inf
    if length <= decoding.min_new_tokens:
        log_probs[:, eos] = -torch.inf
    if decoding.force_eos and length == decoding.max_new_tokens:
        log_probs.fill_(-torch.inf)[:, eos] = 0

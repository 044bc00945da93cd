"""What a response may not do, as transformers' logits processors have it: repeat, use banned tokens, or end early."""

from collections import defaultdict

import torch
from torch import Tensor

from seqknobs.checkpoints.checkpoint import ModelSpec
from seqknobs.checkpoints.decoding import Decoding
from seqknobs.model.state import State

ABSENT = -1
"""In place of a source's padding."""


class Constraints(State):
    def __init__(self, decoding: Decoding, spec: ModelSpec, sources: Tensor) -> None:
        """`sources` is [N, S]: the encoder's input for each search."""
        self.eos, self.prompt_length = spec.vocabulary.eos, len(spec.prompt)
        self.has_beams, self.penalty = decoding.num_beams > 1, decoding.repetition_penalty
        self.ngram_size, self.source_ngram_size = decoding.no_repeat_ngram_size, decoding.encoder_no_repeat_ngram_size
        self.sources = sources if 0 < self.source_ngram_size <= sources.shape[1] else None
        self.shortest = sources.new_full((), decoding.min_new_tokens)
        self.not_first = sources.new_tensor(decoding.begin_suppress_tokens) if decoding.begin_suppress_tokens else None
        by_length = defaultdict(list)
        for ids in [*decoding.bad_words_ids, *([token] for token in spec.banned)]:
            by_length[len(ids)].append(list(ids))
        self.banned = [sources.new_tensor(sequences) for sequences in by_length.values()]

    def apply(self, scores: Tensor, tokens: Tensor, length: Tensor) -> None:
        """Changes the [N, B, V] logits in place. Of the [N, B, T] `tokens`, the first `length` have been written.

        Beams add their scores up, and so get log-probabilities. One response a row needs none.
        """
        if self.has_beams:
            torch.log_softmax(scores, -1, out=scores)
        written = torch.arange(tokens.shape[2], device=tokens.device) < length
        if self.penalty != 1:
            used = torch.where(written, tokens, tokens[..., :1])
            before = scores.gather(2, used)
            scores.scatter_(2, used, torch.where(before < 0, before * self.penalty, before / self.penalty))
        if 0 < self.ngram_size <= tokens.shape[2]:
            _ban(scores, tokens, length, tokens.unfold(2, self.ngram_size, 1), written[self.ngram_size - 1 :])
        if self.sources is not None:
            ngrams = self.sources[:, None].unfold(2, self.source_ngram_size, 1)
            counted = (ngrams[..., -1] != ABSENT) & (length >= self.source_ngram_size - 1)
            _ban(scores, tokens, length, ngrams.clamp(min=0), counted)
        for sequences in self.banned:
            _ban(scores, tokens, length, sequences, length >= sequences.shape[1])
        if self.not_first is not None:
            _ban(scores, tokens, length, self.not_first[:, None], length == self.prompt_length)
        scores[..., self.eos].masked_fill_(length <= self.shortest, -torch.inf)

    def keep(self, rows: Tensor) -> None:
        if self.sources is not None:
            self.sources = self.sources[rows]


def _ban(scores: Tensor, tokens: Tensor, length: Tensor, sequences: Tensor, counted: Tensor) -> None:
    """Forbids the last token of each of the `counted` [..., M, n] sequences whose others were just written."""
    latest = (length + torch.arange(1 - sequences.shape[-1], 0, device=tokens.device)).clamp(min=0)
    begun = (sequences[..., :-1] == tokens.index_select(2, latest)[:, :, None]).all(-1)
    scores.scatter_add_(2, sequences[..., -1].expand_as(begun), torch.where(begun & counted, -torch.inf, 0.0))

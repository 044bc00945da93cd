"""Drawing from an exact nucleus without sorting the vocabulary.

A draw is the largest of the scores plus Gumbel noise, and the k largest are k draws without replacement. The noise is
a function of the row's key and the token, so only the candidates need any, and settings are compared on the same draws.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from seqknobs.decoding import Decoding
from seqknobs.randomness import fold, gumbel

_FIRST_WIDTH, _WIDENING = 32, 12


class Draws(NamedTuple):
    """Each is [R, count]."""

    tokens: Tensor
    scores: Tensor  # log-probabilities over the temperature; -inf where the nucleus had too few tokens
    ranks: Tensor  # the scores with their noise


def draw(log_probs: Tensor, keys: Tensor, count: int, decoding: Decoding) -> Draws:
    if decoding.temperature == 0:
        scores, tokens = log_probs.topk(count)
        return Draws(tokens, scores.double(), scores.double())
    scores = log_probs.div_(decoding.temperature)
    if decoding.top_p == 1:
        return _perturbed(scores, torch.arange(scores.shape[1], device=keys.device).expand_as(scores), keys, count)
    # As in transformers, each beam's nucleus has two tokens or more, so that one is left when the other is EOS.
    return _from_nucleus(scores, keys, count, decoding.top_p, min(count, 2), max(_FIRST_WIDTH, count))


def _from_nucleus(scores: Tensor, keys: Tensor, count: int, top_p: float, fewest: int, width: int) -> Draws:
    """Looks among the `width` likeliest tokens, and further only in rows whose nucleus goes on past them."""
    top, tokens = scores.topk(min(width, scores.shape[1]))
    probabilities = scores.softmax(-1).gather(1, tokens).double()
    mass = probabilities.cumsum(-1)
    outside = mass - probabilities >= top_p
    outside[:, :fewest] = False
    draws = _perturbed(top.masked_fill_(outside, -torch.inf), tokens, keys, count)
    if width < scores.shape[1] and len(rows := (mass[:, -1] < top_p).nonzero()[:, 0]):
        wider = _from_nucleus(scores[rows], keys[rows], count, top_p, fewest, width * _WIDENING)
        for whole, part in zip(draws, wider, strict=True):
            whole[rows] = part
    return draws


def _perturbed(scores: Tensor, tokens: Tensor, keys: Tensor, count: int) -> Draws:
    ranks, chosen = (scores + gumbel(fold(keys[:, None], tokens))).topk(count)
    return Draws(tokens.gather(1, chosen), scores.gather(1, chosen).double(), ranks)

"""Drawing from an exact nucleus without sorting the vocabulary.

A draw is the largest of the scores plus Gumbel noise, and the k largest are k draws without replacement. The noise is
a function of the row's key and the token, so only the candidates need any, and settings are compared on the same draws.
"""

import torch
from torch import Tensor

from seqknobs.decoding import Decoding
from seqknobs.devices import cpu_parts
from seqknobs.randomness import fold, gumbel

_WIDENING, _BLOCK, _SOFTMAX_BYTES = 12, 32, 2**21


class Draws:
    """`count` tokens for each row, from among its `width` likeliest. They are right once they are settled."""

    tokens: Tensor  # [R, count], as are the next two
    scores: Tensor  # -inf where the nucleus had too few tokens
    ranks: Tensor  # the scores with their noise

    def __init__(self, scores: Tensor, keys: Tensor, count: int, decoding: Decoding, width: int) -> None:
        """`scores` is [R, V]: the log-probabilities over the temperature."""
        self._given = scores, keys, count, decoding, width
        self._unsure: Tensor | None = None
        size = scores.shape[1]
        if decoding.temperature == 0:
            top, self.tokens = largest(scores, count)
            self.scores = self.ranks = top.double()
            return
        if decoding.top_p == 1:
            top, tokens = scores, torch.arange(size, device=keys.device).expand_as(scores)
        else:
            top, tokens = largest(scores, min(max(width, count), size))
            parts = cpu_parts(scores, size * scores.itemsize, _SOFTMAX_BYTES)
            probabilities = torch.cat([scores[part].softmax(-1).gather(1, tokens[part]) for part in parts]).double()
            mass = probabilities.cumsum(-1)
            # As in transformers, a beam's nucleus has two tokens or more, so that one is left when the other is EOS.
            fewest = min(count, 2)
            top[:, fewest:].masked_fill_((mass - probabilities)[:, fewest:] >= decoding.top_p, -torch.inf)
            self._unsure = mass[:, -1] < decoding.top_p if width < size else None
        self.ranks, chosen = (top + gumbel(fold(keys[:, None], tokens))).topk(count)
        self.tokens, self.scores = tokens.gather(1, chosen), top.gather(1, chosen).double()

    def settle(self) -> "Draws":
        """Looks further in the rows whose nucleus goes on past their candidates. Only this waits for the device."""
        if self._unsure is not None and len(rows := self._unsure.nonzero()[:, 0]):
            scores, keys, count, decoding, width = self._given
            wider = Draws(scores[rows], keys[rows], count, decoding, width * _WIDENING).settle()
            self.tokens[rows], self.scores[rows], self.ranks[rows] = wider.tokens, wider.scores, wider.ranks
        return self


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times faster: the best values lie in the blocks with the best maxima, or in the rest."""
    rows, size = scores.shape
    if 4 * count * _BLOCK > size:
        return scores.topk(count)
    blocks = size // _BLOCK
    best = scores[:, : blocks * _BLOCK].view(rows, _BLOCK, blocks).amax(1).topk(count, sorted=False).indices
    inside = best[:, None] + blocks * torch.arange(_BLOCK, device=scores.device)[:, None]
    rest = torch.arange(blocks * _BLOCK, size, device=scores.device).expand(rows, -1)
    places = torch.cat([inside.flatten(1), rest], 1)
    values, chosen = scores.gather(1, places).topk(count)
    return values, places.gather(1, chosen)

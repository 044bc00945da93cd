"""Log-probabilities of the next token, with classifier-free guidance on top of any knobs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from seqknobs.devices import cpu_parts
from seqknobs.model.transformer import IGNORED, Transformer
from seqknobs.steered import SteeredDecoder
from seqknobs.steering import Steering

_PLAUSIBLE = math.log(0.01)
_LOGITS_AT_ONCE = 2**23


class GuidedDecoder:
    """A guided row has an unsteered twin in the same batch, for as long as its guidance lasts."""

    def __init__(
        self,
        model: Transformer,
        steering: Steering,
        encoded: Tensor,
        segments: Tensor,
        contexts: Tensor,
        settings: Tensor,
        beams: int,
    ) -> None:
        self.model, self.steering, self.settings = model, steering, settings
        self.guided = (steering.guided_until[settings] > 0).nonzero()[:, 0]
        contexts = torch.cat([contexts, contexts[self.guided]])
        settings = torch.cat([settings, torch.full_like(self.guided, steering.unsteered)])
        self.decoder = SteeredDecoder(model, steering, encoded, segments, contexts, settings, beams)
        self.room = torch.empty(0, dtype=torch.float32, device=encoded.device)

    def step(self, ids: Tensor, positions: Tensor, span: int, forbid: Callable[[Tensor], None]) -> Tensor:
        """[R, T * B] new inputs to [R, B, V]. `forbid` acts before guidance, which cannot undo it."""
        decoded = self.decoder(self._with_twins(ids), positions, span)[:, -len(self.decoder.beams) :]
        if len(self.room) < len(decoded):
            self.room = self.room.new_empty(*decoded.shape[:2], self.model.architecture.vocabulary_size)
        log_probs = self.room[: len(decoded)]
        # Each part reads the whole head, so they are large.
        for part in cpu_parts(decoded, log_probs[0].nbytes, _LOGITS_AT_ONCE * log_probs.itemsize):
            out = log_probs[part].copy_(self.model.logits(decoded[part].contiguous()))
            torch.log_softmax(out, -1, out=out)
        steered, plain = log_probs.tensor_split([len(ids)])
        forbid(steered)
        if len(self.guided):
            strength = self.steering.guidance[self.settings[self.guided], positions[-1:], None, None]
            own = steered[self.guided]
            implausible = own < own.amax(-1, keepdim=True) + _PLAUSIBLE
            guided = _pushed(own, plain, strength).masked_fill_(implausible, -torch.inf).log_softmax(-1)
            steered[self.guided] = torch.where(strength > 0, guided, own)
        return steered

    def score(self, ids: Tensor, labels: Tensor) -> Tensor:
        """Each label's log-probability, [R, T]. No token is cut as implausible, so that all stay finite."""
        decoded = self.decoder.read(self._with_twins(ids))
        twins, scores = self._twins(), torch.zeros(labels.shape, device=labels.device)
        size = max(1, _LOGITS_AT_ONCE // self.model.architecture.vocabulary_size)
        for places in (labels != IGNORED).nonzero().split(size):
            rows, positions = places.unbind(1)
            log_probs = self._log_probs(decoded[rows, positions])
            strength = self.steering.guidance[self.settings[rows], positions]
            if (on := strength > 0).any():
                plain = self._log_probs(decoded[twins[rows[on]], positions[on]])
                log_probs[on] = _pushed(log_probs[on], plain, strength[on, None]).log_softmax(-1)
            scores[rows, positions] = log_probs.gather(1, labels[rows, positions, None])[:, 0]
        return scores

    def follow(self, parents: Tensor, length: Tensor) -> None:
        self.decoder.follow(self._with_twins(parents), length)

    def keep(self, rows: Tensor, position: int) -> None:
        """Goes on with these rows, and with the twins of those that are guided at `position` or later."""
        twins, self.settings = self._twins()[rows], self.settings[rows]
        self.guided = (self.steering.guided_until[self.settings] > position).nonzero()[:, 0]
        self.decoder.keep(torch.cat([rows, twins[self.guided]]))

    def _with_twins(self, rows: Tensor) -> Tensor:
        return torch.cat([rows, rows[self.guided]]) if len(self.guided) else rows

    def _twins(self) -> Tensor:
        places = torch.arange(len(self.guided), device=self.guided.device) + len(self.settings)
        return torch.zeros_like(self.settings).index_copy_(0, self.guided, places)

    def _log_probs(self, decoded: Tensor) -> Tensor:
        return self.model.logits(decoded).log_softmax(-1, dtype=torch.float32)


def _pushed(steered: Tensor, plain: Tensor, strength: Tensor) -> Tensor:
    return steered + strength * (steered - plain)

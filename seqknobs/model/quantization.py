"""Matrix products in int8 on a CPU, with a scale for each row of the input and for each output.

A few channels of a trained model's activations are far larger than the rest, and would use up the 8 bits. So each
channel is first divided by a factor that its weights are multiplied by, as in SmoothQuant (Xiao et al., 2023).
"""

from collections.abc import Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from seqknobs.model import onednn
from seqknobs.model.transformer import Transformer

_LEVELS, _ZERO = 127, 128
# A float this large has no fraction, so adding it rounds, and leaves the result in its lowest byte.
_ROUNDER = 1.5 * 2**23
_SAMPLE_SHAPE, _SAMPLE_VOCABULARY = (2, 32), 3000


def sample_inputs(model: Transformer, names: Iterable[str]) -> dict[str, Tensor]:
    """[tokens, inputs] for each named module, as the model reads fixed random tokens.

    The large channels are the same for any text, so no data is needed.
    """
    architecture, inputs = model.architecture, dict[str, Tensor]()
    size = min(_SAMPLE_VOCABULARY, architecture.vocabulary_size, architecture.source_vocabulary_size or 2**31)
    ids = torch.randint(size, _SAMPLE_SHAPE, generator=torch.Generator().manual_seed(0))[
        :, : architecture.max_positions
    ]
    with ExitStack() as hooks:
        for name in names:

            def note(_: nn.Module, arguments: tuple[Tensor], name: str = name) -> None:
                inputs[name] = arguments[0].flatten(0, -2)

            hooks.enter_context(model.get_submodule(name).register_forward_pre_hook(note))
        model(ids, ids.roll(1, 1))
    return inputs


class Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, sample: Tensor) -> None:
        super().__init__()
        # After GELU, most inputs are just below 0. Rounding them all to 0 would shift the output, so we centre them.
        centre = sample.median(0).values
        sample, bias = sample - centre, nn.functional.linear(centre, linear.weight, linear.bias)
        # The floors keep a channel that is quiet in the sample from being blown up.
        sizes, weight_sizes = sample.square().mean(0).sqrt(), torch.linalg.vector_norm(linear.weight, dim=0)
        factors = ((sizes + 0.3 * sizes.mean() + 1e-12) / (weight_sizes + 0.1 * weight_sizes.mean() + 1e-12)).sqrt()
        parts = [_quantized(rows * factors) for rows in linear.weight.split(1024)]
        weight, scales, sums = map(torch.cat, zip(*parts, strict=True))
        self.packed, self.scales = onednn.pack(weight), scales / _LEVELS
        self.correction, self.zeros = -_ZERO * sums * self.scales, torch.zeros(len(scales), dtype=torch.int64)
        self.smoothing, self.shift, self.offset = 1 / factors, -centre / factors, bias
        self.rounder = torch.full_like(factors, _ROUNDER + _ZERO)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.addcmul(self.shift, x, self.smoothing)
        largest = torch.maximum(x.amax(-1, keepdim=True), x.amin(-1, keepdim=True).neg_()).clamp_(min=1e-30)
        # Four times as fast as rounding and casting.
        levels = torch.addcmul(self.rounder, x, largest.reciprocal(), value=_LEVELS, out=x).view(torch.int32).byte()
        y = onednn.int8_linear(levels, self.packed, self.scales, self.zeros, self.correction)
        return torch.addcmul(self.offset, y, largest, out=y)


def _quantized(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows in int8, and each one's scale and sum.

    Processors without VNNI add two neighbouring products in 16 bits, so each pair of weights shares the levels.
    """
    sizes = nn.functional.pad(weight.abs(), (0, weight.shape[1] % 2))
    scales = (sizes[:, ::2] + sizes[:, 1::2]).amax(1).clamp(min=1e-30) / _LEVELS
    levels = (weight / scales[:, None]).round_()
    return levels.to(torch.int8), scales, levels.sum(1)

"""A model's frozen twin for generation and scoring."""

import copy

import torch
from torch import Tensor, nn

from seqknobs.model.linear import onednn_linear, onednn_takes
from seqknobs.model.transformer import Transformer

_SMALLEST_PACKED = 2**17


class PackedLinear(nn.Module):
    """A weight laid out once for oneDNN, which otherwise does so on every call: 2-3 times faster on a few rows."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 64)
        self.offset = None if linear.bias is None else linear.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x, self.packed, self.offset)


@torch.no_grad()
def for_inference(model: Transformer, device: torch.device, dtype: torch.dtype) -> Transformer:
    """Leaves `model` and its mode alone. Where no conversion is needed, the twin shares its weights."""
    converted = {id(p): nn.Parameter(p.detach().to(device, dtype), requires_grad=False) for p in model.parameters()}
    twin = copy.deepcopy(model, converted).to(device, dtype).eval()
    if onednn_takes(device, dtype):
        for name, module in list(twin.named_modules()):
            if isinstance(module, nn.Linear) and module.weight.numel() >= _SMALLEST_PACKED:
                twin.set_submodule(name, PackedLinear(module))
    return twin

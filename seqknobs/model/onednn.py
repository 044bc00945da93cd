"""torch's private operators for oneDNN, the library of fast matrix products on a CPU. No other module calls them."""

from functools import cache

import torch
from torch import Tensor

FLOAT_OPERATORS = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
INT8_OPERATORS = ("qlinear_prepack", "qlinear_pointwise")
_USUAL_ROWS = 64


@cache
def supports(dtype: torch.dtype) -> bool:
    """Whether this torch has the operators, and this processor the type."""
    space, names = (torch.ops.onednn, INT8_OPERATORS) if dtype == torch.int8 else (torch.ops.mkldnn, FLOAT_OPERATORS)
    if not (torch.backends.mkldnn.is_available() and all(hasattr(space, name) for name in names)):
        return False
    return space._is_mkldnn_bf16_supported() if dtype == torch.bfloat16 else dtype in (torch.float32, torch.int8)


def pack(weight: Tensor) -> Tensor:
    """The weight in the layout that oneDNN computes with."""
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight, [_USUAL_ROWS, weight.shape[1]])
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def int8_linear(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, bias: Tensor) -> Tensor:
    """`x @ weight.T * scales + bias` in float32, for `x` in uint8. `zeros` has a 0 for each output."""
    return torch.ops.onednn.qlinear_pointwise.default(
        x, 1.0, 0, packed, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    )

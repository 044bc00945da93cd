import pytest
import torch
from torch.nn import functional as F

from seqknobs.model.linear import Linear


@pytest.mark.parametrize(("inputs", "outputs", "bias"), [(48, 200, True), (200, 48, True), (96, 96, False)])
def test_onednn_gives_torchs_values_and_gradients(inputs, outputs, bias):
    torch.manual_seed(0)
    linear, x = Linear(inputs, outputs, bias), torch.randn(70, 5, inputs, requires_grad=True)
    ours, theirs = linear(x.transpose(0, 1)), F.linear(x.transpose(0, 1), linear.weight, linear.bias)
    assert "Product" in ours.grad_fn.next_functions[0][0].name()
    torch.testing.assert_close(ours, theirs)
    for upstream in (torch.randn_like(ours), torch.ones(()).expand_as(ours)):
        got, wanted = (torch.autograd.grad(y, [x, *linear.parameters()], upstream, True) for y in (ours, theirs))
        torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-5)

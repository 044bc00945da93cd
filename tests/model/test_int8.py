"""int8 against float32."""

import pytest
import torch

from seqknobs import Code, InputError, Knobs, Mix, Steerer
from seqknobs.checkpoints import storage
from seqknobs.model import inference, onednn
from seqknobs.model.inference import for_inference
from seqknobs.model.quantization import Int8Linear
from tests.tiny import FAMILIES, documents

pytestmark = pytest.mark.skipif(not onednn.supports(torch.int8), reason="needs oneDNN")


@pytest.mark.parametrize("bias", [False, True])
def test_a_product_is_close_despite_large_channels_rows_and_weights(bias):
    torch.manual_seed(0)
    linear, channels = torch.nn.Linear(255, 70, bias).requires_grad_(False), torch.ones(255)
    channels[:3], linear.weight[0] = 100, 0.05  # Equal weights would overflow a sum of two in 16 bits.
    linear.weight[:, :3] /= 100
    x = torch.randn(2, 9, 255) * channels * torch.logspace(0, 4, 9)[:, None]
    x[0, 1] = channels
    expected, found = linear(x), Int8Linear(linear, torch.randn(64, 255) * channels)(x)
    assert ((found - expected).norm(dim=-1) <= 0.04 * expected.norm(dim=-1)).all()


def test_many_small_inputs_beside_a_large_one_are_not_lost():
    torch.manual_seed(0)
    linear = torch.nn.Linear(512, 8, bias=False).requires_grad_(False)
    linear.weight.fill_(1)
    sample, x = torch.nn.functional.gelu(torch.randn(2, 64, 512) * 0.2 - 1)
    x[:, 0] = 100
    assert (Int8Linear(linear, sample)(x) - linear(x)).mean().abs() < 0.05 * x[:, 1:].sum(1).mean().abs()


@pytest.mark.parametrize("family", [*FAMILIES, "pegasus", "marian_separate", "blenderbot"])
def test_every_family_is_steered_as_in_float32(tiny, family, monkeypatch):
    monkeypatch.setattr(inference, "_SMALLEST_PACKED", 1)
    knobs, examples = Knobs({"title": 5}, Code(["do you"], bias=5), Mix(tiny(family, 1))), documents(8)
    exact, int8 = (Steerer.load(tiny(family), device="cpu", dtype=dtype) for dtype in ("float32", "int8"))
    expected, found = (torch.cat(steerer.score(examples, knobs)) for steerer in (exact, int8))
    assert 0 < (found - expected).abs().mean() < 0.3 * (torch.cat(exact.score(examples)) - expected).abs().mean()
    assert not any(isinstance(module, torch.nn.Linear) for module in int8.model.modules())


def test_a_published_model_with_large_channels_keeps_its_answers():
    questions = ["What is the capital of France?", "Translate to German: The house is small.", "Is the sun hot?"]
    examples, checkpoint = [{"source": text} for text in questions], storage.load("google/flan-t5-small")
    exact, int8 = (Steerer(checkpoint, "cpu", dtype) for dtype in ("float32", "int8"))
    answered = [example | {"target": text} for example, text in zip(examples, exact.generate(examples), strict=True)]
    assert (torch.cat(int8.score(answered)) - torch.cat(exact.score(answered))).abs().mean() < 0.1


def test_a_gpu_is_refused(tiny):
    with pytest.raises(InputError, match="int8 needs the device cpu"):
        for_inference(storage.load(tiny("t5")).model, torch.device("cuda"), torch.int8)

"""torch's private names that we use: each is in one module, and a failure here says that it has moved."""

import re
from functools import reduce

import pytest
import torch

from seqknobs import Decoding, InputError, Steerer
from seqknobs.files.shipped import ROOT
from seqknobs.model import inference, linear, onednn
from tests.tiny import documents

HOMES = {
    "cpu._is_avx512_bf16_supported": "devices.py",
    "_dynamo.config.recompile_limit": "generation/graphs.py",
    **{f"ops.mkldnn.{name}": "model/onednn.py" for name in onednn.FLOAT_OPERATORS},
    **{f"ops.onednn.{name}": "model/onednn.py" for name in onednn.INT8_OPERATORS},
}


@pytest.mark.parametrize(("name", "home"), HOMES.items())
def test_a_private_name_of_torch_exists_and_is_used_in_one_module(name, home):
    if name.startswith("ops.") and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    assert reduce(lambda owner, part: getattr(owner, part, None), name.split("."), torch), f"Update seqknobs/{home}."
    folders = ("seqknobs", "callbacks", "datamodules", "lightning_modules")
    sources = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    word = re.compile(rf"\b{name.rpartition('.')[2]}\b")
    assert [path for path in sources if word.search(path.read_text())] == [(ROOT / "seqknobs" / home).resolve()]


def test_a_torch_without_the_onednn_operators_still_runs(tiny, monkeypatch, request):
    def results():
        steerer, layer = Steerer.load(tiny("bart"), device="cpu"), linear.Linear(4, 4)
        layer(torch.ones(2, 4)).sum().backward()
        return steerer.generate(documents(3), decoding=Decoding()), layer.weight.grad.tolist()

    monkeypatch.setattr(inference, "_SMALLEST_PACKED", 1)
    monkeypatch.setattr(linear, "_SMALLEST_PRODUCT", 1)
    expected = results()
    for space in ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, space, object())
    onednn.supports.cache_clear()
    request.addfinalizer(onednn.supports.cache_clear)
    assert results() == expected
    with pytest.raises(InputError, match="a torch that has oneDNN"):
        Steerer.load(tiny("bart"), device="cpu", dtype="int8")

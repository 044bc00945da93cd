"""Mixed precision, NCCL with one rank, and a stop and resume, on a GPU."""

import pytest
import torch

from seqknobs.cli.main import run
from tests.commands import last_of
from tests.jobs import alone, fault, job
from tests.small_runs import finetuning, into, pretraining

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("stage", [pretraining, finetuning]),
]
GPU = ["--trainer.accelerator=cuda", "--trainer.devices=1", "--model.dropout=0"]


def losses(root):
    return [validation["loss"] for validation in last_of(root)["watched"][""]["validations"]]


@pytest.fixture
def in_float32(stage, data, tmp_path):
    run([*stage(data), *GPU, *into(tmp_path / "float32")])
    return losses(tmp_path / "float32")


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_learns_as_float32_does(stage, data, tmp_path, in_float32, precision):
    run([*stage(data), *GPU, f"--trainer.precision={precision}", *into(tmp_path)])
    found = losses(tmp_path)
    assert found[-1] < found[0] and found == pytest.approx(in_float32, rel=0.03)


def test_nccl_with_one_rank_stops_and_resumes(stage, data, tmp_path, in_float32):
    arguments = [*stage(data), *GPU, "--trainer.strategy=ddp", *into(tmp_path)]
    statuses, printed = job(alone, *arguments, *fault("SIGTERM", "on_before_backward", step=1))
    assert statuses == [143] and "distributed_backend=nccl" in printed, printed
    assert job(alone, *arguments)[0] == [0]
    assert losses(tmp_path) == pytest.approx(in_float32, rel=1e-3)

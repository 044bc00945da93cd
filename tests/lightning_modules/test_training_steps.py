"""What makes a training step fast on a GPU, counted on a CPU: graphs, reads by the host, noise and the compiler."""

import threading
from collections import Counter
from functools import partial

import pytest
import torch
from lightning import Callback
from torch._dynamo.backends.common import aot_autograd

from seqknobs.datamodules.objectives import Objective
from seqknobs.generation import graphs
from seqknobs.lightning_modules import graphed_step, seq2seq
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule
from tests.commands import assert_same_weights, fit, pretrain
from tests.graphs import emulate
from tests.lightning_modules.test_pretraining import assert_same_model, members

TWO = members({"name": "a"}, {"name": "b", "seed": 1, "objective": "si_pr_t5"})
READS = {"item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__", "__index__", "__format__"}


class OnDevice(torch.Tensor):
    """Stands for a tensor on a GPU. So do its results, until the host reads one, which is counted."""

    reads = 0

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        result = super().__torch_function__(function, types, arguments, options)
        if function.__name__ in READS:
            OnDevice.reads += 1
            return result.as_subclass(torch.Tensor) if torch.is_tensor(result) else result
        return result


class CountReads(Callback):
    """From the start of one step to the start of the next."""

    def on_train_start(self, trainer, pl_module):
        CountReads.totals = []

    def on_train_batch_start(self, trainer, *_):
        self.totals.append(OnDevice.reads)


@pytest.fixture
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(Seq2SeqModule, "accelerated", True, raising=False)


@pytest.fixture
def compile_with(monkeypatch, on_a_gpu):
    monkeypatch.setattr(graphed_step, "COMPILE_FROM_STEPS", 1)
    torch.compiler.reset()
    return lambda backend: monkeypatch.setattr(
        seq2seq, "CompiledLayers", partial(graphed_step.CompiledLayers, backend=backend)
    )


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if "goes on without it" in record.getMessage()]


def test_one_graph_serves_a_run_and_gives_the_eager_models(tmp_path, monkeypatch, request, caplog):
    options = ["--trainer.max_steps=8", "--trainer.val_check_interval=4", "--model.dropout=0", TWO]
    eager = pretrain(tmp_path / "eager", *options)
    request.getfixturevalue("on_a_gpu")
    replays = emulate(monkeypatch)
    assert_same_model(eager / "b", pretrain(tmp_path, *options) / "b")
    assert len(replays) == 8 and len(set(replays)) == 1 and not warnings_of(caplog)


def test_the_host_waits_only_at_a_step_that_is_logged(tmp_path, monkeypatch):
    call = graphed_step.GraphedStep.__call__
    monkeypatch.setattr(Seq2SeqModule, "uses_graph", True)
    monkeypatch.setattr(graphs, "record", lambda step: step() or step)
    monkeypatch.setattr(graphed_step.GraphedStep, "__call__", lambda *arguments: call(*arguments).as_subclass(OnDevice))
    shown = ["--trainer.enable_progress_bar=true", "--trainer.log_every_n_steps=4", "--trainer.max_steps=13"]
    pretrain(tmp_path, *shown, TWO, f"--trainer.callbacks={__name__}.CountReads")
    assert torch.tensor(CountReads.totals).diff().tolist() == [0, 0, 0, 1] * 3


def test_noise_is_made_in_a_worker_and_once_for_each_objective(tmp_path, monkeypatch):
    call, calls = Objective.__call__, Counter()

    def counted(objective, blocks, *rest):
        calls[threading.current_thread() is threading.main_thread(), len(blocks.ids)] += 1
        return call(objective, blocks, *rest)

    monkeypatch.setattr(Objective, "__call__", counted)
    six = members(*({"name": str(n), "seed": n, "objective": ("mlm", "ps")[n % 2]} for n in range(6)))
    pretrain(tmp_path, six, "--trainer.max_steps=5", "--data.batch_size=5")
    # Three models have 15 blocks in a step, and the worker may have begun a sixth step.
    assert 2 * 5 <= calls[False, 15] <= 2 * 6 and not calls[True, 15]


def test_a_failed_capture_changes_nothing_but_the_log(tmp_path, monkeypatch, request, caplog):
    def record(step):
        step()
        raise RuntimeError("operation not permitted when stream is capturing")

    eager = pretrain(tmp_path / "eager", "--trainer.max_steps=6")
    request.getfixturevalue("on_a_gpu")
    monkeypatch.setattr(graphs, "record", record)
    assert_same_weights(eager, pretrain(tmp_path, "--trainer.max_steps=6"))
    (warning,) = warnings_of(caplog)
    assert "CUDA graph" in warning and "not permitted" in warning


@pytest.mark.parametrize("part", ["fw_compiler", "bw_compiler"])
def test_a_failed_compiler_changes_nothing_but_the_log(tmp_path, request, caplog, part):
    def broken(graph, inputs):
        raise FileNotFoundError("Python.h")

    options = ["--trainer.accumulate_grad_batches=2", "--model.dropout=0"]
    eager = pretrain(tmp_path / "eager", *options)
    request.getfixturevalue("compile_with")(aot_autograd(**{"fw_compiler": lambda graph, _: graph, part: broken}))
    assert_same_weights(eager, pretrain(tmp_path, *options))
    (warning,) = warnings_of(caplog)
    assert warning.startswith("Compiling failed")


def test_layers_are_compiled_under_ddp_and_not_again_for_each_length(tiny, data, tmp_path, request, caplog):
    options = ["--trainer.max_steps=16", "--model.dropout=0"]
    eager, compiled = fit(tmp_path / "eager", tiny("bart", layers=1), data, *options), []
    request.getfixturevalue("compile_with")(lambda graph, _: compiled.append(graph) or graph)
    try:
        ddp = ["--trainer.strategy=ddp"]
        request.getfixturevalue("monkeypatch").setattr(Seq2SeqModule, "uses_graph", False)
        assert_same_weights(eager, fit(tmp_path, tiny("bart", layers=1), data, *options, *ddp))
    finally:
        torch.distributed.destroy_process_group()
    # Each side compiles once, and again when its length or its batch first changes.
    assert 2 <= len(compiled) <= 6 and not warnings_of(caplog)


def test_a_run_of_a_minute_waits_for_no_compiler():
    assert not graphed_step.worth_compiling(10_000, 1) and not graphed_step.worth_compiling(2000, 30)
    assert graphed_step.worth_compiling(250_000, 1) and graphed_step.worth_compiling(10_000, 30)

"""The devices, precision and strategy that a command takes, on simulated machines and under simulated launchers."""

import logging

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.strategies import FSDPStrategy

from seqknobs import InputError, Steerer
from seqknobs.cli.main import run
from seqknobs.datamodules.dialogue import DialogueData
from seqknobs.files.shipped import ROOT
from seqknobs.lightning_modules import FineTuner
from tests.commands import fit
from tests.jobs import ONE_SLURM_TASK

CONFIGS = [*ROOT.glob("configs/finetune/*.yaml"), *(ROOT / f"configs/pretrain/{n}.yaml" for n in ("mini", "bart_base"))]


@pytest.fixture
def trainer_of(tmp_path, monkeypatch):
    """The trainer that `fit` would run."""
    monkeypatch.setattr(LightningCLI, "_run_subcommand", lambda *_: None)
    return lambda *flags: run(["fit", *flags, "--data.root=sample", f"--trainer.default_root_dir={tmp_path}"]).trainer


@pytest.fixture
def eight_gpus(monkeypatch):
    for name, value in {"is_available": True, "device_count": 8, "is_bf16_supported": True}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value, **__: value)


def test_of_eight_gpus_one_is_taken_unless_more_are_asked_for(trainer_of, eight_gpus):
    config = "--config=configs/finetune/mini.yaml"
    trainer = trainer_of(config)
    assert (trainer.world_size, trainer.strategy.root_device.type, trainer.precision) == (1, "cuda", "bf16-mixed")
    assert trainer_of(config, "--config=configs/cluster/multi_gpu.yaml").world_size == 8


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_shipped_configs_choose_the_precision_that_the_cpu_has(trainer_of, monkeypatch, config):
    fast = config.stem == "mini"
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: fast)
    trainer = trainer_of(f"--config={config}", "--trainer.accelerator=cpu")
    assert trainer.precision == ("bf16-mixed" if fast else "32-true")


@pytest.mark.parametrize(("fast", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_the_dtype_auto_follows_the_cpu(tiny, monkeypatch, fast, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: fast)
    assert Steerer.load(tiny("t5"), device="cpu", dtype="auto").model.embedding.weight.dtype == dtype


def test_the_log_gives_the_global_batch(tiny, data, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("lightning"), "propagate", True)
    fit(tmp_path, tiny("bart", layers=1), data, "--trainer.accumulate_grad_batches=3", "--trainer.max_steps=1")
    assert "Global batch: 12 " in caplog.text


def test_an_old_driver_is_refused_unless_the_cpu_is_asked_for(trainer_of, monkeypatch):
    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11080). Please update")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", fail)
    with pytest.raises(SystemExit, match=r"torch built for CUDA 11\.8"):
        trainer_of()
    assert trainer_of("--trainer.accelerator=cpu").strategy.root_device.type == "cpu"


def test_devices_follow_slurms_tasks_and_a_misfit_is_refused(trainer_of, monkeypatch):
    for name, value in ONE_SLURM_TASK.items():
        monkeypatch.setenv(name, value)
    cpu = "--trainer.accelerator=cpu"
    assert trainer_of(cpu, "--trainer.devices=2").world_size == 2
    for name in ("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"):
        monkeypatch.setenv(name, "4")
    assert trainer_of(cpu).world_size == 4
    with pytest.raises(SystemExit, match="ntasks-per-node=4"):
        trainer_of(cpu, "--trainer.devices=2")


@pytest.mark.parametrize("strategy", ["ddp_spawn", "fsdp", "deepspeed_stage_2", '{"class_path": "FSDPStrategy"}'])
def test_strategies_that_cannot_work_are_refused_at_the_start(trainer_of, tmp_path, strategy):
    with pytest.raises(SystemExit, match="cannot use the strategy"):
        trainer_of(f"--trainer.strategy={strategy}", "--trainer.devices=2")
    assert not list(tmp_path.iterdir())


def test_a_trainer_from_python_refuses_shards(data, tmp_path, eight_gpus):
    trainer = Trainer(strategy=FSDPStrategy(), accelerator="cuda", devices=1, default_root_dir=tmp_path, max_steps=1)
    with pytest.raises(InputError, match="cannot use the strategy FSDPStrategy"):
        trainer.fit(FineTuner(), DialogueData(str(data)))

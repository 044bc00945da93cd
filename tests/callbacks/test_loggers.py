"""With any loggers, a run has its own folder below the root, and each logger gets the probe and the settings."""

import csv
import json

import pytest
import yaml
from lightning import Trainer
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.loggers import CSVLogger, Logger

from seqknobs import Code, Decoding, InputError, Knobs
from seqknobs.callbacks import Checkpoints, CtxAugProbe, Export, Patience, PredictionWriter
from seqknobs.cli.main import run
from seqknobs.datamodules.dialogue import DialogueData
from seqknobs.lightning_modules import FineTuner, run_folder
from tests.callbacks.test_best_model import QUIET
from tests.commands import run_of
from tests.small_runs import finetuning, into


class Service(Logger):
    """Like the loggers of W&B and other services, it has no folder for a run."""

    name, version, save_dir = "service", "id", "."

    def __init__(self, key: str = ""):
        self.rows, self.hyperparameters = [], {}

    def log_metrics(self, metrics, step=None):
        self.rows.append({"step": step, **metrics})

    def log_hyperparams(self, params):
        self.hyperparameters |= params


def assert_has_the_probe(rows, folder):
    expected = list(csv.DictReader((folder / "probe.csv").open()))
    for curve in ("plain", "ctxaug", "difference"):
        tag = f"probe/length_{curve}"
        logged = {int(row["step"]): float(row[tag]) for row in rows if row.get(tag, "") != ""}
        assert logged and logged == {int(row["step"]): float(row[curve]) for row in expected}


def test_the_command_runs_twice_and_resumes_with_several_loggers(data, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    loggers = [f"--trainer.logger+={__name__}.Service", "--trainer.logger.key=secret"]
    loggers += ["--trainer.logger+=CSVLogger", f"--trainer.logger.save_dir={tmp_path}"]
    arguments = [*finetuning(data), *loggers, *into(tmp_path)]
    service, folder = run([*arguments, "--trainer.max_steps=1"]).trainer.loggers[0], run_of(tmp_path)
    assert_has_the_probe(service.rows, folder)
    assert_has_the_probe(list(csv.DictReader((folder / "metrics.csv").open())), folder)
    for given in (service.hyperparameters, yaml.safe_load((folder / "hparams.yaml").read_text())):
        assert (given["model"]["learning_rate"], given["global_batch"]) == (0.01, 4) and "secret" not in str(given)

    again = run([*arguments, "--trainer.max_steps=2"]).trainer
    assert again.ckpt_path == str(folder / "checkpoints/last.ckpt") and not list(here.iterdir())
    assert all((run_of(tmp_path, n) / name).exists() for n in (0, 1) for name in ("export", "config.yaml"))


@pytest.mark.parametrize("first", ["service", "csv"])
def test_a_trainer_from_python_does_the_same(tiny, data, tmp_path, monkeypatch, first):
    monkeypatch.chdir(tmp_path)
    for number in (0, 1):
        service, table = Service(), CSVLogger("tables")
        probe = CtxAugProbe({"length": Knobs(code=Code(["do you"]))}, Decoding(max_new_tokens=3))
        loggers = [service, table] if first == "service" else [table, service]
        callbacks = [probe, Checkpoints(), Export()]
        trainer = Trainer(default_root_dir="root", logger=loggers, callbacks=callbacks, max_steps=1, **QUIET)
        trainer.fit(FineTuner(tiny("bart", layers=1), learning_rate=0.02), DialogueData(str(data), batch_size=3))
        assert_has_the_probe(service.rows, run_of(tmp_path / "root", number))
        given = service.hyperparameters
        assert (given["model"]["learning_rate"], given["data"]["batch_size"]) == (0.02, 3)
    assert {path.name for path in tmp_path.iterdir()} == {"root", "tables"}


def test_without_a_logger_a_second_run_leaves_the_first_ones_files(tiny, data, tmp_path):
    def trained(steps):
        callbacks = [Checkpoints(), Export()]
        trainer = Trainer(default_root_dir=tmp_path, logger=False, callbacks=callbacks, max_steps=steps, **QUIET)
        trainer.fit(FineTuner(tiny("bart", layers=1)), DialogueData(str(data), batch_size=3))
        return {path: path.read_bytes() for path in run_folder(trainer).rglob("*") if path.is_file()}

    first, second = trained(1), trained(2)
    assert run_of(tmp_path) / "checkpoints/last.ckpt" in first and len(first) == len(second)
    assert all(path.read_bytes() == content for path, content in first.items())


@pytest.mark.parametrize("logger", [False, True])
def test_each_predict_keeps_its_own_responses(tiny, data, tmp_path, logger):
    one, other = (
        Trainer(default_root_dir=tmp_path, logger=logger, callbacks=PredictionWriter(), **QUIET) for _ in "ab"
    )
    for seed, trainer in enumerate([one, one, other]):
        module = FineTuner(tiny("bart", layers=1), layout="kew2023", seed=seed, decoding=Decoding(max_new_tokens=2))
        trainer.predict(module, DialogueData(str(data), limit=1))
    assert [json.loads((run_of(tmp_path, n) / "responses.jsonl").read_text())["seed"] for n in range(3)] == [0, 1, 2]


def test_a_trainer_with_nothing_to_write_makes_no_folder(tiny, data, tmp_path):
    trainer = Trainer(default_root_dir=tmp_path, logger=False, enable_checkpointing=False, max_steps=1, **QUIET)
    trainer.fit(FineTuner(tiny("bart", layers=1)), DialogueData(str(data), batch_size=3))
    assert trainer.global_step == 1 and not list(tmp_path.iterdir())


def test_our_callbacks_refuse_another_module(tmp_path):
    trainer = Trainer(default_root_dir=tmp_path, callbacks=Patience(1), max_steps=1, **QUIET)
    with pytest.raises(InputError, match="needs a Seq2SeqModule, not a BoringModel"):
        trainer.fit(BoringModel())

"""The configs and runs of version 0.2.0 work in a project that has a `callbacks/` and a `datamodules/` of its own."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from seqknobs.callbacks import Checkpoints, CtxAugProbe, Patience
from seqknobs.classes import import_class
from seqknobs.cli.arguments import parse
from seqknobs.cli.main import run
from seqknobs.cli.migration import migrated
from seqknobs.datamodules.objectives import OBJECTIVES, FullInfilling, Mixture, SentencePermutation
from seqknobs.files.shipped import ROOT
from seqknobs.study.config import Study
from tests.commands import last_of, run_of
from tests.fixtures.make_runs import MIXTURE, write_inputs
from tests.tiny import read_lines

STOPPED = Path(__file__).parents[1] / "fixtures/format1/stopped"
RECORDED = json.loads((STOPPED / "recorded.json").read_text())
PACKAGES = ("callbacks", "datamodules", "lightning_modules")
OWN_CALLBACK = "from lightning import Callback\nclass {}(Callback):\n    pass\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with the data, the two stopped runs and the user's packages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry and Path(entry).resolve() != ROOT.resolve()])
    write_inputs()
    for name in ("finetune", "pretrain"):
        shutil.copytree(STOPPED / name, run_of(tmp_path / name))
    write("callbacks/__init__.py", OWN_CALLBACK.format("Mine"))
    write("datamodules/text.py", "class Tweets: ...")
    yield tmp_path
    for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
        del sys.modules[name]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def config_of(name, version=0):
    return f"--config={run_of(Path(name), version) / 'config.yaml'}"


def assert_ends_as_recorded(name):
    ends = last_of(Path(name))["watched"]
    assert ends.keys() == RECORDED[name].keys()
    for member, recorded in RECORDED[name].items():
        assert ends[member]["validations"] == [pytest.approx(v, rel=1e-3, abs=1e-4) for v in recorded["validations"]]


@pytest.mark.parametrize("name", ["finetune", "pretrain"])
@pytest.mark.parametrize("resume", [[], ["--ckpt_path=last"]])
def test_a_run_resumes_or_runs_again_to_the_end_that_it_would_have_had(project, name, resume):
    trainer = run(["fit", config_of(name), *resume]).trainer
    assert bool(trainer.ckpt_path) == bool(resume)
    assert_ends_as_recorded(name)


def test_a_run_resumes_with_a_config_that_has_todays_paths(project):
    text = (STOPPED / "pretrain/config.yaml").read_text()
    write("today.yaml", text.replace("class_path: ", "class_path: seqknobs."))
    assert run(["fit", "--config=today.yaml", "--ckpt_path=last", "--trainer.max_steps=5"]).trainer.ckpt_path


def test_the_callbacks_get_their_state_back(project):
    """The run stopped at step 5. Its probes and its best model are from before, so only the state has them."""
    step = last_of(Path("finetune"))["global_step"]
    trainer = run(
        [
            "fit",
            config_of("finetune"),
            "--ckpt_path=last",
            f"--trainer.max_steps={step}",
            "--trainer.limit_val_batches=0",
        ]
    ).trainer
    kinds = {type(callback): callback for callback in trainer.callbacks}
    assert [row[0] for row in kinds[CtxAugProbe].history[""]] == [0, 1, 3, step]
    best = Path(kinds[Checkpoints].best_model_path)
    assert best.is_relative_to(run_of(project / "finetune", 1).resolve())
    assert best.read_bytes() == (STOPPED / "finetune/checkpoints/best.ckpt").read_bytes()
    assert kinds[Patience].validations == 9


@pytest.mark.parametrize(
    ("command", "config"),
    [("validate", "finetune/config"), ("validate", "validate"), ("test", "test"), ("predict", "predict")],
)
def test_the_other_subcommands_give_what_they_gave(project, command, config):
    trainer = run([command, f"--config={STOPPED / config}.yaml", "--ckpt_path=last"]).trainer
    assert {name: value.item() for name, value in trainer.callback_metrics.items()} == pytest.approx(RECORDED[command])
    if command == "predict":
        assert read_lines(run_of(Path("finetune"), 1) / "responses.jsonl") == read_lines(STOPPED / "responses.jsonl")


def test_a_users_class_with_the_path_of_one_of_ours_stays_theirs(project):
    write("callbacks/export.py", OWN_CALLBACK.format("Export"))
    write("callbacks/__init__.py", "from callbacks.export import *")
    given = {"trainer": {"callbacks": ["callbacks.Export", {"class_path": "callbacks.export.Export"}]}}
    write("own.yaml", yaml.dump(given | {"data": "data.yaml"}))
    write("data.yaml", yaml.dump(yaml.safe_load((STOPPED / "finetune/config.yaml").read_text())["data"]))
    trainer = run(["fit", config_of("finetune"), "--config=own.yaml", "--trainer.max_steps=1"]).trainer
    modules = [type(callback).__module__ for callback in trainer.callbacks]
    assert modules.count("callbacks.export") == 2 and "seqknobs.callbacks.probe" in modules


def test_a_users_module_that_fails_to_import_is_not_replaced_by_ours(project):
    write("datamodules/text.py", "import not_installed\nclass TextData: ...")
    with pytest.raises(SystemExit, match=r"your datamodules\.text raised ModuleNotFoundError.*not_installed"):
        run(["fit", config_of("pretrain")])


def test_a_studys_config_keeps_its_objective(project):
    write("study.yaml", yaml.dump({"out": "out", "corpus": "books", "conditions": {"mixed": {"objective": MIXTURE}}}))
    found = parse(Study, "study", ["--config=study.yaml"]).conditions["mixed"].objective
    assert found == Mixture((FullInfilling(), SentencePermutation()), (1, 2))


@pytest.mark.parametrize("in_the_checkout", [False, True])
def test_every_class_that_a_config_could_name_is_found(project, monkeypatch, in_the_checkout):
    if in_the_checkout:
        monkeypatch.chdir(ROOT)
    paths = [f"datamodules.objectives.{type(objective).__name__}" for objective in OBJECTIVES.values()]
    paths += [f"callbacks.{name}" for name in ("Checkpoints", "CtxAugProbe", "Export", "Patience", "PredictionWriter")]
    paths += ["callbacks.probe.CtxAugProbe", "lightning_modules.denoiser.Denoiser", "datamodules.text.TextData"]
    for path in paths:
        assert import_class(migrated(path)).__module__.startswith("seqknobs.")
    assert migrated(["callbacks.Mine", "my.callbacks.Export"]) == ["callbacks.Mine", "my.callbacks.Export"]

"""A run is not resumed on other data, or from another model, than it began with."""

import shutil

import pytest
from lightning import Trainer

from seqknobs import InputError
from seqknobs.cli.main import run
from seqknobs.datamodules.dialogue import DialogueData
from seqknobs.files.shipped import ROOT
from seqknobs.lightning_modules import FineTuner
from tests.callbacks.test_best_model import QUIET
from tests.commands import fit, run_of
from tests.small_runs import into, pretraining
from tests.tiny import read_lines, write_lines


@pytest.fixture(scope="module")
def checkpoint(tiny, data, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"), tiny("bart", layers=1), data) / "checkpoints/last.ckpt"


def rewrite(path, change):
    write_lines(path, change(read_lines(path)))


def new_targets(lines):
    return [line | {"target": "the red fox"} for line in lines]


@pytest.mark.parametrize(
    ("split", "change", "named"),
    [
        ("valid", lambda lines: [*lines[:-1], lines[-1] | {"knowledge": "new"}], ": the valid inputs. "),
        ("train", lambda lines: lines[1:], ": the number of train examples, "),
        ("train", lambda lines: lines[::-1], ": the train inputs, the train targets. "),
        ("test", new_targets, None),
    ],
)
def test_a_trainer_from_python_says_what_changed(checkpoint, tiny, data, tmp_path, split, change, named):
    rewrite((moved := shutil.copytree(data, tmp_path / "data")) / f"{split}.jsonl", change)
    trainer = Trainer(default_root_dir=tmp_path, max_steps=4, **QUIET)
    parts = FineTuner(tiny("bart", layers=1)), DialogueData(str(moved), batch_size=4)
    if named:
        with pytest.raises(InputError, match=named):
            trainer.fit(*parts, ckpt_path=checkpoint)
    else:
        trainer.fit(*parts, ckpt_path=checkpoint)
        assert trainer.global_step == 4


def test_last_refuses_new_targets_and_a_new_starting_model(checkpoint, tiny, data, tmp_path):
    start = shutil.copy(checkpoint, tmp_path / "start.ckpt")
    own = shutil.copytree(data, tmp_path / "data")
    folder = fit(tmp_path, start, own)
    rewrite(own / "train.jsonl", new_targets)
    with pytest.raises(SystemExit, match=r"changed since it was saved: the train targets\."):
        fit(tmp_path, start, own, "--ckpt_path=last")
    shutil.copy(data / "train.jsonl", own)
    shutil.copy(folder / "checkpoints/last.ckpt", start)
    with pytest.raises(SystemExit, match=r"start\.ckpt, which it started from, has other weights"):
        fit(tmp_path, start, own, "--ckpt_path=last")
    assert list(tmp_path.rglob("export")) == [run_of(tmp_path) / "export"]


def test_last_refuses_a_changed_corpus_but_not_a_touched_one(tmp_path):
    books = shutil.copytree(ROOT / "sample/books", tmp_path / "books")
    arguments = [*pretraining(None), f"--data.root={books}", "--trainer.max_steps=1", *into(tmp_path)]
    run(arguments)
    (books / "01.txt").touch()
    run(arguments)
    (books / "01.txt").write_text((books / "01.txt").read_text().replace(" the ", " a "))
    with pytest.raises(SystemExit, match="changed since it was saved: the corpus"):
        run(arguments)

"""Files that versions 0.1.0 and 0.2.0 wrote still open, far from where they were made. Newer ones are refused."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from seqknobs import InputError, Steerer
from seqknobs.checkpoints import storage
from seqknobs.cli.main import run
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule
from tests.commands import fit, pretrain
from tests.fixtures import make_plain
from tests.fixtures.make_format1 import FIT, MINI, PRETRAIN, STUDY, behaviour, validations, write_data

FORMAT1 = Path(__file__).parents[1] / "fixtures/format1"
RECORDED = json.loads((FORMAT1 / "recorded.json").read_text())


@pytest.fixture
def moved(tmp_path):
    return shutil.copytree(FORMAT1, tmp_path / "another machine")


def close_to(recorded):
    return [pytest.approx(validation, rel=1e-3, abs=1e-4) for validation in recorded]


def change_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_what_we_write_is_plain_data_of_a_format_that_older_versions_refuse(tmp_path):
    """They would ignore its decoding. A change to these notes needs a new format too."""
    written = fit(tmp_path, None, write_data(tmp_path / "data"), f"--model.mini={MINI}", "--trainer.max_steps=1")
    saved = torch.load(written / "checkpoints/last.ckpt", weights_only=True)["seqknobs"]
    exported = json.loads((written / "export/config.json").read_text())["seqknobs"]
    assert saved["format"] == exported["format"] == 2
    notes = {"format", "layout", "variant", "origin", "decoding", "unsupported_decoding", "foreign_prompt", "mini"}
    assert exported.keys() == notes == saved.keys() - {"config", "vocabulary", "trained_on"}


@pytest.mark.parametrize("name", ["best.ckpt", "export"])
def test_a_plain_model_keeps_its_scores_and_its_decoding_through_another_export(moved, name, tmp_path):
    """An export has the decoding of its run, and a checkpoint the default of its time."""
    recorded = json.loads((moved / "plain/recorded.json").read_text())[name]
    storage.export(storage.load(moved / "plain" / name), tmp_path / "again")
    for found in map(make_plain.behaviour, (moved / "plain" / name, tmp_path / "again")):
        assert found["responses"] == recorded["responses"]
        assert found["scores"] == pytest.approx(recorded["scores"], rel=1e-5)


@pytest.mark.parametrize("name", ["last.ckpt", "export"])
def test_a_model_gives_what_it_gave(moved, name):
    found = behaviour(moved / name)
    assert found["responses"] == RECORDED[name]["responses"]
    assert found["scores"] == pytest.approx(RECORDED[name]["scores"], rel=1e-5)


def test_a_checkpoint_resumes_to_the_end_that_its_run_would_have_had(moved, tmp_path):
    resumed = fit(tmp_path, "gone/by/now", write_data(tmp_path / "data"), *FIT, f"--ckpt_path={moved / 'last.ckpt'}")
    assert validations(resumed) == close_to(RECORDED["validations"])
    assert (resumed / "probe.csv").read_text() == RECORDED["probe"]


def test_pretraining_on_one_process_keeps_its_order_and_noise(tmp_path):
    assert validations(pretrain(tmp_path, *PRETRAIN)) == close_to(RECORDED["pretraining"])


def test_a_study_is_not_trained_again_and_its_model_evaluates_as_before(moved, monkeypatch):
    monkeypatch.setattr(Seq2SeqModule, "setup", lambda *_: pytest.fail("trained"))
    (before,) = run(["study", *STUDY, f"--out={moved / 'study'}"]).models
    (job,) = moved.glob("study/evaluate/*")
    shutil.rmtree(job)
    (after,) = run(["study", *STUDY, f"--out={moved / 'study'}"]).models
    assert after.values["questions"]["ppl_r"] == pytest.approx(before.values["questions"]["ppl_r"], rel=1e-4)


def test_newer_formats_are_refused(moved, tmp_path):
    saved = torch.load(moved / "last.ckpt", weights_only=True)
    saved["seqknobs"]["format"] = 99
    torch.save(saved, moved / "last.ckpt")
    change_json(moved / "export/config.json", lambda config: config | {"seqknobs": config["seqknobs"] | {"format": 99}})
    for path in moved.glob("study/*/*/result.json"):
        change_json(path, lambda result: result | {"format": 99})
    for name in ("last.ckpt", "export"):
        with pytest.raises(InputError, match="format 99, newer"):
            Steerer.load(moved / name)
    with pytest.raises(SystemExit, match="format 99, newer"):
        fit(tmp_path, None, write_data(tmp_path / "data"), *FIT, f"--ckpt_path={moved / 'last.ckpt'}")
    with pytest.raises(SystemExit, match="format 99, newer"):
        run(["study", *STUDY, f"--out={moved / 'study'}"])

"""Files that version 0.1.0 wrote still open, far from where they were made. Newer ones are refused."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from lightning_modules.learner import Learner
from seqknobs import InputError, Steerer
from seqknobs_lab.main import run
from tests.commands import fit, pretrain
from tests.fixtures.make_format1 import FIT, PRETRAIN, STUDY, behaviour, validations, write_data

FORMAT1 = Path(__file__).parent / "fixtures/format1"
RECORDED = json.loads((FORMAT1 / "recorded.json").read_text())


@pytest.fixture
def moved(tmp_path):
    return shutil.copytree(FORMAT1, tmp_path / "another machine")


def close_to(recorded):
    return [pytest.approx(validation, rel=1e-3, abs=1e-4) for validation in recorded]


def change_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_the_checkpoints_hold_plain_data_of_format_1():
    formats = [torch.load(path, weights_only=True)["seqknobs"]["format"] for path in FORMAT1.rglob("*.ckpt")]
    assert formats == [1, 1]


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
    monkeypatch.setattr(Learner, "setup", lambda *_: pytest.fail("trained"))
    (before,) = run(["study", *STUDY, f"--out={moved / 'study'}"]).models
    (job,) = moved.glob("study/evaluate/*")
    shutil.rmtree(job)
    (after,) = run(["study", *STUDY, f"--out={moved / 'study'}"]).models
    assert after.values["questions"]["ppl_r"] == pytest.approx(before.values["questions"]["ppl_r"], rel=1e-4)


def test_newer_formats_are_refused(moved, tmp_path):
    saved = torch.load(moved / "last.ckpt", weights_only=True)
    saved["seqknobs"]["format"] = 2
    torch.save(saved, moved / "last.ckpt")
    change_json(moved / "export/config.json", lambda config: config | {"seqknobs": config["seqknobs"] | {"format": 2}})
    for path in moved.glob("study/*/*/result.json"):
        change_json(path, lambda result: result | {"format": 2})
    for name in ("last.ckpt", "export"):
        with pytest.raises(InputError, match="format 2, newer"):
            Steerer.load(moved / name)
    with pytest.raises(SystemExit, match="format 2, newer"):
        fit(tmp_path, None, write_data(tmp_path / "data"), *FIT, f"--ckpt_path={moved / 'last.ckpt'}")
    with pytest.raises(SystemExit, match="format 2, newer"):
        run(["study", *STUDY, f"--out={moved / 'study'}"])

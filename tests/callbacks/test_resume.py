"""Stopping and resuming within one process, and the folders that runs leave."""

import itertools
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from lightning import Callback

from seqknobs.callbacks import CtxAugProbe
from seqknobs.cli.main import run
from seqknobs.lightning_modules.folders import new_folder
from tests.commands import assert_same_end, last_of, newest_run, run_of, scalars
from tests.jobs import fault
from tests.small_runs import QUIET, finetuning, into, pretraining


class Everywhere(Callback):
    """Signals once in every optimizer step, or once in every validation."""

    seen = set()  # noqa: RUF012

    def __init__(self, hook: str):
        setattr(self, hook, self.signal_once)

    def signal_once(self, trainer, *_):
        place = trainer.default_root_dir, trainer.global_step, trainer.fit_loop.batch_idx
        if place not in self.seen and (trainer.validating or trainer.fit_loop.batch_idx % 2):
            self.seen.add(place)
            signal.raise_signal(signal.SIGTERM)


def stopped(*arguments):
    with pytest.raises(SystemExit) as end:
        run([*arguments])
    assert end.value.code == 143 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.fixture(scope="module")
def straight(data, tmp_path_factory):
    run([*finetuning(data), *into(root := tmp_path_factory.mktemp("straight"))])
    return root


@pytest.mark.parametrize(
    ("hook", "options"),
    [
        ("on_train_batch_start", []),
        ("on_validation_start", []),
        # Validations in the middle of a step, and one after the last of `max_steps`.
        ("on_validation_start", ["--trainer.max_steps=4", "--trainer.val_check_interval=3"]),
        ("on_validation_start", ["--trainer.max_epochs=30", "--patience=1", "--model.learning_rate=2"]),
    ],
)
def test_a_run_stopped_again_and_again_ends_as_a_straight_one(data, tmp_path, hook, options):
    arguments = [*finetuning(data), *options, "--trainer.log_every_n_steps=1"]
    run([*arguments, *into(tmp_path / "straight")])
    arguments += [f"--trainer.callbacks={__name__}.Everywhere", f"--trainer.callbacks.hook={hook}"]
    for stops in itertools.count():
        try:
            run([*arguments, *into(tmp_path)])
            break
        except SystemExit as end:
            assert end.code == 143 and stops < 30
    assert stops > 1
    assert_same_end(tmp_path / "straight", tmp_path)
    assert (
        scalars(newest_run(tmp_path), "valid/loss").items()
        <= scalars(run_of(tmp_path / "straight"), "valid/loss").items()
    )
    # Submitted once more, a finished run trains no further, even one that stopped early.
    run([*arguments, *into(tmp_path)])
    assert_same_end(tmp_path / "straight", tmp_path)


def test_a_signal_in_the_middle_of_accumulation_saves_the_step_before(straight, data, tmp_path):
    stopped(*finetuning(data), *into(tmp_path), *fault("SIGTERM", "on_before_backward", step=1))
    assert last_of(tmp_path)["global_step"] == 1
    run([*finetuning(data), *into(tmp_path)])
    assert_same_end(straight, tmp_path)


def test_a_signal_in_the_probe_does_not_wait_for_its_end(straight, data, tmp_path, monkeypatch):
    responses = CtxAugProbe._responses

    def signalled(probe, trainer, *arguments):
        if trainer.global_step == 6:
            signal.raise_signal(signal.SIGTERM)
        return responses(probe, trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(CtxAugProbe, "_responses", signalled)
        stopped(*finetuning(data), *into(tmp_path))
    saved = last_of(tmp_path)
    assert (saved["global_step"], saved["callbacks"]["CtxAugProbe"]["probed_step"]) == (6, 4)
    run([*finetuning(data), *into(tmp_path)])
    assert_same_end(straight, tmp_path)


def test_a_resume_may_split_the_global_batch_differently_and_reuses_the_corpus(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("SEQKNOBS_CACHE", str(tmp_path / "cache"))
    arguments = [*pretraining(None), "--model.dropout=0"]
    run([*arguments, *into(tmp_path / "straight")])
    stopped(*arguments, *into(tmp_path), *fault("SIGTERM", "on_train_batch_start", step=3))
    run([*arguments, "--data.batch_size=1", "--trainer.accumulate_grad_batches=4", *into(tmp_path)])
    ends = [last_of(root)["watched"][""]["validations"][-1] for root in (tmp_path / "straight", tmp_path)]
    assert ends[0] == pytest.approx(ends[1], abs=1e-3) and "repeat or skip" not in caplog.text
    run([*arguments, "--data.batch_size=3", *into(tmp_path)])
    assert "had 4 examples and now has 6" in caplog.text
    assert len(list(tmp_path.glob("cache/corpora/*/summary.json"))) == 1


def test_a_moved_run_keeps_its_best(data, tmp_path):
    arguments = [*finetuning(data), "--trainer.max_epochs=30", "--model.learning_rate=2"]
    run([*arguments, "--patience=1", *into(tmp_path / "old")])
    best = (run_of(tmp_path / "old") / "export/model.safetensors").read_bytes()
    moved, steps = shutil.move(tmp_path / "old", tmp_path / "new"), last_of(tmp_path / "new")["global_step"]
    run([*arguments, "--patience=1", *into(moved)])
    assert (run_of(moved, 1) / "export/model.safetensors").read_bytes() == best
    # The flag wins over the patience that the run had.
    run([*arguments, "--patience=2", *into(moved)])
    assert last_of(moved)["global_step"] > steps


def test_checkpoints_count_optimizer_steps_under_accumulation(data, tmp_path, monkeypatch):
    steps, save = [], torch.save
    monkeypatch.setattr(torch, "save", lambda saved, path: (steps.append(saved["global_step"]), save(saved, path)))
    run([*finetuning(data), "--checkpoints.every_n_steps=2", "--trainer.limit_val_batches=0", *into(tmp_path)])
    assert steps == [2, 4, 6]


@pytest.mark.parametrize("logger", ["true", "false"])
def test_every_command_runs_twice_and_overwrites_nothing(data, tmp_path, logger, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "0", "SLURM_JOB_NAME": "requeued"}.items():
        monkeypatch.setenv(name, value)
    shared, before = [f"--trainer.default_root_dir={tmp_path}", f"--trainer.logger={logger}"], {}
    commands = [[*finetuning(data), "--trainer.max_steps=1"]]
    commands += [[name, *QUIET, f"--data.root={data}", "--ckpt_path=last"] for name in ("validate", "test", "predict")]
    for arguments in commands * 2:
        run([*arguments, *shared])
        after = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        assert before.items() < after.items()
        before = after


def test_jobs_that_start_together_get_folders_of_their_own(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(new_folder, [tmp_path] * 64))) == 64


def test_what_cannot_be_resumed_is_refused(straight, data, tmp_path):
    root = shutil.copytree(straight, tmp_path / "root")
    for arguments, cause in [
        ([*finetuning(data), "--model.learning_rate=0.5", *into(root)], "`model.learning_rate` 0.01, not 0.5"),
        ([*pretraining(data), *into(root)], "'FineTuner', not 'Denoiser'"),
        ([*finetuning(data), *into(root), f"--ckpt_path={run_of(root) / 'checkpoints/best.ckpt'}"], "only weights"),
        (["test", *QUIET, f"--data.root={data}", *into(tmp_path)], "No run in"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            run(arguments)

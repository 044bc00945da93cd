"""However a run ends and whatever callbacks it has, its last step is validated and its best model is exported."""

import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from seqknobs import Steerer
from seqknobs.callbacks import Checkpoints, Export
from seqknobs.cli.main import run
from seqknobs.datamodules.dialogue import DialogueData
from seqknobs.lightning_modules import FineTuner
from tests.commands import assert_same_end, fit, last_of, run_of, scalars
from tests.jobs import fault
from tests.small_runs import finetuning, into
from tests.tiny import dialogues

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


class Spoil(Callback):
    """Makes the second epoch's model the worse one."""

    def on_train_batch_start(self, trainer, pl_module, *_):
        if trainer.current_epoch:
            pl_module.model.head.bias.data.normal_(std=5)


class StopAfterEpoch(Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        trainer.should_stop = True


def exported_loss(folder):
    return -torch.cat(Steerer.load(folder / "export").score(dialogues(7, 1))).mean().item()


def trained(model, data, root, **options):
    """The validations of a run from Python, whose epochs have four steps."""
    module = FineTuner(model, learning_rate=1e-3)
    Trainer(default_root_dir=root, **QUIET, **options).fit(module, DialogueData(str(data), batch_size=8))
    return {validation["step"]: validation["loss"] for validation in module.active_histories[0].validations}


def test_the_command_exports_the_best_beside_a_users_checkpoints(tiny, data, tmp_path):
    theirs = ["--trainer.callbacks+=ModelCheckpoint", f"--trainer.callbacks+={__name__}.Spoil"]
    folder = fit(tmp_path, tiny("bart", layers=1), data, *theirs, "--trainer.max_steps=10")
    first, second = scalars(folder, "valid/loss").values()
    assert first < second and exported_loss(folder) == pytest.approx(first, rel=1e-4)


@pytest.mark.parametrize(
    ("callbacks", "files"),
    [
        (lambda: [ModelCheckpoint(filename="best"), Checkpoints()], 3),
        (lambda: [ModelCheckpoint()], 2),
        (list, 0),
    ],
)
def test_any_trainer_exports_the_best(tiny, data, tmp_path, callbacks, files):
    options = {"callbacks": [*callbacks(), Spoil(), Export()], "enable_checkpointing": bool(files)}
    losses = trained(tiny("bart", layers=1), data, tmp_path, max_epochs=2, **options)
    assert losses[4] < losses[8] and exported_loss(run_of(tmp_path)) == pytest.approx(losses[4], rel=1e-4)
    assert len(list(tmp_path.rglob("*.ckpt"))) == files


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"max_epochs": 1, "val_check_interval": 3}, [3, 4]),
        ({"max_epochs": 2, "val_check_interval": 5, "check_val_every_n_epoch": None}, [5, 8]),
        ({"max_epochs": 3, "val_check_interval": 5}, [5, 10, 12]),
        ({"max_steps": 7, "val_check_interval": 3}, [3, 7]),
        ({"max_steps": 6, "val_check_interval": 1000}, [6]),
        ({"max_epochs": 3, "check_val_every_n_epoch": 2}, [8, 12]),
        ({"max_steps": 2, "check_val_every_n_epoch": 2}, [2]),
        ({"max_epochs": 9, "val_check_interval": 3, "callbacks": [StopAfterEpoch()]}, [3, 4]),
        ({"max_epochs": 1}, [4]),
    ],
)
def test_a_run_ends_with_one_validation(tiny, data, tmp_path, options, steps):
    options = options | {"callbacks": [*options.get("callbacks", ()), Export()]}
    losses = trained(tiny("bart", layers=1), data, tmp_path, **options)
    assert list(losses) == steps == [step + 1 for step in scalars(run_of(tmp_path), "valid/loss")]
    assert exported_loss(run_of(tmp_path)) == pytest.approx(losses[steps[-1]], rel=1e-4)


class Late(Callback):
    """Moves the clock of `max_time` on by a day in the third step."""

    def on_train_batch_start(self, trainer, *_):
        for timer in (callback for callback in trainer.callbacks if hasattr(callback, "time_remaining")):
            timer._offset += 86_400 * (trainer.global_step == 2)


@pytest.mark.parametrize(
    ("options", "step"), [([], 6), (["--trainer.max_time=00:01:00:00", f"--trainer.callbacks+={__name__}.Late"], 3)]
)
def test_the_last_validation_is_made_up_for_if_a_signal_cuts_it_short(data, tmp_path, options, step):
    arguments = [*finetuning(data), "--probe=null", "--trainer.check_val_every_n_epoch=5"]
    arguments += ["--trainer.accumulate_grad_batches=1", "--data.batch_size=3"]
    run([*arguments, *options, *into(tmp_path / "straight")])
    assert [done["step"] for done in last_of(tmp_path / "straight")["watched"][""]["validations"]] == [step]
    with pytest.raises(SystemExit, match="143"):
        run([*arguments, *fault("SIGTERM", "on_validation_start"), *options, *into(tmp_path)])
    run([*arguments, *options, *into(tmp_path)])
    assert_same_end(tmp_path / "straight", tmp_path)

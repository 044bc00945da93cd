"""The private names of Lightning and torch that training relies on. A failure here says which one an upgrade moved.

Most of them are assigned or overridden, which would go on without an error, and without an effect.
"""

import ast
import inspect
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest
import torch
from lightning import Trainer
from lightning.fabric.plugins.precision import precision
from lightning.pytorch import cli, loggers
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.strategies.launchers import _SubprocessScriptLauncher

from seqknobs.files.shipped import ROOT

_TRAINER = Trainer(accelerator="cpu", logger=False)
_EPOCH_LOOP = type(_TRAINER.fit_loop.epoch_loop)
OWNERS = {
    "callbacks/loop_state.py": {
        "_batches_that_stepped": [_EPOCH_LOOP],
        "_should_accumulate": [_EPOCH_LOOP],
        "_should_check_val_fx": [_EPOCH_LOOP],
        "_data_fetcher": [type(_TRAINER.fit_loop)],
        "_has_run": [type(_TRAINER.validate_loop)],
    },
    "callbacks/required.py": {"_start_method": [DDPStrategy]},
    "callbacks/signals.py": {
        "_signal_connector": [Trainer],
        "register_signal_handlers": [Trainer],
        "procs": [_SubprocessScriptLauncher],
    },
    "lightning_modules/folders.py": {
        "_version": ["lightning.fabric.loggers.tensorboard", "lightning.fabric.loggers.csv_logs"],
        "_save_dir": [loggers.WandbLogger],
        "_wandb_init": [loggers.WandbLogger],
    },
    "lightning_modules/graphed_step.py": {
        "_warned_capturable_if_run_uncaptured": [torch.optim.Optimizer],
        "_dynamo": [],
        "optimize_ddp": ["torch._dynamo.config"],
        "_functorch": [],
        "force_non_lazy_backward_lowering": ["torch._functorch.config"],
    },
    "seqknobs/cli/trainer.py": {"_PRECISION_INPUT": [precision]},
    "seqknobs/cli/training.py": {
        "_default_root_dir": [Trainer],
        "_parse_ckpt_path": [cli.LightningCLI],
        "_prepare_subcommand_parser": [cli.LightningCLI],
        "_option_string_actions": ["argparse"],
    },
}
"""For each of our files, its private names, and the classes or modules whose source has to have each."""
_NOT_BORROWED = {"_make", "_replace", "_fit"}  # A NamedTuple's public methods, and one of the study's own.


@pytest.mark.parametrize(
    ("file", "name", "owner"),
    [(file, name, owner) for file, names in OWNERS.items() for name, owners in names.items() for owner in owners],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_private_name_is_where_it_was(file, name, owner):
    module = import_module(owner) if isinstance(owner, str) else inspect.getmodule(owner)
    source = Path(module.__file__).read_text(encoding="utf-8")
    assert re.search(rf"\b{name}\b", source), f"{module.__name__} has no {name} any more. Mend {file}."
    assert name in (ROOT / file).read_text()


def test_each_private_name_is_listed_and_is_used_in_one_file():
    users = defaultdict(set)
    for folder in ("callbacks", "lightning_modules", "seqknobs/study"):
        for path in [*(ROOT / folder).glob("*.py"), *(ROOT / "seqknobs/cli").glob("train*.py")]:
            for name in _borrowed_private_names(ast.parse(path.read_text())):
                users[name].add(path.relative_to(ROOT).as_posix())
    listed = {name: {file} for file, names in OWNERS.items() for name in names}
    assert users and users == {name: listed.get(name) for name in users}


def _borrowed_private_names(tree):
    """Those that the file imports, or reads or sets on another object than `self`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            name = node.name
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self":
            name = node.attr
        else:
            continue
        if re.match(r"_[^_]", name) and name not in _NOT_BORROWED:
            yield name

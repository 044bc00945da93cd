"""Kills, a full disk and a full GPU leave whole files and a clear message."""

import csv
import errno
import itertools
import random
import re
import signal
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from lxml import html
from tensorboard.plugin_util import markdown_to_safe_html

from seqknobs.checkpoints import storage
from seqknobs.cli.main import run
from seqknobs.lightning_modules.history import ValidationHistory
from seqknobs.lightning_modules.seq2seq import Seq2SeqModule
from tests.commands import assert_same_end, last_of, run_of
from tests.jobs import alone, fault, job, nodes
from tests.small_runs import QUIET, finetuning, into


def saving_often(data):
    return [*finetuning(data), "--checkpoints.every_n_steps=1"]


@pytest.fixture(scope="module")
def straight(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("straight")
    assert job(alone, *saving_often(data), *into(root))[0] == [0]
    return root


def saved_step(root, straight):
    """Of the newest checkpoint, after checking that every result below `root` is whole."""
    probe = list(csv.reader((run_of(straight) / "probe.csv").open()))
    for folder in root.glob("lightning_logs/*"):
        for model in [*folder.glob("checkpoints/*.ckpt"), *folder.glob("export")]:
            storage.load(model)
        for path in folder.glob("probe.csv"):
            rows = list(csv.reader(path.open()))
            assert len(rows) > 1 and rows == probe[: len(rows)]
    return last_of(root)["global_step"] if list(root.glob("*/*/checkpoints/last.ckpt")) else 0


def leftovers(root):
    return [path for path in root.glob("**/.partial-*/work/**/*") if path.is_file()]


def test_twenty_kills_at_random_moments_spoil_and_lose_nothing(straight, data, tmp_path):
    moments, kills = random.Random(0), 0
    for attempt in itertools.count():
        root, step = tmp_path / str(attempt), 0
        while True:
            killed = fault("killed_soon", "on_fit_start", amount=moments.uniform(0.01, 0.25)) * (kills < 20)
            (status,), printed = job(alone, *saving_often(data), *into(root), *killed)
            assert status in (0, -signal.SIGPROF), printed
            before, step = step, saved_step(root, straight)
            assert step >= before
            if not status:
                break
            kills += 1
        assert_same_end(straight, root)
        assert not leftovers(root)
        if kills == 20:
            break


@pytest.mark.parametrize(
    ("hook", "step", "size", "name"),
    [
        ("on_train_batch_start", 4, 20_000, "last.ckpt"),
        ("on_validation_end", 3, 20_000, "best.ckpt"),
        ("on_train_batch_start", 3, 70, "probe.csv"),
        ("on_fit_end", 6, 20_000, "export"),
    ],
)
def test_a_write_that_fails_or_is_killed_keeps_the_last_good_one(straight, data, tmp_path, hook, step, size, name):
    arguments = [*saving_often(data), "--trainer.logger=false"]
    for kind in ("full_disk", "killed_while_writing"):
        statuses, printed = job(alone, *arguments, *into(tmp_path / kind), *fault(kind, hook, step=step, amount=size))
        assert saved_step(tmp_path / kind, straight) == step
        if kind == "full_disk":
            assert statuses == [1] and re.search(rf"error: Cannot write .*{name}: ", printed), printed
            assert "Traceback" not in printed and not leftovers(tmp_path)
    assert statuses == [-signal.SIGXFSZ] and leftovers(tmp_path)
    assert job(alone, *arguments, *into(tmp_path / kind))[0] == [0] and not leftovers(tmp_path)
    assert_same_end(straight, tmp_path / kind)


def test_a_full_disk_ends_both_ranks(data, tmp_path):
    full = fault("full_disk", "on_train_batch_start", step=1, amount=20_000)
    statuses, printed = job(nodes, *saving_often(data), *into(tmp_path), *full)
    assert statuses == [1, 1] and "error: Cannot write" in printed and last_of(tmp_path)["global_step"] == 1


def test_a_full_disk_leaves_no_half_of_the_predictions(straight, data, tmp_path):
    arguments = ["predict", *QUIET, f"--ckpt_path={run_of(straight) / 'checkpoints/best.ckpt'}", f"--data.root={data}"]
    full = fault("full_disk", "on_predict_end", amount=500)
    statuses, printed = job(alone, *arguments, f"--trainer.default_root_dir={tmp_path}", *full)
    assert statuses == [1] and "responses.jsonl: " in printed and not list(tmp_path.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 GiB."), "(?s)Lower --data.batch_size.*2 GiB"),
        (OSError(errno.ENOSPC, "No space left on device", "events"), "Cannot write events: No space left"),
    ],
)
def test_a_full_device_in_a_step_ends_with_one_message(data, tmp_path, monkeypatch, error, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(Seq2SeqModule, "losses", fail)
    with pytest.raises(SystemExit, match=message):
        run([*finetuning(data), *into(tmp_path)])


@pytest.mark.parametrize("command", ["evaluate", "study"])
def test_the_flags_to_lower_are_the_commands_own(command, monkeypatch, capsys):
    def fail(_):
        raise torch.OutOfMemoryError

    with pytest.raises(SystemExit):
        run([command, "--help"])
    monkeypatch.setattr(import_module(f"seqknobs.cli.{command}"), "main", fail)
    with pytest.raises(SystemExit, match="out of memory") as end:
        run([command])
    named, offered = (set(re.findall(r"--[\w.]*\w", text)) for text in (end.value.code, capsys.readouterr().out))
    assert named and named <= offered


def test_users_text_stays_text_in_tensorboard(tmp_path):
    texts = ["<b>a</b> &amp; <img src=x>", "**a** [b](c) `d` \\*", "a\n\n# b\r\r- c\u2028\n```", "| a |\n|---|", "\ta"]
    shown = []
    board = SimpleNamespace(add_text=lambda tag, text, step: shown.append(text))
    ValidationHistory("", None, tmp_path, board).show("tag", [{"context": text, "plain": text} for text in texts], 0)
    page = html.fromstring(markdown_to_safe_html(shown[0]))
    assert {element.tag for element in page.iter()} == {"pre", "code"}
    assert all(page.text_content().count(" ".join(text.split())) >= 2 for text in texts)

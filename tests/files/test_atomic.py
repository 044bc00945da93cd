import errno
import os
import random
import re
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models

from seqknobs import InputError
from seqknobs.files.writing import atomic, write_text
from tests.forks import FORKS, kill, room_for, start, together


def write_folder(target, text):
    with atomic(target) as new:
        (new / "inner").mkdir(parents=True)
        for name in ("first", "inner/second"):
            (new / name).write_text(text)


def test_every_file_is_on_the_disk_before_the_rename(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, (tmp_path / "out").exists())))
    write_folder(tmp_path / "out", "text")
    assert sorted(synced) == sorted(((tmp_path / "out" / n).stat().st_ino, False) for n in ("first", "inner/second"))


def test_twenty_kills_leave_a_whole_file_and_no_pile_of_leftovers(tmp_path):
    def write_for_ever(started):
        for number in count():
            with atomic(target) as new, new.open("w") as file:
                started.set()
                for _ in range(100):
                    file.write(str(number % 10) * 10_000)

    target, chance, leftovers = tmp_path / "last.ckpt", random.Random(0), []
    write_text(target, "0" * 1_000_000)
    for _ in range(20):
        writer = start(write_for_ever, started := FORKS.Event())
        assert started.wait(60)
        time.sleep(chance.uniform(0, 0.02))
        kill(writer)
        text = target.read_text()
        assert text == text[0] * 1_000_000
        leftovers.append(len(list(tmp_path.glob(".partial-*/*/last.ckpt"))))
    assert max(leftovers) == 1


def test_a_live_writer_keeps_its_scratch_however_old_and_a_dead_one_does_not(tmp_path):
    def write_slowly():
        with atomic(tmp_path / "slow") as new:
            new.write_text("half")
            started.set()
            time.sleep(120)

    started = FORKS.Event()
    writer = start(write_slowly)
    assert started.wait(60)
    (scratch,) = tmp_path.iterdir()
    (never_locked := tmp_path / ".partial-old").mkdir()
    (about_to_lock := tmp_path / ".partial-new").mkdir()
    for folder in (scratch, never_locked):
        os.utime(folder, (0, 0))
    write_text(tmp_path / "other", "")
    kill(writer)
    assert [path.read_text() for path in scratch.rglob("slow")] == ["half"]
    write_text(tmp_path / "other", "")
    assert sorted(tmp_path.iterdir()) == [about_to_lock, tmp_path / "other"]


def test_writers_in_one_folder_do_not_disturb_each_other(tmp_path):
    with atomic(tmp_path / "outer") as new:
        new.write_text("kept")
        write_text(tmp_path / "inner", "")
    assert together(4, lambda: [write_text(tmp_path / "shared", "whole") for _ in range(50)]) == [0] * 4
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "outer": "kept",
        "inner": "",
        "shared": "whole",
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda path: path.write_bytes(bytes(4_000_000)),
        lambda path: torch.save(torch.zeros(1_000_000), path),
        lambda path: save_file({"weight": torch.zeros(1_000_000)}, path),
        lambda path: Tokenizer(models.WordLevel({"a" * 4_000_000: 0}, "a")).save(str(path)),
    ],
    ids=["python", "torch", "safetensors", "tokenizers"],
)
def test_a_full_disk_names_the_target_and_keeps_the_earlier_file(tmp_path, save):
    write_text(target := tmp_path / "weights", "earlier")
    message = re.escape(f"Cannot write {target}: ") + "(File too large|the disk is full)"
    with pytest.raises(InputError, match=message), room_for(2_000_000), atomic(target) as new:
        save(new)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_forbidden_place_names_the_target_and_other_errors_pass(tmp_path, monkeypatch):
    def forbid(*_, **__):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "out"):
        raise ZeroDivisionError
    assert not any(tmp_path.iterdir())
    monkeypatch.setattr(Path, "mkdir", forbid)
    with pytest.raises(InputError, match=r"Cannot write .*/out: Permission denied\.$"):
        write_text(tmp_path / "out", "")


def test_an_earlier_folder_is_set_aside_and_a_strange_one_is_left_alone(tmp_path):
    (tmp_path / "export").mkdir()
    for text in "abc":
        write_folder(tmp_path / "export", text)
    found = {path.name: (path / "first").read_text() for path in tmp_path.iterdir()}
    assert found == {"export.earlier-1": "a", "export.earlier-2": "b", "export": "c"}
    write_text(tmp_path / "papers" / "thesis.tex", "mine")
    with pytest.raises(InputError, match="papers: it holds other files"):
        write_folder(tmp_path / "papers", "d")
    with pytest.raises(InputError, match="papers: Is a directory"):
        write_text(tmp_path / "papers", "d")
    assert [path.name for path in (tmp_path / "papers").iterdir()] == ["thesis.tex"]

"""Writing files so that no reader ever sees half of one."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from seqknobs.files.scratch import WriteError, scratch_folder, writing
from seqknobs.logs import log


def cache_folder() -> Path:
    """Where downloads and prepared data are kept. All of it can be deleted."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "seqknobs")
    return Path(os.environ.get("SEQKNOBS_CACHE", default)).expanduser()


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a new folder at, which becomes `target` only if the block succeeds.

    An earlier file is replaced. An earlier folder is kept, as `NAME.earlier-N`.
    """
    with writing(target), scratch_folder(target.parent) as scratch:
        new = scratch / target.name
        yield new
        for path in new.rglob("*") if new.is_dir() else [new]:
            if path.is_file():
                # Otherwise a crash of the machine could leave an empty file under the final name.
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
        if new.is_dir() and target.is_dir() and any(target.iterdir()):
            _set_aside(target, new)
        new.replace(target)


def _set_aside(folder: Path, successor: Path) -> None:
    """Renames the earlier folder. If it were deleted, a crash before the new one is in place would leave neither."""
    if not any((folder / path.name).exists() for path in successor.iterdir()):
        raise WriteError(f"Cannot write {folder}: it holds other files. Give a new or empty folder.")
    names = (folder.with_name(f"{folder.name}.earlier-{n}") for n in count(1))
    earlier = folder.rename(next(name for name in names if not name.exists()))
    log.info("Moved the earlier %s to %s", folder.name, earlier)


def make_once(target: Path, make: Callable[[Path], object]) -> Path:
    """Returns `target`. If it is missing, one process writes it by calling `make` with a path, and the others wait."""
    if not target.exists():
        with turn_to_make(target):
            if not target.exists():
                with atomic(target) as new:
                    make(new)
    return target


def turn_to_make(target: Path) -> AbstractContextManager[object]:
    """Waits while another process makes `target`."""
    return locked(target.with_name(f"{target.name}.lock"), target, f"Waiting for another process to prepare {target}")


def locked(path: Path, target: Path, waiting: str, quiet_seconds: float = 5) -> AbstractContextManager[object]:
    """Takes the lock file that guards `target`. Logs `waiting` if another process holds it for `quiet_seconds`."""
    with writing(target):
        lock = FileLock(path)
        try:
            return lock.acquire(timeout=quiet_seconds)
        except Timeout:
            log.info(waiting)
            return lock.acquire()


def write_text(target: Path, text: str) -> None:
    with atomic(target) as path:
        path.write_text(text, encoding="utf-8", newline="")


def write_records(target: Path, records: Iterable[dict[str, Any]]) -> None:
    write_text(target, "".join(json.dumps(record) + "\n" for record in records))

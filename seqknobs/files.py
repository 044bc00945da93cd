"""Reading users' files, and writing ours so that no reader ever sees half of one."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from seqknobs.errors import InputError
from seqknobs.scratch import WriteError, scratch_folder, writing


def cache_folder() -> Path:
    """Where downloads and prepared data are kept. All of it can be deleted."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "seqknobs")
    return Path(os.environ.get("SEQKNOBS_CACHE", default)).expanduser()


def read_text(path: Path) -> str:
    """A UTF-8 file's text, without a byte order mark and with plain newlines."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error


def read_json(path: Path) -> Any:
    return _parse(read_text(path), path, first_line=1)


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file or a JSON array, after its place in the file for error messages."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        records = ((f"item {n}", item) for n, item in enumerate(_parse(text, path, first_line=1), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        records = ((f"line {n}", _parse(line, path, first_line=n)) for n, line in lines if line.strip())
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, {place}: expected a JSON object, got {record!r:.60}.")
        yield f"{path}, {place}", record


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}, column {error.colno}).") from error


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
                # Otherwise a crash of the machine could leave an empty file under the good name.
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
        if new.is_dir() and target.is_dir() and any(target.iterdir()):
            _set_aside(target, new)
        new.replace(target)


def _set_aside(folder: Path, successor: Path) -> None:
    """Two folders cannot swap in one step, so deleting the earlier one would risk having neither."""
    if not any((folder / path.name).exists() for path in successor.iterdir()):
        raise WriteError(f"Cannot write {folder}: it holds other files. Give a new or empty folder.")
    names = (folder.with_name(f"{folder.name}.earlier-{n}") for n in count(1))
    earlier = folder.rename(next(name for name in names if not name.exists()))
    logging.getLogger("seqknobs").info("Moved the earlier %s to %s", folder.name, earlier)


def write_text(target: Path, text: str) -> None:
    with atomic(target) as path:
        path.write_text(text, encoding="utf-8", newline="")


def write_records(target: Path, records: Iterable[dict[str, Any]]) -> None:
    write_text(target, "".join(json.dumps(record) + "\n" for record in records))

"""Temporary folders that are cleaned up even after a process is killed, and the error for a failed write."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from seqknobs.errors import InputError

_PREFIX = ".partial-"
_SECONDS_TO_LOCK = 3600
# torch, safetensors and tokenizers write in C++ and Rust, and raise errors of their own.
_FOREIGN_FAILURE = re.compile(r"\(os error (\d+)\)|PytorchStreamWriter failed writing|unexpected pos \d+ vs")


class WriteError(InputError, OSError):
    """A full disk, or a place that may not be written to."""


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turns a failed write into a message about `target`."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {target}: {error.strerror or error}.") from error
    except Exception as error:
        if not (failure := _FOREIGN_FAILURE.search(str(error))):
            raise
        reason = os.strerror(int(failure[1])) if failure[1] else "the disk is full or has failed"
        raise WriteError(f"Cannot write {target}: {reason}.") from error


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yields an empty temporary folder below `parent`, after removing any that killed processes left there."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in list(parent.glob(f"{_PREFIX}*")):
        with suppress(OSError):  # It is in use, is another user's, or has just gone.
            _remove_if_abandoned(other)
    own = Path(tempfile.mkdtemp(dir=parent, prefix=_PREFIX))
    try:
        with FileLock(own / "lock"):
            (own / "work").mkdir()
            try:
                yield own / "work"
            finally:
                shutil.rmtree(own / "work", ignore_errors=True)
    finally:
        shutil.rmtree(own, ignore_errors=True)


def _remove_if_abandoned(scratch: Path) -> None:
    """The system frees a killed process's lock. Until `work` exists, the owner may not have taken the lock yet."""
    if (scratch / "work").exists() or scratch.stat().st_mtime < time.time() - _SECONDS_TO_LOCK:
        with FileLock(scratch / "lock", timeout=0):
            shutil.rmtree(scratch / "work", ignore_errors=True)
        shutil.rmtree(scratch)

"""Processes that load and compile all at once, and are then timed one at a time. Outside `shared`, nothing waits.

A process holds a shared lock while it prepares, and the same lock alone from its turn to its end. An alarm kills one
that hangs in either part, which frees the lock.
"""

import fcntl
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

_FOLDER, _SECONDS = "SEQKNOBS_TURNS", "SEQKNOBS_TURN_SECONDS"


@contextmanager
def shared(folder: Path, seconds: int) -> Iterator[None]:
    """Processes that start in the block take turns. Each has `seconds` to prepare, and half of that for its turn."""
    os.environ |= {_FOLDER: str(folder), _SECONDS: str(seconds)}
    try:
        yield
    finally:
        del os.environ[_FOLDER], os.environ[_SECONDS]


def fallbacks(folder: Path) -> list[str]:
    """The warnings of processes that went on eagerly, whose times are then not those of the fast path."""
    lines = (line for log in sorted(folder.glob("*.log")) for line in log.read_text().splitlines())
    return list(dict.fromkeys(line for line in lines if "goes on without it" in line))


def begin() -> None:
    if _FOLDER in os.environ:
        logging.getLogger("seqknobs").addHandler(logging.FileHandler(Path(os.environ[_FOLDER], f"{os.getpid()}.log")))
        fcntl.flock(_lock(), fcntl.LOCK_SH)
        signal.alarm(int(os.environ[_SECONDS]))


@cache
def take_turn() -> None:
    """Waits until no other process is at work. The time limit does not run meanwhile."""
    if _FOLDER in os.environ:
        signal.alarm(0)
        fcntl.flock(_lock(), fcntl.LOCK_UN)
        fcntl.flock(_lock(), fcntl.LOCK_EX)
        signal.alarm(max(1, int(os.environ[_SECONDS]) // 2))


@cache
def _lock() -> IO[str]:
    return Path(os.environ[_FOLDER], "turn").open("a")

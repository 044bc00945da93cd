"""Our logger, and filters for Lightning's advertisements and the warnings that a user can do nothing about."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("seqknobs")

_WARNINGS = (
    "LightningCLI's args parameter",
    r"`isinstance\(treespec",
    "The number of training batches",
    "Be aware that when using `ckpt_path`",
    "To copy construct from a tensor",
)
_MESSAGES = ("Tip:", "TPU available", "to estimate number of stepping batches", "Seed set to")


def quieten_lightning() -> None:
    for start in _WARNINGS:
        warnings.filterwarnings("ignore", start)
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities.seed"):
        logging.getLogger(name).addFilter(_is_useful)


@contextmanager
def unlogged() -> Iterator[None]:
    """Only errors are logged in the block."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def _is_useful(record: logging.LogRecord) -> bool:
    return not any(message in record.getMessage() for message in _MESSAGES)

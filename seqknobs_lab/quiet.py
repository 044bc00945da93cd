"""Dropping Lightning's advertisements, and the warnings that a user can do nothing about."""

import logging
import warnings

_WARNINGS = (
    "LightningCLI's args parameter",
    r"`isinstance\(treespec",
    "The number of training batches",
    "Be aware that when using `ckpt_path`",
    "To copy construct from a tensor",
)
_MESSAGES = ("Tip:", "TPU available", "to estimate number of stepping batches")


def quieten_lightning() -> None:
    for start in _WARNINGS:
        warnings.filterwarnings("ignore", start)
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(_is_useful)


def _is_useful(record: logging.LogRecord) -> bool:
    return not any(message in record.getMessage() for message in _MESSAGES)

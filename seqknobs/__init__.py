"""Steer encoder-decoder models at generation time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqknobs.errors import InputError

if TYPE_CHECKING:
    from seqknobs.checkpoints.decoding import Decoding, DecodingChanges
    from seqknobs.generation.steerer import Steerer
    from seqknobs.steering.knobs import Code, Knobs, Mix
    from seqknobs.text.layout import Layout, LayoutChanges

__all__ = ["Code", "Decoding", "DecodingChanges", "InputError", "Knobs", "Layout", "LayoutChanges", "Mix", "Steerer"]

_MODULES = {
    "checkpoints.decoding": ("Decoding", "DecodingChanges"),
    "generation.steerer": ("Steerer",),
    "steering.knobs": ("Code", "Knobs", "Mix"),
    "text.layout": ("Layout", "LayoutChanges"),
}


def __getattr__(name: str) -> Any:
    # These import torch, which the many processes that prepare a corpus should not each load.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"seqknobs.{module}"), name)
    raise AttributeError(f"module 'seqknobs' has no attribute {name!r}")

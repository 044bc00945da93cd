"""Steer encoder-decoder models at generation time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqknobs.errors import InputError

if TYPE_CHECKING:
    from seqknobs.decoding import Decoding, DecodingChanges
    from seqknobs.knobs import Code, Knobs, Mix
    from seqknobs.layout import Layout, LayoutChanges
    from seqknobs.steerer import Steerer

__all__ = ["Code", "Decoding", "DecodingChanges", "InputError", "Knobs", "Layout", "LayoutChanges", "Mix", "Steerer"]


def __getattr__(name: str) -> Any:
    # These bring torch, which the many processes that prepare a corpus should not each load.
    if name not in __all__:
        raise AttributeError(f"module 'seqknobs' has no attribute {name!r}")
    module = "knobs" if name in ("Code", "Mix") else name.removesuffix("Changes").lower()
    return getattr(import_module(f"seqknobs.{module}"), name)

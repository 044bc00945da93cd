"""Steer encoder-decoder models at generation time."""

from seqknobs.decoding import Decoding
from seqknobs.errors import InputError
from seqknobs.knobs import Code, Knobs, Mix
from seqknobs.layout import Layout
from seqknobs.steerer import Steerer

__all__ = ["Code", "Decoding", "InputError", "Knobs", "Layout", "Mix", "Steerer"]

"""The model families. Each reads a Hugging Face config, and maps our weights' names to transformers'."""

from seqknobs.model.families.bart import BART, BLENDERBOT, MARIAN, MBART, PEGASUS
from seqknobs.model.families.family import Config, Family
from seqknobs.model.families.t5 import T5

__all__ = ["FAMILIES", "Config", "Family"]

FAMILIES = {"bart": BART, "blenderbot": BLENDERBOT, "marian": MARIAN, "mbart": MBART, "pegasus": PEGASUS, "t5": T5}
"""By the `model_type` in config.json."""

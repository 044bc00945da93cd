"""Data for Lightning: dialogues, and text with its noise."""

from datamodules.dialogue import DialogueData

__all__ = ["DialogueData"]

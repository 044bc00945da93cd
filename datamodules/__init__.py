"""Data for Lightning: dialogues, and text with its noise."""

"""Data for Lightning: dialogues, and text with its noise. Importing the package does not load Lightning."""

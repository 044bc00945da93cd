"""Examples, and how a layout and a vocabulary turn them into token ids."""

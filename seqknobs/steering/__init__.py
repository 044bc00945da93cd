"""The knobs, their tables, and the decoder that applies them."""

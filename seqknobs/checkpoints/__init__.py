"""Loading and saving a model with its vocabulary, layout and decoding settings."""

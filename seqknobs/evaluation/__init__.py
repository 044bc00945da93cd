"""Generating with each setting and seed, and measuring the responses."""

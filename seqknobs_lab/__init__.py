"""The commands: training, evaluation and their reports."""

"""What Lightning trains."""

from lightning_modules.finetuner import FineTuner

__all__ = ["FineTuner"]

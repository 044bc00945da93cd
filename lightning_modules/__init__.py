"""What Lightning trains."""

from lightning_modules.denoiser import Denoiser
from lightning_modules.finetuner import FineTuner

__all__ = ["Denoiser", "FineTuner"]

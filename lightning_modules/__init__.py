"""What Lightning trains."""

from seqknobs.lightning_modules.denoiser import Denoiser
from seqknobs.lightning_modules.finetuner import FineTuner

__all__ = ["Denoiser", "FineTuner"]

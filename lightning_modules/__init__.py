"""The LightningModules for pre-training and for fine-tuning."""

from seqknobs.lightning_modules.denoiser import Denoiser
from seqknobs.lightning_modules.finetuner import FineTuner
from seqknobs.lightning_modules.folders import run_folder

__all__ = ["Denoiser", "FineTuner", "run_folder"]

"""What happens around training: checkpoints, early stopping, the export, the probe, and writing predictions."""

from seqknobs.callbacks.checkpoints import Checkpoints
from seqknobs.callbacks.export import Export
from seqknobs.callbacks.generation_metrics import GenerationMetrics
from seqknobs.callbacks.patience import Patience
from seqknobs.callbacks.predictions import PredictionWriter
from seqknobs.callbacks.probe import CtxAugProbe

__all__ = ["Checkpoints", "CtxAugProbe", "Export", "GenerationMetrics", "Patience", "PredictionWriter"]

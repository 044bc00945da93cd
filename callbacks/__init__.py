"""What happens around training: checkpoints, early stopping, the export, the probe, and writing predictions."""

from callbacks.checkpoints import Checkpoints
from callbacks.export import Export
from callbacks.patience import Patience
from callbacks.predictions import PredictionWriter
from callbacks.probe import CtxAugProbe

__all__ = ["Checkpoints", "CtxAugProbe", "Export", "Patience", "PredictionWriter"]

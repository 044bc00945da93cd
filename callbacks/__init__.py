"""What happens around training: checkpoints, the export, the probe, and writing predictions."""

from callbacks.checkpoints import Checkpoints
from callbacks.export import Export
from callbacks.predictions import PredictionWriter
from callbacks.probe import CtxAugProbe

__all__ = ["Checkpoints", "CtxAugProbe", "Export", "PredictionWriter"]

"""A Hugging Face folder at the end of a run."""

import logging
from typing import Any

from lightning import Callback, Trainer

from callbacks.ranks import run_folder
from seqknobs import Decoding, storage


class Export(Callback):
    """Exports the best checkpoint, or the last weights if the run kept none."""

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder = run_folder(trainer) / "export"
        if trainer.is_global_zero:
            best = getattr(trainer.checkpoint_callback, "best_model_path", "")
            checkpoint = storage.load(best) if best else pl_module.checkpoint
            storage.export(checkpoint, folder, getattr(pl_module, "decoding", Decoding()))
            logging.getLogger("seqknobs").info("Exported the model to %s", folder)

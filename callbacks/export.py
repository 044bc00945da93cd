"""A Hugging Face folder at the end of a run."""

import logging
from typing import Any

from lightning import Callback, Trainer

from seqknobs import Decoding, storage


class Export(Callback):
    """Exports each model's best checkpoint, or its last weights if the run kept none."""

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        best = getattr(trainer.checkpoint_callback, "best", {})
        for watched in pl_module.watched if trainer.is_global_zero else ():
            checkpoint = storage.load(best[watched.name]) if watched.name in best else watched.checkpoint()
            storage.export(checkpoint, watched.folder / "export", getattr(pl_module, "decoding", Decoding()))
            logging.getLogger("seqknobs").info("Exported the model to %s", watched.folder / "export")

"""Writing `predict`'s responses, in the order of the data."""

import json
import logging
from dataclasses import asdict
from typing import Any

from lightning import Callback, Trainer

from seqknobs.callbacks.ranks import in_order
from seqknobs.files.writing import write_records, write_text
from seqknobs.lightning_modules.folders import run_folder


class PredictionWriter(Callback):
    """Writes `responses.jsonl`, which `evaluate --responses` reads, and beside it the settings that gave them."""

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.responses: list[tuple[int, str]] = []

    def on_predict_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.responses += outputs

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        folder, responses = run_folder(trainer), in_order(trainer, self.responses)
        if not trainer.is_global_zero:
            return
        examples, seed = pl_module.data.examples("test"), pl_module.seed
        write_records(
            folder / "responses.jsonl",
            (
                {"id": examples[n].id, "seed": seed, "response": text, **examples[n].references()}
                for n, text in responses
            ),
        )
        decoding = pl_module.steerer.spec.decoding
        settings = {"knobs": asdict(pl_module.knobs.drawn(seed)), "decoding": asdict(decoding)}
        write_text(folder / "settings.json", json.dumps(settings, indent=2))
        logging.getLogger("seqknobs").info("Wrote %d responses to %s", len(responses), folder / "responses.jsonl")

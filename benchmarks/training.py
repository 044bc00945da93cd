"""A mini model's pre-training step beside transformers' eager BART, through `fit` with its data and logging.

python -m benchmarks.training BOOKS [--accelerator cuda --precision bf16-mixed --models 30]
"""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

import transformers
from jsonargparse import auto_cli
from lightning import Callback, Trainer
from torch import Tensor

from datamodules.loader import Lesson
from datamodules.objectives import OBJECTIVES
from lightning_modules import Denoiser
from seqknobs import Decoding, storage
from seqknobs_lab.shipped import ROOT
from seqknobs_lab.training import train

WARM_UP = 5


class Peer(Denoiser):
    """The same data, loop and optimizer around transformers' model."""

    def setup(self, stage: str) -> None:
        super().setup(stage)
        with tempfile.TemporaryDirectory() as folder:
            storage.export(self.checkpoint(), Path(folder, "export"), Decoding())
            self.theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(Path(folder, "export")).train()
        self.model.requires_grad_(False)

    def losses(self, lesson: Lesson) -> Tensor:
        assert lesson.hidden is not None
        inputs = {"decoder_input_ids": lesson.decoder_input_ids, "labels": lesson.labels, "use_cache": False}
        return self.theirs(lesson.input_ids, ~lesson.hidden, **inputs).loss * self.tokens(lesson)


class Clock(Callback):
    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        if trainer.global_step == WARM_UP:
            self.loss = outputs["loss"].item()
            self.start = time.perf_counter()
        elif trainer.global_step == trainer.max_steps:
            outputs["loss"].item()  # waits for the device
            self.seconds = (time.perf_counter() - self.start) / (trainer.max_steps - WARM_UP) / len(pl_module.members)


def main(corpus: str, accelerator: str = "cpu", precision: str = "32-true", models: int = 4, steps: int = 30) -> None:
    names = list(OBJECTIVES)
    members = [{"name": str(n), "seed": n, "objective": names[n % len(names)]} for n in range(models)]
    runs = {
        "transformers": ["--model.class_path=benchmarks.training.Peer", "--model.cuda_graph=false"],
        "seqknobs": [],
        f"seqknobs, each of {models}": [f"--model.members={json.dumps(members)}"],
    }
    common = ["fit", f"--config={ROOT / 'configs/pretrain/mini.yaml'}"]
    trainer = {"accelerator": accelerator, "devices": 1, "precision": precision, "max_steps": WARM_UP + steps}
    trainer |= {"limit_val_batches": 0, "callbacks": "benchmarks.training.Clock"}
    clocks = {}
    for name, options in runs.items():
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--trainer.{key}={value}" for key, value in (trainer | {"default_root_dir": folder}).items()]
            cli: Any = train([*common, *options, f"--data.root={corpus}", *flags])
        clocks[name] = next(callback for callback in cli.trainer.callbacks if hasattr(callback, "seconds"))
    losses = [clock.loss for clock in clocks.values()]
    if abs(losses[1] - losses[0]) > 0.02:
        raise SystemExit(f"The losses differ by more than dropout explains: {losses[:2]}")
    print(f"16 x 256 tokens, {precision}, {accelerator}: ms a step for each model")
    for name, clock in clocks.items():
        print(f"{name:<24}{1000 * clock.seconds:>8.1f}{clocks['transformers'].seconds / clock.seconds:>7.1f}x")


if __name__ == "__main__":
    auto_cli(main)

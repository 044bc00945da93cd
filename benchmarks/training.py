"""A mini model's pre-training step beside Lightning with transformers' BART, on the same batches.

python -m benchmarks.training BOOKS [--accelerator cuda --precision bf16-mixed --models 30]
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from jsonargparse import auto_cli
from lightning import Callback, Trainer
from torch import Tensor

from datamodules.loader import Lesson
from datamodules.members import Member
from datamodules.text import TextData
from lightning_modules import Denoiser
from seqknobs import Decoding, storage
from seqknobs_lab.quiet import quieten_lightning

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
        if trainer.global_step in (WARM_UP, trainer.max_steps):
            self.loss = outputs["loss"].item() / len(pl_module.members)  # waits for the device
            self.start, self.end = getattr(self, "end", 0.0), time.perf_counter()


def main(corpus: str, accelerator: str = "cpu", precision: Any = "32-true", models: int = 4, steps: int = 30) -> None:
    quieten_lightning()
    members = [Member(str(n)) for n in range(models)]
    modules = {"transformers": Peer(cuda_graph=False), "seqknobs": Denoiser(cuda_graph=False)}
    if accelerator == "cuda":
        modules["seqknobs, CUDA graph"] = Denoiser()
    modules[f"seqknobs, each of {models}"] = Denoiser(members=members)
    clocks = {name: Clock() for name in modules}
    for name, module in modules.items():
        with tempfile.TemporaryDirectory() as folder:
            quiet: dict[str, Any] = dict.fromkeys(
                ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
            )
            Trainer(
                accelerator=accelerator,
                devices=1,
                precision=precision,
                max_steps=WARM_UP + steps,
                limit_val_batches=0,
                default_root_dir=folder,
                callbacks=[clocks[name]],
                **quiet,
            ).fit(module, TextData(corpus, "si_fr"))
    losses = torch.tensor([clock.loss for clock in clocks.values()])
    if (losses - losses[0]).abs().max() > 0.02:
        raise SystemExit(f"The losses differ by more than dropout explains: {losses.tolist()}")
    times = {name: (c.end - c.start) / steps / len(modules[name].members) for name, c in clocks.items()}
    print(f"16 x 256 tokens, {precision}, {accelerator}: ms a step for each model")
    for name, seconds in times.items():
        print(f"{name:<24}{1000 * seconds:>8.1f}{times['transformers'] / seconds:>7.1f}x")


if __name__ == "__main__":
    auto_cli(main)

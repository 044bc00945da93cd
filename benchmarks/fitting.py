"""A few timed steps of training: ours through `fit`, and a plain Lightning module around transformers' model."""

import time
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from benchmarks.kernels import Profile
from benchmarks.measuring import Measurement, command, peak_memory
from benchmarks.turns import take_turn
from seqknobs.text.batch import IGNORED

LEARNING_RATE, GRADIENT_CLIP = 1e-4, 1.0
_ROUNDS = 3  # The first is a warm-up.


class Steps(NamedTuple):
    """Of the first round. The batches are arrays, which cross between processes by value."""

    batches: list[dict[str, np.ndarray]]
    losses: list[float]


@dataclass
class Stop(Exception):
    """Ends a run at once, before it validates or exports."""

    trainer: Any
    measured: Measurement


class Clock(Callback):
    """Times rounds of `steps`. `launch` is when the process was started, by `time.time`.

    With `profile`, one more step goes through the profiler.
    """

    measured: Measurement
    profiler: Profile

    def __init__(self, steps: int, launch: float, rounds: int = _ROUNDS, profile: bool = False) -> None:
        self.steps, self.launch, self.rounds, self.profile = steps, launch, rounds, profile
        self.seen, self.starts, self.ends = Steps([], []), list[float](), list[float]()

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.starts.append(time.time())

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step = len(self.starts)
        if step > self.rounds * self.steps:
            raise Stop(trainer, replace(self.measured, kernels=self.profiler.slowest()))
        if step <= self.steps:
            self.seen.losses.append(outputs["loss"].item())
            if not isinstance(batch, dict) and len(pl_module.members) == 1:
                self.seen.batches.append(_for_transformers(batch))
        if step % self.steps == 0 and pl_module.device.type == "cuda":
            torch.cuda.synchronize()
        self.ends.append(time.time())
        if step == 1:
            self.first_step = self.ends[0] - self.starts[0]
        if step == self.steps and self.rounds > 1:
            take_turn()
            self.ends[-1] = time.time()
        if step == self.rounds * self.steps:
            rounds = np.diff(self.ends[self.steps - 1 :: self.steps])
            seconds, memory = min(rounds, default=np.nan) / self.steps, peak_memory(pl_module.device.type)
            self.measured = Measurement(
                float(seconds), memory, self.starts[0] - self.launch, self.first_step, self.seen
            )
            if not self.profile:
                raise Stop(trainer, self.measured)
            self.profiler = Profile(pl_module.device.type)


class Peer(LightningModule):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.train()

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return self.model(**batch, use_cache=False).loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=0, fused=True)

    def configure_gradient_clipping(self, *_: Any, **__: Any) -> None:
        # Lightning's own refuses a fused optimizer under mixed precision.
        torch.nn.utils.clip_grad_norm_(self.parameters(), GRADIENT_CLIP)


def fit_until_stopped(flags: list[str], device: str, clock: dict[str, Any]) -> Stop:
    trainer = {"accelerator": device, "devices": 1, "limit_val_batches": 0, "enable_checkpointing": "false"}
    trainer |= {"callbacks": {"class_path": "benchmarks.fitting.Clock", "init_args": clock}}
    with TemporaryDirectory() as root:
        trainer_flags = (f"--trainer.{name}={value}" for name, value in (trainer | {"default_root_dir": root}).items())
        try:
            command("fit", *flags, "--patience=null", *trainer_flags)
        except Stop as stop:
            return stop
    raise ValueError("The run had too few steps to be timed.")


def ours(flags: list[str], device: str, clock: dict[str, Any]) -> Measurement:
    """The start of a long run, which is what decides whether we compile."""
    optimizer_config = {
        "learning_rate": LEARNING_RATE,
        "gradient_clip": GRADIENT_CLIP,
        "warmup_steps": 0,
        "weight_decay": 0,
    }
    long = ["--trainer.max_steps=250000", "--trainer.max_epochs=-1", "--probe=null"]
    flags = [*flags, *long, *(f"--model.{name}={value}" for name, value in optimizer_config.items())]
    return fit_until_stopped(flags, device, clock).measured


def theirs(
    source: str,
    steps: Steps | list[str],
    device: str,
    precision: Any,
    clock: dict[str, Any],
    compiled: bool,
    **config: Any,
) -> Measurement:
    """Every round has the batches of our first one, ready made. `steps` has them, or is the flags of our run."""
    from transformers import AutoModelForSeq2SeqLM

    if not isinstance(steps, Steps):
        steps = cast(Steps, ours(steps, device, clock | {"rounds": 1}).output)
    model = AutoModelForSeq2SeqLM.from_pretrained(source, dtype=torch.float32, **config)
    if compiled:
        model.compile(mode="reduce-overhead")
    batches = [{name: torch.from_numpy(array) for name, array in batch.items()} for batch in steps.batches]
    if not compiled:
        batches = list(map(_trimmed, batches))
    quiet: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator=device, devices=1, precision=precision, max_epochs=1, callbacks=Clock(**clock), **quiet
    )
    try:
        trainer.fit(Peer(model), torch.utils.data.DataLoader(batches * _ROUNDS, batch_size=None))  # type: ignore[arg-type]
    except Stop as stop:
        return stop.measured
    raise ValueError("The run had too few steps to be timed.")


def _for_transformers(batch: Any) -> dict[str, np.ndarray]:
    tensors = {name: getattr(batch, name) for name in ("input_ids", "decoder_input_ids", "labels")}
    tensors |= {} if batch.padding_mask is None else {"attention_mask": ~batch.padding_mask}
    return {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()}


def _trimmed(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """An eager peer has no use for the padding that keeps a graph's shapes fixed."""
    width = int((batch["labels"] != IGNORED).any(0).nonzero()[-1]) + 1
    return batch | {name: batch[name][:, :width].contiguous() for name in ("decoder_input_ids", "labels")}

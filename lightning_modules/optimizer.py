"""The optimizer and its schedule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import nn

from seqknobs.errors import InputError


@dataclass(frozen=True)
class OptimizerConfig:
    """AdamW with a linear warm-up, then a linear decay to 0 at the run's last step."""

    learning_rate: float
    warmup_steps: int | float
    weight_decay: float
    gradient_clip: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value >= 0:
                raise InputError(f"`{name}` is {value}, but must not be negative.")

    def factor(self, step: int, steps: float) -> float:
        """The share of the peak rate at `step`, in a run of `steps`."""
        if 0 < self.warmup_steps < 1 and steps == math.inf:
            raise InputError(
                f"`warmup_steps` is {self.warmup_steps}, a share of the run, but the run has no last step. "
                "Give a number of steps, or `max_steps` or `max_epochs`."
            )
        warmup = round(self.warmup_steps * steps if 0 < self.warmup_steps < 1 else self.warmup_steps)
        return (step + 1) / warmup if step < warmup else max(0.0, 1 - (step - warmup) / max(1, steps - warmup))


def clip(parameters: Iterable[nn.Parameter], limit: float, models: int) -> None:
    """Clips the gradient norm of each of the stacked models separately."""
    if models == 1:
        nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
        return
    gradients = [parameter.grad.view(models, -1) for parameter in parameters if parameter.grad is not None]
    factors = (limit / (torch.cat(gradients, 1).norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factors)

"""A whole optimizer step as one CUDA graph, with compiled layers if the run is long."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.loader import Lesson
from seqknobs import graphs
from seqknobs.model.layers import Layer

Step = Callable[[Lesson], Tensor]

_WARM_UP_STEPS = 3
# A graph keeps the memory of its step. Two cover the full batches and the last one of an epoch.
_MOST_GRAPHS = 2
# Shorter runs would not win back the compiler's time.
COMPILE_FROM_STEPS = 1000


class Replay:
    """Calls like `step`, which must not wait for the device. Make it after any checkpoint was restored."""

    def __init__(self, step: Step, optimizer: torch.optim.Optimizer) -> None:
        self.step, self.optimizer = step, optimizer
        self.recorded: dict[tuple[torch.Size, ...], tuple[Lesson, graphs.Step, Tensor]] = {}
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.device = device = self.parameters[0].device
        for group in optimizer.param_groups:
            # The schedule then writes into the tensor that the graph reads.
            group["lr"], group["capturable"] = torch.tensor(float(group["lr"]), device=device), device.type == "cuda"

    def __call__(self, lesson: Lesson) -> Tensor:
        shapes = tuple(tensor.shape for tensor in lesson if tensor is not None)
        if shapes not in self.recorded:
            if len(self.recorded) == _MOST_GRAPHS:
                return self.step(lesson)
            static = Lesson._make(None if tensor is None else tensor.clone() for tensor in lesson)
            self.recorded[shapes] = static, *self._record(static)
        static, replay, result = self.recorded[shapes]
        for buffer, tensor in zip(static, lesson, strict=True):
            if buffer is not None and tensor is not None:
                buffer.copy_(tensor)
        replay()
        return result

    def _record(self, static: Lesson) -> tuple[graphs.Step, Tensor]:
        """Warming up takes real steps, which are undone in place, where the graph points."""
        before = {id(tensor): tensor.detach().clone() for tensor in self._state()}
        results: list[Tensor] = []
        with (
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),
            graphs.side_stream(self.device),
        ):
            for _ in range(_WARM_UP_STEPS):
                self.step(static)
            replay = graphs.record(lambda: results.append(self.step(static)))
        for tensor in self._state():
            if id(tensor) in before:
                tensor.detach().copy_(before[id(tensor)])
            else:
                tensor.zero_()
        return replay, results[0]

    def _state(self) -> list[Tensor]:
        return [*self.parameters, *(tensor for state in self.optimizer.state.values() for tensor in state.values())]


def worth_compiling(steps: float) -> bool:
    return steps >= COMPILE_FROM_STEPS and shutil.which("gcc") is not None  # Triton needs it


@contextmanager
def compiled_layers(model: nn.Module, **options: Any) -> Iterator[None]:
    """Layers of one kind share their compiled code. Outside the block, where shapes vary, the model is as before."""
    layers = [module for module in model.modules() if isinstance(module, Layer)]
    forward = torch.compile(Layer.forward, dynamic=False, **options)
    try:
        for layer in layers:
            vars(layer)["forward"] = partial(forward, layer)
        with torch._dynamo.config.patch(recompile_limit=64):  # a study has several shapes in one process
            yield
    finally:
        for layer in layers:
            del layer.forward

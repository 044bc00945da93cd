"""A whole optimizer step as one CUDA graph. A mini model's step is otherwise all kernel launches."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.loader import Lesson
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
        self.graphs: dict[tuple[torch.Size, ...], tuple[Lesson, Callable[[], Tensor]]] = {}
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        device = self.parameters[0].device
        for group in optimizer.param_groups:
            # The schedule then writes into the tensor that the graph reads.
            group["lr"], group["capturable"] = torch.tensor(float(group["lr"]), device=device), device.type == "cuda"

    def __call__(self, lesson: Lesson) -> Tensor:
        shapes = tuple(tensor.shape for tensor in lesson if tensor is not None)
        if shapes not in self.graphs:
            if len(self.graphs) == _MOST_GRAPHS:
                return self.step(lesson)
            static = Lesson._make(None if tensor is None else tensor.clone() for tensor in lesson)
            self.graphs[shapes] = static, self._record(static)
        static, replay = self.graphs[shapes]
        for buffer, tensor in zip(static, lesson, strict=True):
            if buffer is not None and tensor is not None:
                buffer.copy_(tensor)
        return replay()

    def _record(self, static: Lesson) -> Callable[[], Tensor]:
        """Warming up takes real steps, which are undone in place, where the graph points."""
        before = {id(tensor): tensor.detach().clone() for tensor in self._state()}
        replay = capture(lambda: self.step(static))
        for tensor in self._state():
            if id(tensor) in before:
                tensor.detach().copy_(before[id(tensor)])
            else:
                tensor.zero_()
        return replay

    def _state(self) -> list[Tensor]:
        return [*self.parameters, *(tensor for state in self.optimizer.state.values() for tensor in state.values())]


def capture(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    stream, graph, random_state = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.cuda.get_rng_state()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        result = step()
    torch.cuda.set_rng_state(random_state)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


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

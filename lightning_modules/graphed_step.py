"""A whole optimizer step as one CUDA graph, and compiled layers if the run is long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqknobs.datamodules.loader import TrainingBatch
from seqknobs.generation import graphs
from seqknobs.model.layers import Layer

Step = Callable[[TrainingBatch], Tensor]

_WARM_UP_STEPS = 3
# A graph keeps the memory of its step. Two cover the full batches and the last one of an epoch.
_MAX_GRAPHS = 2
# Compiling takes about a minute, and saves one model about 3 ms a step.
COMPILE_FROM_STEPS = 20_000


class GraphedStep:
    """Runs `step`, which must not wait for the device, as a CUDA graph. Make it after any checkpoint is restored."""

    def __init__(self, step: Step, optimizer: torch.optim.Optimizer) -> None:
        self.step, self.optimizer = step, optimizer
        self.steps: dict[tuple[torch.Size, ...], Step] = {}
        self.fallback = graphs.Fallback("Recording a CUDA graph")
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.device = device = self.parameters[0].device
        for group in optimizer.param_groups:
            # The schedule then writes into the tensor that the graph reads.
            group["lr"], group["capturable"] = torch.tensor(float(group["lr"]), device=device), device.type == "cuda"
        # torch would warn at the warm-up that the steps are not being captured.
        vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True

    def __call__(self, batch: TrainingBatch) -> Tensor:
        shapes = tuple(tensor.shape for tensor in batch if tensor is not None)
        if shapes not in self.steps and len(self.steps) < _MAX_GRAPHS:
            self.steps[shapes] = self.fallback.attempt(partial(self._record, batch), lambda: self.step)
        return self.steps.get(shapes, self.step)(batch)

    def _record(self, example: TrainingBatch) -> Step:
        static = TrainingBatch._make(None if tensor is None else tensor.clone() for tensor in example)
        results: list[Tensor] = []
        with self._undone(), graphs.side_stream(self.device):
            for _ in range(_WARM_UP_STEPS):
                self.step(static)
            replay = graphs.record(lambda: results.append(self.step(static)))

        def replayed(batch: TrainingBatch) -> Tensor:
            for buffer, tensor in zip(static, batch, strict=True):
                if buffer is not None and tensor is not None:
                    buffer.copy_(tensor)
            replay()
            return results[0]

        return replayed

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Undoes the warm-up's real steps, even after a failure, and in place, since the graph keeps the tensors."""
        before = {id(tensor): tensor.detach().clone() for tensor in self._state()}
        try:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                yield
        finally:
            for tensor in self._state():
                if id(tensor) in before:
                    tensor.detach().copy_(before[id(tensor)])
                else:
                    tensor.zero_()

    def _state(self) -> list[Tensor]:
        return [*self.parameters, *(tensor for state in self.optimizer.state.values() for tensor in state.values())]


def worth_compiling(steps: float, models: int) -> bool:
    """Each further model that trains side by side adds about a sixth to what a step saves."""
    return steps * (1 + (models - 1) / 6) >= COMPILE_FROM_STEPS


class CompiledLayers:
    """Compiles a model's layers for its training steps. Layers of one kind share their compiled code.

    `options` are those of `graphs.compiled`.
    """

    def __init__(self, model: nn.Module, **options: Any) -> None:
        self.layers = [module for module in model.modules() if isinstance(module, Layer)]
        self.options, self.fallback = options, graphs.Fallback("Compiling")
        self.compiled: Callable[..., Tensor] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside the block, as in validation and the probe, the model is as before."""
        try:
            for layer in self.layers:
                vars(layer)["forward"] = partial(self._forward, layer)
            yield
        finally:
            for layer in self.layers:
                del layer.forward

    def _forward(self, *arguments: Any) -> Tensor:
        return self.fallback.attempt(partial(self._compiled_forward, *arguments), partial(Layer.forward, *arguments))

    def _compiled_forward(self, *arguments: Any) -> Tensor:
        self.compiled = self.compiled or graphs.compiled(Layer.forward, **self.options)
        with (
            # A layer is too small for DDP to gain by splitting it.
            torch._dynamo.config.patch(optimize_ddp=False),
            # A failure to compile the backward pass has to show now, while the layer can still run eagerly.
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        ):
            return self.compiled(*arguments)

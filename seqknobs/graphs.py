"""CUDA graphs. A small step's time is otherwise all kernel launches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

Step = Callable[[], object]


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """Where steps are warmed up and recorded, which the default stream does not allow."""
    if device.type != "cuda":
        yield
        return
    main, side = torch.cuda.current_stream(device), _stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # Each new stream would keep a workspace of cuBLAS for good.


def record(step: Step) -> Step:
    """Runs none of `step`'s kernels, and returns what runs them all, on the very tensors that it used and made.

    `step` must have run before, and may neither read a tensor's value nor depend on Python values that will change.
    """
    graph = torch.cuda.CUDAGraph()
    # Other threads, such as NCCL's watchdog, go on calling CUDA.
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
        step()
    return graph.replay

"""CUDA graphs on a CPU: recording changes no tensor, and a replay repeats the recorded operations and no Python."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqknobs.generation import graph_cache, graphs

aten = torch.ops.aten
WAITING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Operations(TorchDispatchMode):
    """Notes each operation, with its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.calls.append((function, arguments))
        return function(*arguments, **options or {})

    @property
    def reads(self):
        """How many of them would wait for a GPU."""
        indexing = (aten.index.Tensor, aten.index_put_.default)
        return sum(f not in indexing and any(tag in f.tags for tag in WAITING) for f, _ in self.calls)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], {}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function in (aten.index.Tensor, aten.index_put_.default):
            assert all(index is None or index.dtype != torch.bool for index in arguments[1]), "a mask waits"
        else:
            assert not any(tag in function.tags for tag in WAITING), f"{function} waits for the device"
        assert function != aten.lift_fresh.default or not arguments[0].dim(), "a copy from the host"
        for described, given in zip(function._schema.arguments, arguments, strict=False):
            if described.alias_info and described.alias_info.is_write:
                for storage in (tensor.untyped_storage() for tensor in tree_leaves(given)):
                    self.overwritten.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = function(*arguments, **options)
        used = {t.untyped_storage().data_ptr() for t in tree_leaves((arguments, options)) if torch.is_tensor(t)}
        made = [
            t if torch.is_tensor(t) and t.untyped_storage().data_ptr() not in used else None
            for t in tree_leaves(result)
        ]
        if function._schema.is_mutable or any(tensor is not None for tensor in made):
            self.calls.append((function, arguments, options, made))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays.append(self)
        with torch.autocast("cpu", enabled=False):
            for function, arguments, options, made in self.calls:
                for old, new in zip(made, tree_leaves(function(*arguments, **options)), strict=True):
                    if old is not None:
                        old.data.copy_(new)


def emulate(monkeypatch):
    """Returns a list that gains a graph each time that one is replayed."""
    replays = []

    def record(step, pool=None):
        with Tape() as tape:
            step()
        for storage, before in tape.overwritten.values():
            storage.copy_(before)
        tape.replays = replays
        return tape.replay

    monkeypatch.setattr(graphs, "can_record", lambda device: True)
    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(graph_cache, "STEPS_TAKEN", Counter())
    for fallback in (graph_cache.RECORDING, graph_cache.COMPILING):
        monkeypatch.setattr(fallback, "failed", False)
    return replays

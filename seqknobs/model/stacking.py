"""Trains M models of one shape as one transformer. Each weight gains a first axis of size M.

The input is the models' batches, concatenated. Only modules that hold weights or draw random numbers are replaced.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqknobs.model.dropout import Dropout, random_shorts
from seqknobs.model.linear import Linear
from seqknobs.model.transformer import Transformer


class Stacked(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        for name, tensor in modules[0].state_dict(keep_vars=True).items():
            stacked = torch.stack([getattr(module, name).detach() for module in modules])
            if isinstance(tensor, nn.Parameter):
                self.register_parameter(name, nn.Parameter(stacked, tensor.requires_grad))
            else:
                self.register_buffer(name, stacked)

    def by_model(self, x: Tensor) -> Tensor:
        """[M * B, T, D] to [M, B * T, D]."""
        return x.reshape(len(self.weight), -1, x.shape[-1])


class StackedLinear(Stacked):
    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], self.by_model(x), self.weight.mT).view(*x.shape[:-1], -1)


class StackedNorm(Stacked):
    def forward(self, x: Tensor) -> Tensor:
        normalised = F.layer_norm(self.by_model(x), x.shape[-1:])
        return torch.addcmul(self.bias[:, None], normalised, self.weight[:, None]).view(x.shape)


class StackedEmbedding(Stacked):
    def forward(self, ids: Tensor) -> Tensor:
        models, rows, width = self.weight.shape
        offsets = rows * torch.arange(models, device=ids.device)[:, None]
        return F.embedding(ids.reshape(models, -1) + offsets, self.weight.flatten(0, 1)).view(*ids.shape, width)


class StackedDropout(Dropout):
    """On a CPU, each model draws from its own generator. On a GPU, they take separate parts of one stream."""

    def __init__(self, rate: float, generators: Sequence[torch.Generator]) -> None:
        super().__init__(rate)
        self.generators = generators

    def draw(self, count: int) -> np.ndarray:
        return np.concatenate([random_shorts(count // len(self.generators), own) for own in self.generators])


def stack(models: Sequence[Transformer], generators: Sequence[torch.Generator]) -> Transformer:
    """For BART. The result has the same weight names, and `weight[m]` is model m's."""
    kinds = {Linear: StackedLinear, nn.LayerNorm: StackedNorm, nn.Embedding: StackedEmbedding}
    stacked = copy.deepcopy(models[0])
    for name, module in models[0].named_modules():
        if isinstance(module, Dropout):
            stacked.set_submodule(name, StackedDropout(module.rate, generators))
        elif type(module) in kinds:
            stacked.set_submodule(name, kinds[type(module)]([model.get_submodule(name) for model in models]))
    stacked.tie()
    return stacked

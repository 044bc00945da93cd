"""Loads stored tensors into a model one at a time, so that loading takes little more memory than the model."""

import mmap
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from seqknobs.checkpoints.checkpoint import Checkpoint, ModelSpec
from seqknobs.errors import InputError
from seqknobs.model.families import FAMILIES

_DECODER, _HEAD = "decoder.embed_tokens.weight", "lm_head.weight"
# Tied embeddings are saved under any of these names. The encoder's is last, since it may be a table of its own.
_TABLES = ("shared.weight", _DECODER, _HEAD, "encoder.embed_tokens.weight")
_SMALLEST_PORTION, _MOST_PORTIONS = 2**25, 24


def read_file(path: Path) -> dict[str, Any]:
    """Reads safetensors, or torch's format without running any code in it. Tensors are memory-mapped if possible."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True, mmap=_can_map(path))
    except (RuntimeError, OSError, EOFError, LookupError, pickle.UnpicklingError, SafetensorError) as error:
        raise InputError(
            f"{path} is not a checkpoint of plain tensors, or is damaged. If so, download or copy it again."
        ) from error


class Weights:
    """The tensors in a model's files. Names have no `model.` in front, since only some checkpoints put one."""

    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self.name, self.files = name, files
        self.versions = self._versions()
        self.tensors = self._read()

    def from_transformers(self, spec: ModelSpec, device: torch.device, dtype: torch.dtype) -> Checkpoint:
        config, family = spec.config, FAMILIES[spec.config["model_type"]]
        tied = config["tie_word_embeddings"]
        # transformers 5 calls every T5 tied, even one whose head is its own, so we compare the weights.
        if tied and _HEAD in self.tensors:
            tied = torch.equal(self.tensors[_HEAD], self.tensors[self._stored_as(_DECODER, tied)])
        # Only an untied head tells transformers 4 that a T5 does not scale its output.
        tying = {"tie_word_embeddings": tied and config.get("scale_decoder_outputs", True)}
        spec = replace(spec, config=config | family.config(config | tying))
        model = spec.skeleton()
        optional, parts = dict(model.named_buffers()), {}
        for name in model.state_dict():
            theirs = [self._stored_as(key, tied) for key in family.their_names(spec.config, name)]
            if name not in optional or theirs[0] in self.tensors:
                parts[name] = theirs
        return self.fill(spec, device, dtype, parts)

    def fill(
        self,
        spec: ModelSpec,
        device: torch.device,
        dtype: torch.dtype,
        parts: Mapping[str, list[str]] | None = None,
    ) -> Checkpoint:
        """Copies every weight, so that later changes to the files cannot reach it. `parts` maps our names to theirs."""
        model = spec.skeleton()
        weights = model.state_dict()
        waiting = dict(parts or {name: [name] for name in weights})
        if model.architecture.tied_head:
            del waiting["head.weight"]
        if missing := [key for keys in waiting.values() for key in keys if key not in self.tensors]:
            raise InputError(f"{self.name} lacks weights, such as {min(missing)}.")
        portion, taken = max(_SMALLEST_PORTION, sum(w.nbytes for w in weights.values()) // _MOST_PORTIONS), 0
        # Largest first, while there is still room for a table's mapped pages beside its copy.
        for name in sorted(waiting, key=lambda name: -weights[name].numel()):
            weights[name] = self._joined(waiting.pop(name), weights[name].shape, device, dtype)
            if (taken := taken + weights[name].numel() * 4) > portion:
                self._keep_only([key for keys in waiting.values() for key in keys])
                taken = 0
        self.tensors = {}
        return spec.build(weights)

    def _joined(self, keys: list[str], shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
        whole = _empty(shape, device, dtype)
        for key, slot in zip(keys, whole.chunk(len(keys)), strict=True):
            if (part := self.tensors[key]).squeeze().shape != slot.squeeze().shape:
                raise InputError(f"{self.name}: {key} is {list(part.shape)}, but the config says {list(slot.shape)}.")
            slot.copy_(part.view_as(slot))
        return whole

    def _stored_as(self, theirs: str, tied: bool) -> str:
        name = theirs.removeprefix("model.")
        same = [table for table in _TABLES if tied or table != _HEAD]
        return next((key for key in [name, *same] if key in self.tensors), name) if name in same else name

    def _keep_only(self, keys: list[str]) -> None:
        # The pages that were read from a mapped file count as memory until the whole file is unmapped.
        tensors = self._read() if all(map(_can_map, self.files)) else self.tensors
        self.tensors = {key: tensors[key] for key in keys}

    def _read(self) -> dict[str, Tensor]:
        contents = [saved.get("state_dict", saved) for saved in map(read_file, self.files)]
        if self._versions() != self.versions:
            raise InputError(f"{self.name} changed while it was being read. Try again.")
        return {key.removeprefix("model."): tensor for tensors in contents for key, tensor in tensors.items()}

    def _versions(self) -> list[tuple[int, int]]:
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.files)]


def _empty(shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
    size = shape.numel() * dtype.itemsize
    if device.type != "cpu" or size < 2**19:
        return torch.empty(shape, device=device, dtype=dtype)
    # Pages of its own go back to the system when it is freed for packing. The heap would keep a tenth of the model.
    return torch.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype=dtype).view(shape)


def _can_map(path: Path) -> bool:
    return path.suffix == ".safetensors" or zipfile.is_zipfile(path)

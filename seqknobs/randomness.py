"""Counter-based random numbers, keyed by seed, example and step. They do not depend on the batch or the process."""

import hashlib

import torch
from torch import Tensor


def key_of(*parts: object) -> int:
    """A non-negative 63-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def fold(keys: Tensor, values: Tensor | int) -> Tensor:
    """New keys from `keys` and `values`: SplitMix64's output function, in wrapping int64 arithmetic."""
    x = keys + (torch.as_tensor(values) + 1) * -0x61C8864680B583EB
    x = (x ^ _shift(x, 30)) * -0x40A7B892E31B1A47
    x = (x ^ _shift(x, 27)) * -0x6B2FB644ECCEEE15
    return x ^ _shift(x, 31)


def gumbel(keys: Tensor) -> Tensor:
    uniform = (_shift(keys, 12).double() + 0.5) / 2**52
    return -(-uniform.log()).log()


def _shift(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << 64 - bits) - 1)

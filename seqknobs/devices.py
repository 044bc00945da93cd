"""The device and the precision that a user names, and the size of work that suits a CPU."""

import torch

from seqknobs.errors import InputError

_PART_BYTES = 12_000_000


def choose_device(name: torch.device | str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}. Try cpu, cuda or cuda:1.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"The device is {name}, but torch finds {torch.cuda.device_count()} GPUs.")
    return device


def choose_dtype(name: torch.dtype | str | None) -> torch.dtype:
    dtype = getattr(torch, name, None) if isinstance(name, str) else name or torch.float32
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise InputError(f"Unknown dtype {name!r}. Try float32, bfloat16 or float16.")
    return dtype


def cpu_parts(rows: torch.Tensor, row_bytes: int, most_bytes: int = _PART_BYTES) -> list[slice]:
    """All of `rows`, on a CPU in parts whose results stay small.

    Large ones leave its cache, and the allocator gives their pages back to the system, only to fault them in again.
    """
    size = max(1, most_bytes // row_bytes if rows.is_cpu else len(rows))
    return [slice(start, start + size) for start in range(0, len(rows), size)]

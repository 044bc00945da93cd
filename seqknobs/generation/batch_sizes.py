"""How many contexts to decode at once: enough to keep the device busy, and no more than its memory holds."""

import torch

from seqknobs.model.architecture import Architecture

_CPU_ROWS, _CPU_TOKENS = 256, 2**14
# On a GPU, each of these is divided by the model's width, so that a narrow model gets a larger batch.
_GPU_ROWS, _GPU_TOKENS, _NARROWEST = 2**23, 2**29, 256
_USUAL_POSITIONS = 256
_SHARE_OF_FREE_MEMORY = 0.7


def busy_batch(architecture: Architecture, device: torch.device, source_tokens: int, rows: int) -> int:
    """For contexts that each have `source_tokens`, and `rows` for their settings, seeds and beams."""
    if device.type == "cpu":
        return max(1, min(_CPU_ROWS // rows, _CPU_TOKENS // source_tokens))
    width = max(architecture.width, _NARROWEST)
    return power_of_two(min(_GPU_ROWS // rows, _GPU_TOKENS // source_tokens) // width)


def context_bytes(
    architecture: Architecture, dtype: torch.dtype, source_tokens: int, rows: int, positions: int, decoders: int
) -> int:
    """About the most memory that one context takes. Keys and values count twice, as a graph has its own copy."""
    encoder, decoder = architecture.encoder, architecture.decoder
    cached = source_tokens + rows * min(positions, _USUAL_POSITIONS)
    keys_values = 2 * 2 * decoders * decoder.layers * decoder.heads * decoder.head_width * cached
    encoding = source_tokens * (4 * encoder.feed_forward + 2 * encoder.heads * source_tokens)
    logits = 4 * rows * architecture.vocabulary_size
    return (keys_values + encoding) * dtype.itemsize + logits * torch.float32.itemsize


def usable_memory(device: torch.device) -> int | None:
    """The bytes that a batch may take on a GPU. None on a CPU, whose batches are small."""
    if device.type != "cuda":
        return None
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int((torch.cuda.mem_get_info(device)[0] + unused) * _SHARE_OF_FREE_MEMORY)


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, and at least 1. Such a batch needs no padding."""
    return 1 << max(most, 1).bit_length() - 1

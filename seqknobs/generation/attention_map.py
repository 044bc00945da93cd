"""How much of its cross-attention each token of a response paid to each segment."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from seqknobs.generation.steerer import Steerer
from seqknobs.model.attention import CrossAttention
from seqknobs.steering.decoder import SteeredDecoder
from seqknobs.steering.knobs import Knobs
from seqknobs.text.batch import FIRST_NAMED, UNBIASED, Batch


@torch.no_grad()
def attention_shares(steerer: Steerer, batch: Batch, knobs: Knobs, ids: Sequence[int]) -> dict[str, Tensor]:
    """For a batch of one context and its response `ids`: a share for each token, averaged over layers and heads."""
    batch, row = batch.to(steerer.device), torch.zeros(1, dtype=torch.int64, device=steerer.device)
    knob_tables = steerer.knob_tables([knobs], batch.segment_names, len(ids))
    decoder = SteeredDecoder(steerer.model, knob_tables, steerer.encode(batch), batch.segments, row, row)
    layers = []

    def record(attention: CrossAttention, arguments: tuple[Tensor], keywords: dict[str, Any]) -> None:
        context = keywords["context"]
        weights = attention.weights(attention.queries(*arguments, context), context.keys_values[0], context.mask)
        layers.append(weights[0].float().mean(0))

    with ExitStack() as hooks:
        for module in steerer.model.decoder.modules():
            if isinstance(module, CrossAttention):
                hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        decoder.read(row.new_tensor([[steerer.spec.prompt[0], *ids[:-1]]]))
    weights = torch.stack(layers).mean(0)
    shares = weights.new_zeros(len(ids), knob_tables.segment_count).index_add_(1, decoder.segments[0], weights).cpu()
    named = {name: shares[:, FIRST_NAMED + n] for n, name in enumerate(batch.segment_names)}
    code = {"(code)" if "code" in named else "code": shares[:, -1]} if knobs.code else {}
    return code | named | {"control tokens": shares[:, UNBIASED]}

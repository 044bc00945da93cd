"""Our metrics as `torchmetrics.Metric`s, for any LightningModule."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torchmetrics
from torchmetrics.utilities import dim_zero_cat

from seqknobs import InputError, metrics
from seqknobs.text.examples import unless_blank

References = str | Sequence[str | Sequence[str] | None] | None


class TorchMetric(torchmetrics.Metric):
    """Wraps one of our metrics, or its name. Other `options` are those of `torchmetrics.Metric`.

    The state is the texts, as lines of JSON, and `compute` measures those of all batches and processes together.
    Sums would not do: some metrics compare responses with each other, and the tokenization depends on all references.
    """

    is_differentiable = False
    full_state_update = False
    lines: list[torch.Tensor]

    def __init__(self, metric: metrics.MetricSpec, **options: Any) -> None:
        super().__init__(**options)
        self.metric = metrics.metric(metric)
        self._prepared_on: torch.device | None = None
        self.add_state("lines", [], dist_reduce_fx="cat")
        self.reset()

    @property
    def higher_is_better(self) -> bool | None:  # type: ignore[override]
        return self.metric.higher_is_better

    def reset(self) -> None:
        super().reset()
        # For an empty list torchmetrics would send floats, which cannot be gathered with other processes' bytes.
        self._append("")

    def update(
        self,
        preds: str | Sequence[str],
        target: References = None,
        knowledge: References = None,
        target_log_probs: Sequence[Any] | None = None,
    ) -> None:
        """Takes responses, each with its reference or None. `target_log_probs` has an array for each, unpadded."""
        texts = [preds] if isinstance(preds, str) else preds
        log_probs = target_log_probs if target_log_probs is None else list(map(_floats, target_log_probs))
        columns = {"target": _flat(target), "knowledge": _flat(knowledge), "target_log_probs": log_probs}
        for name, column in columns.items():
            if (column is not None or name == self.metric.needs) and len(column or ()) != len(texts):
                raise InputError(f"{self.metric.name} got {len(texts)} responses, and needs a `{name}` for each.")
        rows = zip(texts, *(column or [None] * len(texts) for column in columns.values()), strict=True)
        self._append("".join(json.dumps(row) + "\n" for row in rows))

    def compute(self) -> torch.Tensor:
        if self._prepared_on != self.device:
            self.metric.prepare(str(self.device))
            self._prepared_on = self.device
        rows = [json.loads(line) for line in dim_zero_cat(self.lines).cpu().numpy().tobytes().splitlines()]
        texts, target, knowledge, log_probs = ([row[n] for row in rows] for n in range(4))
        responses = metrics.Responses(texts, target, knowledge, [row and np.array(row) for row in log_probs])
        return torch.tensor(self.metric.value(self.metric.tally(responses)), device=self.device)

    def _append(self, text: str) -> None:
        self.lines.append(torch.tensor(np.frombuffer(text.encode(), np.uint8), device=self.device))


def _flat(references: References) -> list[str | None] | None:
    """Also takes the one-item lists that torchmetrics' BLEU and chrF want, so that all fit in one collection."""
    if references is None:
        return None
    given = [references] if isinstance(references, str) else references
    lists = [[each] if each is None or isinstance(each, str) else each for each in given]
    if any(len(each) != 1 for each in lists):
        raise InputError("The metrics of seqknobs take one reference for each response.")
    return [unless_blank(reference) for (reference,) in lists]


def _floats(array: Any) -> list[float] | None:
    return None if array is None else torch.as_tensor(array).tolist()

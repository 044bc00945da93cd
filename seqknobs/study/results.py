"""All that a study found, as its report reads it."""

import math
from dataclasses import dataclass, field
from typing import Any

PLAIN = "plain"
ATTRIBUTES = {"questions": "question_rate", "positive": "positive_rate"}
"""Each steered setting, and the metric that its code should raise."""


@dataclass
class Trained:
    """One condition with one seed."""

    condition: str
    seed: int
    public: bool
    """Whether it started from a public checkpoint and not from a mini model."""
    failure: str | None = None
    """Why it has no `values`, such as "diverged in pre-training by step 120"."""
    uses_encoder: bool | None = None
    """Whether its encoder gain passed the study's threshold. None if it was not pre-trained here."""
    pretraining: list[dict[str, float]] = field(default_factory=list)
    """For each validation: `step`, `loss`, `perplexity` and `encoder_gain`."""
    finetuning: list[dict[str, float]] = field(default_factory=list)
    """For each validation: `step`, `loss` and `perplexity`. The model with the lowest perplexity was evaluated."""
    probe: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    """For each metric and probe: `step`, `epoch`, `plain` and `ctxaug`."""
    values: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """For each setting and metric, the value with each decoding seed."""
    report: str | None = None
    """Its own evaluation's page, relative to the study's folder."""

    @property
    def encoder_gain(self) -> float:
        """That of the pre-trained checkpoint with the lowest loss, which is the one that is fine-tuned."""
        return min(self.pretraining, key=lambda row: row["loss"])["encoder_gain"] if self.pretraining else math.nan

    def seed_values(self, setting: str, metric: str) -> list[float]:
        """The value with each decoding seed."""
        return self.values.get(setting, {}).get(metric, []) if self.failure is None else []


@dataclass
class StudyResults:
    models: list[Trained]
    """In the order of the config's conditions, then of its seeds."""
    alpha: float
    min_encoder_gain: float
    provenance: dict[str, Any]
    """The config, the data and the library versions, by the headings that the report shows."""

    @property
    def attributes(self) -> list[str]:
        """The attributes that were steered, or all of them if no model got that far."""
        return [name for name in ATTRIBUTES if any(name in model.values for model in self.models)] or list(ATTRIBUTES)

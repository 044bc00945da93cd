"""All that a study found, as its report reads it."""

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


@dataclass
class StudyResults:
    models: list[Trained]
    """In the order of the config's conditions, then of its seeds."""
    alpha: float
    min_encoder_gain: float
    provenance: dict[str, Any]
    """The config, the data and the library versions, by the headings that the report shows."""

"""Choosing among a sweep's candidates, on validation data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from seqknobs_lab.results import Sweep

Means = Mapping[str, float]


@dataclass(frozen=True)
class Limit:
    """What a metric may be.

    Args:
        min: The lowest allowed.
        max: The highest allowed.
        of: The bounds are on its value, on its ratio to the unsteered value, or on its difference from that.
    """

    min: float = -math.inf
    max: float = math.inf
    of: Literal["value", "ratio", "difference"] = "value"

    def allows(self, value: float, unsteered: float) -> bool:
        low, high = (
            bound
            if math.isinf(bound)
            else {"value": bound, "ratio": bound * unsteered, "difference": bound + unsteered}[self.of]
            for bound in (self.min, self.max)
        )
        return low <= value <= high


@dataclass(frozen=True)
class Selection:
    """Picks one candidate of each setting that lists values.

    Args:
        target: The metric to optimise.
        goal: Whether to raise or to lower it.
        limits: For other metrics' names, what they must stay within.
        split: The data to choose on.
        limit: Use only this many of its examples.
        seeds: The seeds to choose with. By default, the evaluation's.
    """

    target: str
    goal: Literal["max", "min"] = "max"
    limits: dict[str, Limit] = field(default_factory=dict)
    split: str = "valid"
    limit: int | None = None
    seeds: list[int] | None = None

    def choose(self, setting: str, unsteered: Means, candidates: Mapping[str, Means]) -> Sweep:
        within = [
            name
            for name, means in candidates.items()
            if all(limit.allows(means[metric], unsteered[metric]) for metric, limit in self.limits.items())
        ]
        best = {"max": max, "min": min}[self.goal](within, key=lambda name: candidates[name][self.target], default=None)
        values = {name: dict(means) for name, means in {"unsteered": unsteered, **candidates}.items()}
        return Sweep(setting, self.split, values, within, best)

"""Choosing among a sweep's candidates, on validation data."""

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

    min: float | None = None
    max: float | None = None
    of: Literal["value", "ratio", "difference"] = "value"

    def allows(self, value: float, unsteered: float) -> bool:
        scale, shift = {"value": (1, 0), "ratio": (unsteered, 0), "difference": (1, unsteered)}[self.of]
        high_enough = self.min is None or value >= self.min * scale + shift
        return high_enough and (self.max is None or value <= self.max * scale + shift)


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

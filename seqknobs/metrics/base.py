"""What a metric is: a few numbers for each response, and a way to turn their sums into one value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Responses:
    """The responses of one setting and seed. A reference that an example lacks is None."""

    texts: Sequence[str]
    target: Sequence[str | None]
    knowledge: Sequence[str | None]
    target_log_probs: Sequence[np.ndarray | None]
    """The generating model's log-probability of each label token, with the knobs on."""


class Metric(ABC):
    """Subclass this, set `name` and write `measure`. The value is then the mean over responses."""

    name: str
    needs: Literal["target", "knowledge", "target_log_probs"] | None = None
    """The reference that it reads. It is given only the responses that have one."""
    higher_is_better: bool | None = None
    """None where that depends on what the user is after."""
    counts_attribute: bool = False
    """Whether it is the rate of an attribute, such as questions, which knobs are there to raise."""

    @property
    def goal(self) -> Literal["max", "min"] | None:
        """What a sweep does with this metric if it is given no goal. None if it has to be given one."""
        if self.higher_is_better is None:
            return "max" if self.counts_attribute else None
        return "max" if self.higher_is_better else "min"

    @cached_property
    def title(self) -> str:
        """The heading in a table. A subclass may set it like any attribute."""
        return self.name

    def prepare(self, device: str) -> None:  # noqa: B027
        """Loads or checks what the metric depends on. Called before generation, so that a fault shows early."""

    @abstractmethod
    def measure(self, responses: Responses) -> np.ndarray | Sequence[float]:
        """One number, or one row of numbers, for each response."""

    def reduce(self, sums: np.ndarray, count: float) -> float:
        """The value for `count` responses whose rows add up to `sums`. The bootstrap calls it on resampled sums."""
        return float(sums[0] / count)

    def tally(self, responses: Responses) -> np.ndarray:
        """An additive row for each response: 1, then its numbers; or zeros if it lacks the reference."""
        references = getattr(responses, self.needs or "texts")
        kept = [n for n, reference in enumerate(references) if reference is not None]
        if not kept:
            return np.zeros((len(references), 2))
        subset = Responses(*([column[n] for n in kept] for column in vars(responses).values()))
        numbers = np.asarray(self.measure(subset), dtype=np.float64).reshape(len(kept), -1)
        rows = np.zeros((len(references), 1 + numbers.shape[1]))
        rows[kept, 0], rows[kept, 1:] = 1, numbers
        return rows

    def value(self, tally: np.ndarray) -> float:
        """The value of some rows of `tally`, or of their sum. NaN if no response had the reference."""
        total = np.atleast_2d(tally).sum(0)
        return self.reduce(total[1:], total[0]) if total[0] else float("nan")

"""Each setting against the baseline: which seeds and examples can be compared, and what the tests then say."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqknobs.examples import Example
from seqknobs.metrics.base import Metric
from seqknobs.statistics import mean_and_sd, paired_interval, resample, t_test, tukey_hsd
from seqknobs_lab.results import Results, Run

ExampleKey = tuple[str, int]


@dataclass(frozen=True)
class Comparison:
    """One setting's value of one metric. The tests are NaN for the baseline and wherever they are undefined."""

    mean: float
    sd: float
    t_test: float = math.nan
    tukey: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def marks(self, alpha: float) -> str:
        return "*" * (self.t_test < alpha and self.tukey < alpha) + "†" * (self.low > 0 or self.high < 0)


Comparisons = dict[str, dict[str, Comparison]]
"""By metric, then by setting, with the baseline first."""


def runs_by_setting(results: Results) -> dict[str, list[Run]]:
    settings: dict[str, list[Run]] = {}
    for run in results.runs:
        settings.setdefault(run.setting, []).append(run)
    return settings


def seed_values(metric: Metric, runs: Sequence[Run]) -> list[float]:
    return [float(metric.value(run.tallies[metric.name])) for run in runs]


def example_keys(examples: Sequence[Example]) -> list[ExampleKey]:
    """Ids can repeat, since equal contexts get equal ones. The nth use of an id pairs with its nth use elsewhere."""
    uses: Counter[str] = Counter()
    keys = []
    for example in examples:
        keys.append((example.id, uses[example.id]))
        uses[example.id] += 1
    return keys


class Pairing:
    """Numbers the examples and conversations of all runs, so that their tallies line up."""

    def __init__(self, runs: Sequence[Run]) -> None:
        numbers: dict[ExampleKey, int] = {}
        conversations: dict[tuple[str, str], int] = {}
        labels = []
        self._places: dict[int, np.ndarray] = {}
        for examples in {id(run.examples): run.examples for run in runs}.values():
            keys = example_keys(examples)
            for key, example in zip(keys, examples, strict=True):
                if key not in numbers:
                    numbers[key] = len(numbers)
                    name = ("conversation", example.conversation) if example.conversation else ("id", example.id)
                    labels.append(conversations.setdefault(name, len(conversations)))
            self._places[id(examples)] = np.array([numbers[key] for key in keys], dtype=int)
        self.conversations = np.array(labels, dtype=int)

    def aligned(self, run: Run, metric: Metric) -> np.ndarray:
        """The run's tally with a row for every example; zeros where it has no response."""
        tally = run.tallies[metric.name]
        rows = np.zeros((len(self.conversations), tally.shape[1]))
        rows[self._places[id(run.examples)]] = tally
        return rows


def compare(results: Results, pairing: Pairing) -> Comparisons:
    settings = runs_by_setting(results)
    return {metric.name: _compare_metric(metric, settings, pairing) for metric in results.metrics}


def _compare_metric(metric: Metric, settings: dict[str, list[Run]], pairing: Pairing) -> dict[str, Comparison]:
    baseline, *others = settings
    values = {name: seed_values(metric, runs) for name, runs in settings.items()}
    tallies = {
        name: [pairing.aligned(run, metric) for run, v in zip(runs, values[name], strict=True) if not math.isnan(v)]
        for name, runs in settings.items()
    }
    scored = {name: np.array([tally[:, 0] > 0 for tally in tallies[name]]) for name in settings}
    paired = [name for name in others if tallies[name] and tallies[baseline]]
    # A test over seeds is blind to the choice of examples, so it would credit their difference to the setting.
    alike = [name for name in paired if np.array_equal(scored[name].any(0), scored[baseline].any(0))]
    tukey = dict(zip(alike, tukey_hsd([values[name] for name in alike], values[baseline]), strict=True))

    def resampled(name: str, shared: np.ndarray) -> np.ndarray:
        return resample(metric, [tally[shared] for tally in tallies[name]], pairing.conversations[shared])

    comparisons = {name: Comparison(*mean_and_sd(values[name])) for name in settings}
    baseline_draws: dict[bytes, np.ndarray] = {}
    for name in paired:
        shared = np.flatnonzero(scored[name].all(0) & scored[baseline].all(0))
        if shared.tobytes() not in baseline_draws:
            baseline_draws[shared.tobytes()] = resampled(baseline, shared)
        interval = paired_interval(resampled(name, shared), baseline_draws[shared.tobytes()])
        p_values = (t_test(values[name], values[baseline]), tukey[name]) if name in tukey else (math.nan, math.nan)
        comparisons[name] = Comparison(*mean_and_sd(values[name]), *p_values, *interval)
    return comparisons

"""The papers' tests over seeds, and a paired bootstrap over conversations. What is undefined comes back as NaN."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from seqknobs.metrics.base import Metric

RESAMPLES = 1000
CONFIDENCE = 0.95
MIN_CONVERSATIONS = 10
"""With fewer, a percentile interval is far too narrow: two conversations exclude 0 by chance half of the time."""
_ROUNDING = 1e-6
"""Values this close, relatively, are one value computed twice in fp32."""


def mean_and_sd(values: Sequence[float]) -> tuple[float, float]:
    """The mean and the sample standard deviation of the values that are not NaN."""
    known = [value for value in values if not math.isnan(value)]
    mean = sum(known) / len(known) if known else math.nan
    size, _, squares = _moments(known)
    return mean, math.sqrt(squares / (size - 1)) if size else math.nan


def t_test(values: Sequence[float], baseline: Sequence[float]) -> float:
    """The p-value of Student's two-tailed, unpaired t-test."""
    # Between two groups, the studentized range is sqrt(2) |t|, so the two tests are the same.
    return tukey_hsd([values], baseline)[0]


def tukey_hsd(groups: Sequence[Sequence[float]], baseline: Sequence[float]) -> list[float]:
    """Each group's p-value against the baseline, corrected for all pairs of groups (Tukey-Kramer).

    A group with under two values takes no part, and a pair in which neither side varies has no p-value.
    """
    sizes, means, squares = np.array([_moments(group) for group in (baseline, *groups)]).T
    testable = (sizes > 0) & (sizes[0] > 0) & (squares + squares[0] > 0)
    testable[0] = False
    p_values = np.full(len(sizes), np.nan)
    if testable.any():
        count = int(np.count_nonzero(sizes))
        freedom = sizes.sum() - count
        errors = np.sqrt(squares.sum() / freedom * (1 / sizes[testable] + 1 / sizes[0]) / 2)
        p_values[testable] = _studentized_range_tail(abs(means[testable] - means[0]) / errors, count, freedom)
    return p_values[1:].tolist()


def _moments(values: Sequence[float]) -> tuple[int, float, float]:
    """The size, mean and sum of squared deviations without the NaNs, or zeros if there is no variance to estimate."""
    known = [value for value in values if not math.isnan(value)]
    if len(known) < 2 or not all(map(math.isfinite, known)):
        return 0, 0.0, 0.0
    mean = sum(known) / len(known)
    if math.isclose(min(known), max(known), rel_tol=_ROUNDING):
        return len(known), mean, 0.0
    return len(known), mean, sum((value - mean) * (value - mean) for value in known)


def _studentized_range_tail(q: np.ndarray, count: int, freedom: float) -> np.ndarray:
    """P(range / s > q), as the mean over ranges of P(s < range / q).

    SciPy's `studentized_range` takes a double integral for each value. Here all values share the inner one.
    """
    from scipy.special import chdtr

    ranges, masses = _range_distribution(count)
    with np.errstate(divide="ignore", over="ignore"):
        return np.minimum(chdtr(freedom, freedom * (ranges / q[:, None]) ** 2) @ masses, 1)


@cache
def _range_distribution(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the range of `count` standard normals. Log-spaced nodes suit small and large q alike."""
    from scipy.special import ndtr

    ranges = np.exp(np.arange(-16, 3.2, 0.01))
    centres = np.linspace(-6, 6, 121)[:, None]
    lowest, highest = centres - ranges / 2, centres + ranges / 2
    density = (np.exp(-(lowest**2 + highest**2) / 2) * (ndtr(highest) - ndtr(lowest)) ** (count - 2)).sum(0)
    masses = density * ranges / (density @ ranges)
    return ranges[masses > 1e-30], masses[masses > 1e-30]


def resample(metric: Metric, tallies: Sequence[np.ndarray], conversations: np.ndarray, seed: int = 0) -> np.ndarray:
    """The metric's mean over seeds in each of RESAMPLES draws of whole conversations.

    `tallies` has one `Metric.tally` for each decoding seed, and `conversations` a label for each of their rows.
    Calls with the same labels and `seed` make the same draws, which is what pairs two settings.
    """
    order = np.argsort(conversations, kind="stable")
    _, starts = np.unique(conversations[order], return_index=True)
    if len(starts) < MIN_CONVERSATIONS:
        return np.full(RESAMPLES, np.nan)
    with np.errstate(all="ignore"):
        by_conversation = np.add.reduceat(np.hstack(tallies)[order], starts)
        totals = (_draws(len(starts), seed) @ by_conversation).reshape(RESAMPLES * len(tallies), -1)
        counts, sums = totals[:, 0], totals[:, 1:]
        if type(metric).reduce is Metric.reduce:  # Most metrics are plain means, which need no loop in Python.
            values = sums[:, 0] / counts
        else:
            values = np.array([metric.reduce(*total) for total in zip(sums, counts.tolist(), strict=True)])
        return values.reshape(RESAMPLES, -1).mean(1)


@lru_cache(maxsize=2)
def _draws(conversations: int, seed: int) -> np.ndarray:
    """[RESAMPLES, conversations]: how often each conversation is drawn."""
    generator = np.random.default_rng(seed)
    weights = np.empty((RESAMPLES, conversations))
    for row in weights:
        row[:] = np.bincount(generator.integers(conversations, size=conversations), minlength=conversations)
    return weights


def paired_interval(resampled: np.ndarray, baseline: np.ndarray) -> tuple[float, float]:
    """The percentile interval of the difference between two results of `resample`."""
    if not (np.isfinite(resampled).all() and np.isfinite(baseline).all()):
        return math.nan, math.nan
    differences = np.where(np.isclose(resampled, baseline, rtol=_ROUNDING, atol=0), 0, resampled - baseline)
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)

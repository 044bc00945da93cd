"""The papers' tests over seeds, and a paired test over conversations. What is undefined comes back as NaN."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

TABLE_LEVEL = 0.025
"""How often chance may give one kind of mark to any of a metric's settings. A table has two kinds."""
MIN_CONVERSATIONS = 10
"""Fewer say too little about how conversations vary."""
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


def jackknife_variance(left_out: np.ndarray, baseline: np.ndarray) -> float:
    """The variance of a difference of means over seeds, from each side's [seeds, groups] values without each group.

    A side with more seeds is taken as many at a time as the other has. Otherwise a rare event that turns up only
    there, because that side has more responses, would look like a steady difference.
    """
    fewer, more = sorted([left_out, baseline], key=len)
    shifts = range(len(more) if len(more) > len(fewer) else 1)
    with np.errstate(invalid="ignore"):
        differences = np.array([np.roll(more, shift, 0)[: len(fewer)].mean(0) - fewer.mean(0) for shift in shifts])
        variance = float(differences.var(1).mean() * (differences.shape[1] - 1))
    return 0.0 if math.sqrt(variance) < 1e-12 * abs(fewer).max() else variance  # So little is only rounding.


def difference_of(value: float, baseline: float) -> float:
    """0 if they differ only by rounding."""
    return 0.0 if math.isclose(value, baseline, rel_tol=_ROUNDING) else value - baseline


def paired_test(difference: float, variance: float, groups: int, settings: int) -> tuple[float, float, float]:
    """A difference's p-value and the ends of its interval, both corrected for the number of settings (Bonferroni).

    The statistic is the sum of the groups' differences over the root of their squares. If the two settings are alike,
    each difference is as likely to have either sign, and the statistic is close to normal with lighter tails. Unlike
    Student's t, that holds for rare events and outliers too. The interval holds the differences that pass the test.
    """
    if groups < MIN_CONVERSATIONS or not math.isfinite(difference + variance):
        return math.nan, math.nan, math.nan
    spread = (groups - 1) * variance
    statistic = math.sqrt(groups * difference**2 / (spread + difference**2)) if difference else 0.0
    critical = -NormalDist().inv_cdf(TABLE_LEVEL / settings / 2)
    margin = critical * math.sqrt(spread / (groups - critical**2)) if groups > critical**2 else math.inf
    return min(settings * math.erfc(statistic / math.sqrt(2)), 1.0), difference - margin, difference + margin

import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from seqknobs.metrics.base import Metric
from seqknobs.statistics import (
    CONFIDENCE,
    MIN_CONVERSATIONS,
    RESAMPLES,
    mean_and_sd,
    paired_interval,
    resample,
    t_test,
    tukey_hsd,
)

pytestmark = pytest.mark.filterwarnings("error")

samples = st.lists(st.integers(-1000, 1000), min_size=2, max_size=8, unique=True).map(lambda v: [n / 7 for n in v])


class Mean(Metric):
    name = "mean"

    def measure(self, responses):
        return [len(text) for text in responses.texts]


class Ratio(Mean):
    def reduce(self, sums, count):
        return sums[0] / sums[1]


def tally(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


@given(samples)
def test_mean_and_sd_match_the_standard_library_and_skip_nan(values):
    expected = statistics.mean(values), statistics.stdev(values)
    assert mean_and_sd([math.nan, *values]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([], (math.nan, math.nan)), ([2], (2, math.nan)), ([0.1] * 3, (0.1, 0)), ([1, math.inf], (math.inf, math.nan))],
)
def test_mean_and_sd_of_degenerate_values(values, expected):
    assert mean_and_sd(values) == pytest.approx(expected, nan_ok=True, abs=0, rel=1e-12)


@given(samples, samples, st.sampled_from([0, 100, 1000]))
def test_t_test_matches_scipy(values, baseline, shift):
    values = [value + shift for value in values]
    assert t_test(values, baseline) == pytest.approx(stats.ttest_ind(values, baseline).pvalue, rel=1e-4, abs=1e-15)


def test_t_test_is_defined_when_only_one_side_is_constant():
    values = [0.1, 0.3, 0.2]
    expected = stats.ttest_ind_from_stats(np.mean(values), np.std(values, ddof=1), 3, 0, 0, 3).pvalue
    assert t_test(values, [0, 0, 0]) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("sizes", [(2, 2), (5, 5, 5), (5, 2, 3, 8), (200, 200, 200)])
def test_tukey_matches_scipy(sizes):
    generator = np.random.default_rng(0)
    baseline, *groups = (generator.normal(2 * n / size**0.5, 1, size).tolist() for n, size in enumerate(sizes))
    assert tukey_hsd(groups, baseline) == pytest.approx(stats.tukey_hsd(baseline, *groups).pvalue[0, 1:], abs=1e-7)


def test_tukey_matches_scipys_distribution_for_many_settings():
    values = np.random.default_rng(0).normal(np.linspace(0, 4, 25)[:, None], 1, (25, 5))
    q = abs(values[1:].mean(1) - values[0].mean()) / np.sqrt(values.var(1, ddof=1).mean() / 5)
    p_values = tukey_hsd(values[1:].tolist(), values[0].tolist())
    assert p_values[::3] == pytest.approx(stats.studentized_range.sf(q[::3], 25, 100), abs=1e-7)


@pytest.mark.parametrize(
    ("values", "baseline"),
    [
        ([1], [2, 3]),
        ([2, 3], [1]),
        ([], []),
        ([1, math.nan], [2, 3]),
        ([1, math.inf], [2, 3]),
        ([0.1] * 3, [0.7] * 3),
        ([17.8, 17.800001], [21.3, 21.300001]),
    ],
)
def test_undefined_tests_are_nan_even_beside_a_setting_that_varies(values, baseline):
    assert math.isnan(t_test(values, baseline))
    assert math.isnan(tukey_hsd([values, [4, 5, 6]], baseline)[0])


def test_a_setting_with_one_seed_leaves_the_others_tests_alone():
    assert tukey_hsd([[4, 5, 7], [9]], [1, 2, 3])[0] == pytest.approx(stats.ttest_ind([4, 5, 7], [1, 2, 3]).pvalue)


@pytest.mark.parametrize("metric", [Mean(), Ratio()])
def test_bootstrap_matches_scipy_on_whole_conversations(metric):
    generator = np.random.default_rng(1)
    conversations = generator.permutation(np.repeat(np.arange(40), generator.integers(1, 12, 40)))
    shared, effect = generator.normal(0, 3, 40)[conversations], generator.normal(1, 1, 40)[conversations]
    lengths = generator.integers(1, 5, len(conversations))
    baseline = [tally(shared + generator.normal(size=len(shared)), lengths) for _ in range(3)]
    steered = [tally(shared + effect + generator.normal(size=len(shared)), lengths) for _ in range(2)]
    members = [np.flatnonzero(conversations == n) for n in range(40)]

    def difference(drawn):
        rows = np.concatenate([members[n] for n in drawn])
        ours, theirs = (np.mean([metric.value(seed[rows]) for seed in side]) for side in (steered, baseline))
        return ours - theirs

    interval = paired_interval(resample(metric, steered, conversations), resample(metric, baseline, conversations))
    expected = stats.bootstrap(
        (np.arange(40),), difference, n_resamples=4 * RESAMPLES, confidence_level=CONFIDENCE, method="percentile", rng=5
    )
    assert interval == pytest.approx(tuple(expected.confidence_interval), abs=0.25 * expected.standard_error)


def test_bootstrap_is_seeded():
    draw = [resample(Mean(), [tally(np.arange(30))], np.arange(30), seed) for seed in (0, 1, 2, 0)]
    assert np.array_equal(draw[0], draw[3])
    assert not np.array_equal(draw[0], draw[1])


@given(st.integers(0, 100), st.integers(2, 7))
def test_equal_responses_give_an_interval_of_exactly_zero_whatever_the_number_of_seeds(seed, seeds):
    rows, conversations = tally(np.random.default_rng(seed).random(20)), np.arange(20)
    draws = (resample(Mean(), [rows] * count, conversations) for count in (seeds, 1))
    assert paired_interval(*draws) == (0, 0)


@pytest.mark.parametrize(
    "values", [[], [1], [1] * (MIN_CONVERSATIONS - 1), [math.inf] + [1] * 20, [math.nan] + [1] * 20]
)
def test_no_interval_from_too_few_conversations_or_values_that_are_not_finite(values):
    draws = (resample(Mean(), [tally(column)], np.arange(len(values))) for column in (values, np.zeros(len(values))))
    assert np.isnan(paired_interval(*draws)).all()

import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from seqknobs.metrics import Metric, Responses, metric
from seqknobs.metrics.statistics import (
    MIN_CONVERSATIONS,
    TABLE_LEVEL,
    difference_of,
    jackknife_variance,
    mean_and_sd,
    paired_test,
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


def test_tukeys_tiny_p_values_keep_their_digits():
    values = np.random.default_rng(0).normal(np.array([0, 3, 5, 7])[:, None], 1, (4, 5))
    expected = stats.tukey_hsd(*values).pvalue[0, 1:]
    assert expected.min() < 1e-7
    assert tukey_hsd(values[1:].tolist(), values[0].tolist()) == pytest.approx(expected, rel=0.02)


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
def test_jackknife_matches_scipys_bootstrap_on_whole_conversations(metric):
    generator = np.random.default_rng(1)
    conversations = generator.permutation(np.repeat(np.arange(40), generator.integers(1, 12, 40)))
    shared, effect = generator.normal(0, 3, 40)[conversations], generator.normal(1, 1, 40)[conversations]
    lengths = generator.integers(1, 5, len(conversations))
    baseline = [tally(shared + generator.normal(size=len(shared)), lengths) for _ in range(3)]
    steered = [tally(shared + effect + generator.normal(size=len(shared)), lengths) for _ in range(3)]
    members = [np.flatnonzero(conversations == n) for n in range(40)]

    def difference(drawn):
        rows = np.concatenate([members[n] for n in drawn])
        ours, theirs = (np.mean([metric.value(seed[rows]) for seed in side]) for side in (steered, baseline))
        return ours - theirs

    sides = (np.array([metric.left_out(seed, conversations) for seed in side]) for side in (steered, baseline))
    expected = stats.bootstrap((np.arange(40),), difference, n_resamples=2000, method="percentile", rng=5)
    assert math.sqrt(jackknife_variance(*sides)) == pytest.approx(expected.standard_error, rel=0.08)


@pytest.mark.parametrize("name", ["unique_rate", "self_bleu"])
def test_leaving_responses_out_of_a_set_equals_measuring_the_rest(name):
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(list("abcdefgh"), 6)) for _ in range(20)]
    texts, measured = np.array(texts + texts[:5] + texts[:2]), metric(name)
    # Self-BLEU is exact for one response at a time, and the unique rate for any groups.
    groups = np.arange(len(texts)) % (10 if name == "unique_rate" else len(texts))

    def tally_of(texts):
        return measured.tally(Responses(texts.tolist(), *[[None] * len(texts)] * 3))

    expected = [measured.value(tally_of(texts[groups != group])) for group in np.unique(groups)]
    assert measured.left_out(tally_of(texts), groups) == pytest.approx(expected)


def paired(differences, settings=1):
    left_out = Mean().left_out(tally(differences), np.arange(len(differences)))[None]
    return paired_test(np.mean(differences), jackknife_variance(left_out, 0 * left_out), len(differences), settings)


def test_the_paired_test_is_close_to_an_exact_one_and_is_mcnemars_for_rates():
    differences = np.random.default_rng(0).normal(0.2, 1, 60)
    exact = stats.permutation_test((differences,), np.mean, permutation_type="samples", rng=0).pvalue
    assert paired(differences)[0] == pytest.approx(exact, rel=0.2)
    assert paired([1] * 20 + [-1] * 8 + [0] * 50, 3)[0] == pytest.approx(3 * stats.chi2.sf(12**2 / 28, 1))


@pytest.mark.parametrize("settings", [1, 39])
def test_the_interval_ends_where_the_test_begins_to_mark(settings):
    differences = np.random.default_rng(0).exponential(size=30)
    _, *ends = paired(differences, settings)
    assert [paired(differences - end, settings)[0] for end in ends] == pytest.approx([TABLE_LEVEL] * 2)


def test_too_few_conversations_for_so_many_settings_give_no_mark_and_no_bound():
    p, *ends = paired([1] * MIN_CONVERSATIONS, 39)
    assert p > TABLE_LEVEL
    assert ends == [-math.inf, math.inf]


@given(st.integers(0, 100), st.integers(2, 7))
def test_equal_responses_give_no_difference_whatever_the_number_of_seeds(seed, seeds):
    values = np.random.default_rng(seed).random((1, 20))
    difference = difference_of(sum([values.mean()] * seeds) / seeds, values.mean())
    assert paired_test(difference, jackknife_variance(values.repeat(seeds, 0), values), 20, 1) == (1, 0, 0)


@pytest.mark.parametrize(
    ("difference", "variance", "groups"), [(1, 1, MIN_CONVERSATIONS - 1), (math.inf, 1, 20), (1, math.nan, 20)]
)
def test_no_paired_test_of_too_few_conversations_or_values_that_are_not_finite(difference, variance, groups):
    assert np.isnan(paired_test(difference, variance, groups, 1)).all()

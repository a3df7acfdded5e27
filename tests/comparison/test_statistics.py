"""Seeded simulations of fixed models, where only the subjects are random.

With 400 trials, a true rate of 5% shows as 2.5% to 8% in all but one seed of a hundred.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nnunet_ext.comparison.statistics import Sample, estimate_difference, estimate_mean, holm_factors

TRIALS = 400
MEAN = 0.8


def simulate(generator, frames):
    """One method's skewed Dice for each frame. A patient's frames are alike."""
    groups = np.repeat(np.arange(len(frames)), frames)
    scores = 0.8 * generator.beta(8, 2, len(frames))[groups] + 0.2 * generator.beta(8, 2, len(groups))
    return pd.Series(scores), pd.Series(groups)


def make_sample(scores, groups):
    """Return the sample of a single trained model."""
    weights = np.ones(len(groups))
    return Sample(np.asarray(scores) * weights, weights, groups.to_numpy(), np.zeros(len(groups), int), weights)


def difference_of(first, second, groups):
    return estimate_difference(make_sample(first, groups), make_sample(second, groups))


def rates(frames, trials):
    """How often two equal methods are called different, and the intervals cover the mean and the difference."""
    generator, counts = np.random.default_rng(0), np.zeros(3)
    for _ in range(trials):
        (first, groups), (second, _) = simulate(generator, frames), simulate(generator, frames)
        mean, difference = estimate_mean(make_sample(first, groups)), difference_of(first, second, groups)
        low, high = difference.interval()
        counts += [difference.p < 0.05, mean.low < MEAN < mean.high, low < 0 < high]
    return counts / trials


@pytest.mark.slow
@pytest.mark.parametrize("frames", [[2] * 10, [6, 20, 25, 30] * 7], ids=["10 patients", "28 videos"])
def test_equal_methods_differ_in_five_percent_of_trials_and_intervals_cover_95(frames):
    different, covered, covered_difference = rates(frames, TRIALS)
    assert 0.025 <= different <= 0.08
    assert 0.92 <= covered <= 0.975 and 0.92 <= covered_difference <= 0.975


def test_groups_of_one_size_get_the_paired_t_test():
    generator = np.random.default_rng(0)
    (first, groups), (second, _) = simulate(generator, [3] * 9), simulate(generator, [3] * 9)
    expected = stats.ttest_rel(first.groupby(groups).mean(), second.groupby(groups).mean())
    difference = difference_of(first, second, groups)
    assert (difference.p, *difference.interval()) == pytest.approx((expected.pvalue, *expected.confidence_interval()))


@pytest.mark.parametrize("frames", [[2] * 50, [6, 20, 25, 30] * 14])
def test_a_real_difference_is_found(frames):
    first, groups = simulate(generator := np.random.default_rng(0), frames)
    difference = difference_of(first + 0.1, simulate(generator, frames)[0], groups)
    low, high = difference.interval()
    assert difference.p < 0.001 and 0 < low < 0.1 < high


@pytest.mark.parametrize("copies", [[10] * 20, [50] + [1] * 19], ids=["all", "one patient"])
def test_repeating_frames_narrows_nothing(copies):
    scores, groups = simulate(np.random.default_rng(0), [1] * 20)
    repeated = [series.repeat(copies).reset_index(drop=True) for series in (scores, groups)]
    once, again = estimate_mean(make_sample(scores, groups)), estimate_mean(make_sample(*repeated))
    assert again.high - again.low >= once.high - once.low - 1e-12
    assert difference_of(repeated[0], MEAN, repeated[1]).error >= difference_of(scores, MEAN, groups).error - 1e-12


def test_one_long_video_cant_outvote_fifty_short_ones():
    groups = pd.Series([0] * 150 + list(range(1, 51)))
    difference = difference_of(pd.Series([0.9] * 150 + [0.6] * 50), 0.7, groups)
    assert difference.value == pytest.approx(0.125) and difference.p > 0.5


def test_too_few_or_identical_patients_claim_nothing():
    difference = difference_of(pd.Series([0.1, 0.11, 0.12, 0.1] * 50), 0.0, pd.Series([0, 1, 2, 3] * 50))
    assert np.isnan([*difference.interval(), difference.p]).all()
    assert difference_of(pd.Series([0.7] * 9), 0.7, pd.Series(range(9))).p == 1


def test_holm():
    p_values = np.array([0.01, np.nan, 0.04, 0.03, 0])
    assert p_values * holm_factors(p_values) == pytest.approx([0.03, np.nan, 0.06, 0.06, 0], nan_ok=True)


def test_an_interval_excludes_0_exactly_when_the_corrected_test_shows_a_difference():
    generator, turned = np.random.default_rng(0), 0
    for _ in range(40):
        frames = generator.integers(1, 9, generator.integers(5, 20))
        baseline, groups = simulate(generator, frames)
        family = [difference_of(simulate(generator, frames)[0] + 0.1, baseline, groups) for _ in range(3)]
        for difference, factor in zip(family, holm_factors([each.p for each in family]), strict=True):
            low, high = difference.interval(factor)
            assert (low > 0 or high < 0) == (factor * difference.p < 0.05)
            turned += difference.p < 0.05 < factor * difference.p
    assert turned > 5

"""The variance between trainings: closed-form cases, and a short version of benchmarks/type_i_error.py."""

import importlib
import math

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY
from scipy import stats

from nnunet_ext.comparison.sampling import SampleBuilder, assign_seed_blocks
from nnunet_ext.comparison.statistics import apply_holm_correction, estimate_difference, estimate_mean


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module("type_i_error")


def build_samples(first, second, folds, seeds=None):
    """Each array of scores has the shape (runs, cases). `seeds` has a list for each, by default 0, 1 and so on."""
    seeds = seeds or [range(len(first)), range(len(second))]
    rows = pd.DataFrame(
        {"method": method, "run": f"{method}{index}", "seed": seed, "fold": str(fold), "case": str(case), "dice": score}
        for method, runs, run_seeds in zip("ab", (first, second), seeds, strict=True)
        for index, (scores, seed) in enumerate(zip(runs, run_seeds, strict=True))
        for case, (fold, score) in enumerate(zip(folds, scores, strict=True))
    ).assign(label="organ")
    seed_by_run = dict(zip(rows["run"], rows["seed"], strict=True))
    builder = SampleBuilder(rows, rows, {case: case for case in rows["case"]}, seed_by_run)
    return builder.build_samples(builder.select_paired_predictions("a", "b"), "dice", "")


def test_one_seed_gives_the_t_test_of_the_fold_means():
    generator, folds = np.random.default_rng(0), np.repeat(np.arange(5), 20)
    scores = 0.8 + generator.normal(0, 0.01, (2, 1, 100)) + generator.normal(0, 0.02, (2, 1, 5))[..., folds]
    first_means, second_means = scores.reshape(2, 5, 20).mean(axis=2)
    samples = build_samples(*scores, folds)
    difference, expected = estimate_difference(*samples), stats.ttest_rel(first_means, second_means)
    assert (difference.p, *difference.interval()) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    mean = estimate_mean(samples[0])
    assert (mean.low, mean.high) == pytest.approx(stats.ttest_1samp(first_means, 0).confidence_interval())


def test_seeds_on_a_test_set_give_the_obuchowski_rockette_components():
    generator, seed_count, case_count = np.random.default_rng(0), 3, 40
    differences = sum(generator.normal(0, 0.02, shape) for shape in [(seed_count, 1), case_count, (3, case_count)])
    difference = estimate_difference(*build_samples(0.8 + differences, np.full((3, case_count), 0.8), [0] * case_count))
    seed_variance = differences.mean(axis=1).var(ddof=1) / seed_count
    covariance = np.cov(differences)[np.triu_indices(seed_count, 1)].mean() / case_count
    # The cells are centered on the grand mean, which subtracts the seeds' variance once per case.
    covariance -= seed_variance / (case_count - 1)
    margin = math.sqrt(stats.t.isf(0.025, 2) ** 2 * seed_variance + stats.t.isf(0.025, 39) ** 2 * covariance)
    assert difference.interval() == pytest.approx((differences.mean() - margin, differences.mean() + margin))


def test_equal_fold_means_never_narrow_the_interval_of_the_subjects():
    scores = np.tile(np.random.default_rng(0).uniform(0.7, 0.9, (2, 1, 10)), 5)
    difference = estimate_difference(*build_samples(*scores, np.repeat(np.arange(5), 10)))
    assert difference.training.training_count == 5
    assert difference.p == pytest.approx(stats.ttest_rel(*scores[:, 0]).pvalue)


def test_runs_with_equal_seeds_are_paired_whatever_their_order():
    generator, folds = np.random.default_rng(0), np.repeat([0, 1], 10)
    source = 0.8 + generator.normal(0, 0.05, (3, 2))[:, folds]
    difference = estimate_difference(*build_samples(source[::-1] + 0.001, source, folds, [[7, 2, 1], [1, 2, 7]]))
    assert difference.training.training_count == 6 and difference.interval() == pytest.approx((0.001, 0.001))


@pytest.mark.parametrize(
    ("seed_lists", "expected"),
    [
        ([[1, 2, 3], [0]], [{1: 0, 2: 0, 3: 0}, {0: 0}]),
        ([[1, 2], [3, 4]], [{1: 0, 2: 1}, {3: 0, 4: 1}]),
        ([[1, 2, 3], [3, 4]], [{3: 0, 1: 1, 2: 0}, {3: 0, 4: 1}]),
        ([[0, 0, None]], [{0: 0, None: 1}]),
    ],
    ids=["one seed", "disjoint", "overlapping", "repeated"],
)
def test_seed_blocks_are_independent(seed_lists, expected):
    assert assign_seed_blocks(seed_lists) == expected


@pytest.mark.parametrize("gated_methods", [(), ("a",)])
def test_a_corrected_interval_excludes_0_exactly_when_its_test_is_significant(gated_methods):
    generator, folds, family = np.random.default_rng(0), np.repeat([0, 1], 10), []
    for gain in np.linspace(0, 0.1, 12):
        scores = 0.8 + generator.normal(0, 0.02, (2, 1, 20)) + generator.normal(0, 0.01, (2, 3, 2))[..., folds]
        test = estimate_difference(*build_samples(scores[0] + gain, scores[1], folds))
        family.append({"method": "a", "test": test, "most": 1})
    apply_holm_correction(family, "p_holm", gated_methods)
    is_significant = [row["p_holm"] < 0.05 for row in family]
    assert is_significant == [row["low"] > 0 or row["high"] < 0 for row in family] and len(set(is_significant)) == 2
    smallest = min(family, key=lambda row: row["p"])
    assert smallest["p_holm"] / smallest["p"] == pytest.approx(120 if gated_methods else 12)


@pytest.mark.slow
def test_equal_methods_are_called_different_in_at_most_six_percent_of_reports(benchmark):
    scenarios = [
        benchmark.Scenario(training_sd, seed_count, method_count)
        for training_sd in (0, 0.003, 0.01)
        for seed_count, method_count in [(1, 2), (3, 2), (1, 3)]
    ]
    any_counts = [
        benchmark.count_false_differences(benchmark.Simulation(scenario, seed), 50)[1]
        for seed, scenario in enumerate(scenarios)
    ]
    assert sum(any_counts) <= 0.06 * 50 * len(scenarios)
    assert max(any_counts) <= stats.binom.ppf(0.99, 50, 0.06)


@pytest.mark.slow
def test_subgroups_and_means_allow_for_trainings_and_a_true_gain_is_detected(benchmark):
    scenario = benchmark.Scenario(training_sd=0.01)
    assert benchmark.count_false_subgroups(scenario, 50) <= stats.binom.ppf(0.99, 50, 0.05)
    assert benchmark.count_covered_means(scenario, 50) >= stats.binom.ppf(0.01, 50, 0.95)
    assert benchmark.count_detected_gains(benchmark.Scenario(seed_count=3, dice_gain=0.01), 50) >= 40

"""Confidence intervals and tests with two random effects: the subject (patient or video) and the training.

The variance of a mean is decomposed as in Obuchowski and Rockette's model of multi-reader studies, with trainings as
the readers: the variance between trainings, plus the covariance of trainings that are scored on the same subjects.
Each part has the t quantile of its own degrees of freedom (Banerjee). See "Statistics" in docs/comparing.md.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special, stats

ALPHA = 0.05
FEWEST_GROUPS = 5
MIN_TRAINING_COUNT = 2
SECONDARY_FACTOR = 10
"""Multiplies the secondary p-values of a method whose primary test is not significant. There are two secondary
families (labels and other metrics), so the probability of any false difference is at most 5% + 2 x 0.5%."""
_RESAMPLES = 10_000
_VALUES_AT_ONCE = 2_000_000
_ROUNDING = 1e-12  # two means that differ by less are equal
_MIN_P_VALUE = 1e-100
_SIGNS = np.array([1.0, -1.0])  # of the first and the second sample in a difference


class Sample(NamedTuple):
    """The observations of one weighted mean. Each array has one element per scored prediction (run and case)."""

    scores: np.ndarray
    weights: np.ndarray
    subjects: np.ndarray
    """Non-negative integer ids."""
    trainings: np.ndarray
    """Non-negative integer ids of statistically independent trainings. Dependent trainings share an id."""
    balanced_weights: np.ndarray
    """As `weights`, but equal for all of a fold's `trainings`, even if those contain different numbers of seeds."""

    @property
    def mean(self) -> float:
        return float(self.scores @ self.weights / self.weights.sum())


class TrainingVariance(NamedTuple):
    """The variation of a mean, or of a difference of means, between independent trainings."""

    training_count: int
    error: float = 0.0
    """The standard error between trainings. 0 if `training_count` is below `MIN_TRAINING_COUNT`."""
    shared_fraction: float = 0.0
    """The fraction of the subject variance that `error` omits because several trainings share the subjects."""

    def widen_margin(self, subject_margin: float, alpha: float) -> float:
        """Return the half-width of a `1 - alpha` interval, given its half-width for fixed models."""
        if self.training_count < MIN_TRAINING_COUNT:
            return subject_margin
        training_margin = _compute_margin(self.error, self.training_count, alpha)
        return max(subject_margin, math.hypot(training_margin, math.sqrt(self.shared_fraction) * subject_margin))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """The interval is NaN with fewer than `FEWEST_GROUPS`."""
    groups: int
    training_count: int


class Difference(NamedTuple):
    """The difference of two means."""

    own: float
    other: float
    error: float
    """The standard error of `value` for fixed models. NaN with fewer than `FEWEST_GROUPS`, as is `p`."""
    groups: int
    training: TrainingVariance

    @property
    def value(self) -> float:
        return self.own - self.other

    @property
    def p(self) -> float:
        """The two-sided p-value: the smallest `alpha` at which the `1 - alpha` interval excludes 0."""
        distance = abs(self.value)
        if math.isnan(self.error):
            return math.nan
        if self._compute_half_width(_MIN_P_VALUE) <= distance:
            return _MIN_P_VALUE
        if self._compute_half_width(1.0) >= distance:
            return 1.0
        log_p = optimize.brentq(
            lambda log_alpha: math.asinh(self._compute_half_width(math.exp(log_alpha)) / distance) - math.asinh(1),
            math.log(_MIN_P_VALUE),
            0,
        )
        return math.exp(log_p)

    def interval(self, factor: float = 1.0, most: float = 1.0) -> tuple[float, float]:
        """The 95% interval, widened so that it excludes 0 exactly when `factor * p` is below `ALPHA`."""
        margin = self._compute_half_width(ALPHA / factor)
        return max(self.value - margin, -most), min(self.value + margin, most)

    def _compute_half_width(self, alpha: float) -> float:
        return self.training.widen_margin(_compute_margin(self.error, self.groups, alpha), alpha)


def estimate_mean(sample: Sample, upper_bound: float = 1.0) -> Estimate:
    """Return the mean of scores from 0 to `upper_bound`, with a 95% CI. Its subject part is a cluster bootstrap."""
    totals, sizes = (sums[0] for sums in _sum_by_subject([sample]))
    training = _estimate_training_variance([sample])
    # Kish's design effect: if a few groups hold most cases, the mean of the cases is less certain than the groups'.
    widening = np.sqrt(len(sizes) * np.square(sizes / sizes.sum()).sum())
    below, above = (training.widen_margin(abs(margin), ALPHA) for margin in widening * _deviations(totals / sizes))
    low, high = np.clip([sample.mean - below, sample.mean + above], 0, upper_bound)
    return Estimate(sample.mean, low, high, len(sizes), training.training_count)


def estimate_difference(first: Sample, second: Sample) -> Difference:
    """Return the paired difference of two methods' means.

    With one training and subjects of equal size, its test is the paired t-test of the subjects' means.
    """
    totals, sizes = _sum_by_subject([first, second])
    subject_count = _count_clusters(sizes)
    error = max(_estimate_cluster_error(totals, sizes), _ROUNDING) if subject_count >= FEWEST_GROUPS else math.nan
    return Difference(first.mean, second.mean, error, subject_count, _estimate_training_variance([first, second]))


def estimate_subgroup_difference(subgroup: Sample, rest: Sample) -> Difference:
    """Return the difference between a subgroup's mean and that of the other cases. A subject may be in both samples.

    Under the null hypothesis both samples have the same distribution, so the subject variance is pooled, as in
    Student's test. A small subgroup's own variance mostly misses the rare failures, which inflates the type I error.
    """
    difference = estimate_difference(subgroup, rest)
    if difference.groups < FEWEST_GROUPS:
        return difference
    totals, sizes = _sum_by_subject([subgroup, rest])
    pooled_error = max(_estimate_kish_error(totals, sizes), _ROUNDING)
    return Difference(subgroup.mean, rest.mean, pooled_error, sizes.shape[1], difference.training)


def compute_cluster_differences(samples: Sequence[Sample], cluster_ids: Sequence[np.ndarray]) -> np.ndarray:
    """Return the first sample's mean minus the second's, in each cluster (subject or fold) that is in both."""
    totals, sizes = _sum_by_cluster(samples, [sample.weights for sample in samples], cluster_ids)
    is_paired = sizes.all(axis=0)
    return _SIGNS @ (totals[:, is_paired] / sizes[:, is_paired])


def _estimate_training_variance(samples: Sequence[Sample]) -> TrainingVariance:
    """Estimate it for the mean of one sample, or for the difference of two."""
    weights = [sample.balanced_weights for sample in samples]
    totals, sizes = _sum_by_cluster(samples, weights, [sample.trainings for sample in samples])
    training_count = _count_clusters(sizes)
    if training_count < MIN_TRAINING_COUNT:
        return TrainingVariance(training_count)

    # Each observation's contribution to the estimate's deviation, summed by subject and training.
    contributions = np.concatenate(
        [
            sign * sample.balanced_weights * (sample.scores - total / size) / size
            for sign, sample, total, size in zip(_SIGNS, samples, totals.sum(axis=1), sizes.sum(axis=1), strict=False)
        ]
    )
    subjects = np.concatenate([sample.subjects for sample in samples])
    trainings = np.concatenate([sample.trainings for sample in samples])
    cell_sums = np.bincount(subjects * (trainings.max() + 1) + trainings, contributions)
    subject_sums = np.bincount(subjects, contributions)
    subject_variance = max(subject_sums @ subject_sums, _ROUNDING**2)
    # The products of different trainings within a subject. With one seed, a subject has one training, so this is 0.
    covariance = (subject_sums @ subject_sums - cell_sums @ cell_sums) * training_count / (training_count - 1)
    shared_fraction = float(min(max(covariance / subject_variance, 0), 1))
    return TrainingVariance(training_count, _estimate_cluster_error(totals, sizes), shared_fraction)


def _sum_by_subject(samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    return _sum_by_cluster(samples, [sample.weights for sample in samples], [sample.subjects for sample in samples])


def _sum_by_cluster(
    samples: Sequence[Sample], weights: Sequence[np.ndarray], cluster_ids: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of the weighted scores and of the weights, each of shape (samples, non-empty clusters)."""
    id_count = max(ids.max() for ids in cluster_ids) + 1
    totals, sizes = np.empty((2, len(samples), id_count))
    for index, (sample, sample_weights, ids) in enumerate(zip(samples, weights, cluster_ids, strict=True)):
        totals[index] = np.bincount(ids, sample_weights * sample.scores, id_count)
        sizes[index] = np.bincount(ids, sample_weights, id_count)
    is_used = sizes.any(axis=0)
    return totals[:, is_used], sizes[:, is_used]


def _count_clusters(sizes: np.ndarray) -> int:
    """Count the non-empty clusters of the sample that has fewer."""
    return int(min(map(np.count_nonzero, sizes)))


def _estimate_cluster_error(totals: np.ndarray, sizes: np.ndarray) -> float:
    """Return the cluster-robust standard error. With clusters of equal size, it is that of the t-test of their means.

    The jackknife underestimates it when a large cluster is typical, and Kish's formula when it is an outlier.
    """
    means = (totals.sum(axis=1, keepdims=True) - totals) / (sizes.sum(axis=1, keepdims=True) - sizes)
    leave_one_out = _SIGNS[: len(means)] @ means
    return max(math.sqrt((len(leave_one_out) - 1) * leave_one_out.var()), _estimate_kish_error(totals, sizes))


def _estimate_kish_error(totals: np.ndarray, sizes: np.ndarray) -> float:
    """Return the standard error if every cluster's mean has the same variance, whatever its size."""
    sample_sizes = sizes.sum(axis=1, keepdims=True)
    means = totals.sum(axis=1, keepdims=True) / sample_sizes
    contributions = _SIGNS[: len(means)] @ ((totals - means * sizes) / sample_sizes)
    fractions = (sizes / sample_sizes).sum(axis=0) / len(means)
    return math.sqrt((contributions / fractions).var(ddof=1) * (fractions @ fractions))


def _compute_margin(error: float, cluster_count: int, alpha: float) -> float:
    """Return the half-width of a `1 - alpha` t interval."""
    return -error * float(special.stdtrit(cluster_count - 1, alpha / 2))


def holm_factors(p_values: Sequence[float]) -> np.ndarray:
    """What Holm's correction multiplies each p-value by. Those that are NaN don't count.

    The smallest of n is multiplied by n, the next by n - 1, and so on, but none ends below its predecessor.
    """
    values = np.maximum(p_values, np.finfo(float).tiny)  # a p-value can underflow to 0
    count = np.count_nonzero(~np.isnan(values))
    ascending = np.argsort(values)[:count]  # NaN sorts last
    corrected = np.maximum.accumulate(values[ascending] * np.arange(count, 0, -1))
    factors = np.ones(len(values))
    factors[ascending] = corrected / values[ascending]
    return factors


def apply_holm_correction(family: Sequence[dict[str, Any]], column: str, gated_methods: Collection[str] = ()) -> None:
    """Set each row's `p`, its corrected p-value in `column`, and the matching interval `low` to `high`.

    Args:
        family: Rows with a `method`, a `Difference` as `test`, and the metric's upper bound as `most`.
        column: The key of the corrected p-value.
        gated_methods: The methods whose p-values are also multiplied by `SECONDARY_FACTOR`.
    """
    p_values = [row["test"].p for row in family]
    for row, p_value, holm_factor in zip(family, p_values, holm_factors(p_values), strict=True):
        factor = holm_factor * (SECONDARY_FACTOR if row["method"] in gated_methods else 1)
        row["p"], row[column] = p_value, min(p_value * factor, 1.0)
        row["low"], row["high"] = row["test"].interval(factor, row["most"])


def _deviations(values: np.ndarray) -> np.ndarray:
    """From the mean to the ends of its bootstrap interval."""
    count = len(values)
    if count < FEWEST_GROUPS:
        return np.full(2, np.nan)
    # Hesterberg's expanded percentiles (The American Statistician 69(4), 2015). Plain ones cover 90% with ten groups.
    tail = stats.norm.sf(np.sqrt(count / (count - 1)) * stats.t.isf(ALPHA / 2, count - 1))
    result = stats.bootstrap(
        (np.sort(values),),  # so that names don't matter
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // count),
        confidence_level=1 - 2 * tail,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return np.array(result.confidence_interval) - values.mean()

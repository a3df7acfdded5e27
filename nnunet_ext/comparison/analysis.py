"""The numbers of a comparison on one set of cases: scores, their means, and paired differences."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from nnunet_ext.comparison import statistics
from nnunet_ext.comparison.case_sets import CaseSet
from nnunet_ext.comparison.changes import TrainingData
from nnunet_ext.comparison.judged import DICE, Metric
from nnunet_ext.comparison.methods import Method
from nnunet_ext.comparison.sampling import SampleBuilder
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.scoring.metrics import METRICS
from nnunet_ext.workspace.runs import Run

EVERY = ""
"""As a label or a fold: all of them."""
DIFFERENCE_COLUMNS = (
    "method",
    "baseline",
    "label",
    "metric",
    "score",
    "baseline_score",
    "cases",
    "difference",
    "low",
    "high",
    "groups",
    "p",
    "folds_better",
    "folds",
    "trainings",
)


@dataclass(frozen=True)
class Analysis:
    """Every figure of one set of cases. Each is computed when it is first needed."""

    case_set: CaseSet
    labelling: Labelling
    scores: pd.DataFrame
    """A row for each run, case and label."""
    groups: Mapping[str, str]
    """The patient or video of every case."""
    baselines: Mapping[Method, Method]
    training_data: Mapping[Run, TrainingData]
    metric: Metric
    """The one that decides."""
    columns: pd.DataFrame
    """What sorts the cases into subgroups: a row for each case, and a column for each way of sorting them."""

    @cached_property
    def predicted(self) -> pd.DataFrame:
        """Every run's cases, even those whose masks are both empty and so have no scores."""
        return pd.DataFrame(prediction.origin() for prediction in self.case_set.predictions)

    @cached_property
    def _seeds_by_case(self) -> pd.Series:
        return self.predicted.groupby(["method", "case"]).size()

    @cached_property
    def subject_ids(self) -> dict[str, str]:
        """For each case, the alphabetically first case of its subject. The text of `groups` may be a patient's name."""
        first_case_by_group = {group: case for case, group in sorted(self.groups.items(), reverse=True)}
        return {case: first_case_by_group[group] for case, group in self.groups.items()}

    @cached_property
    def sample_builder(self) -> SampleBuilder:
        methods = self.case_set.methods
        seed_by_run = {run.name: seed for each in methods for run, seed in zip(each.runs, each.seeds, strict=True)}
        return SampleBuilder(self.predicted, self.scores, self.groups, seed_by_run)

    @cached_property
    def labels(self) -> list[str]:
        scored_labels = set(self.scores["label"].unique())
        return [label for label in self.labelling.labels.structures if label in scored_labels]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each method, label and fold, `EVERY` included."""
        rows = []
        for method, of_method in self.scores.groupby("method", sort=False):
            folds = [fold for fold in of_method["fold"].unique() if fold != EVERY]  # a test has none
            for fold, of_fold in parts(of_method, "fold", folds):
                for label, of_label in parts(of_fold, "label", self.labels):
                    selection = self.sample_builder.select_predictions(method, fold=fold)
                    figures = self._summarise(method, of_label, self.estimate_mean(selection, DICE, label))
                    rows.append({"method": method, "label": label, "fold": fold, **figures})
        return pd.DataFrame(rows)

    def overall(self) -> pd.DataFrame:
        """The summary's row for each method, by its name."""
        return self.summary[(self.summary["label"] == EVERY) & (self.summary["fold"] == EVERY)].set_index("method")

    def by_case(self, method: str, scores: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
        """Each case's metrics, averaged over its labels and then over the seeds, and its weight in a mean."""
        by_run_and_case = scores.groupby(["run", "case"])[list(METRICS)].mean()
        by_case = by_run_and_case.groupby("case").mean()
        # An empty case has a score only where a seed invented something. If one seed of three did, it counts a third.
        seeds_with_a_score = by_run_and_case.groupby("case").size()
        return by_case, seeds_with_a_score / self._seeds_by_case[method][by_case.index]

    def estimate_mean(self, selection: np.ndarray, metric: Metric, label: str) -> statistics.Estimate:
        """Return the mean and the 95% CI of a `selection` of `sample_builder`."""
        [sample] = self.sample_builder.build_samples([selection], metric.column, label)
        return statistics.estimate_mean(sample, metric.most)

    def _summarise(self, method: str, scores: pd.DataFrame, dice: statistics.Estimate) -> dict[str, Any]:
        by_case, weights = self.by_case(method, scores)
        dice_by_seed = scores.groupby(["run", "case"])["dice"].mean().groupby("run").mean()
        other_metrics = by_case.drop(columns="dice")
        other_means = other_metrics.mul(weights, axis=0).sum() / other_metrics.notna().mul(weights, axis=0).sum()
        tp, fp, fn = scores.groupby(["run", "label"])[["tp", "fp", "fn"]].sum().to_numpy().T
        seeds = len(dice_by_seed)
        return {
            "cases": len(by_case),
            "groups": dice.groups,
            "seeds": seeds,
            "dice": dice.value,
            "dice_low": dice.low,
            "dice_high": dice.high,
            "worst_seed": dice_by_seed.min(),
            "best_seed": dice_by_seed.max(),
            **other_means,
            "pooled_dice": (2 * tp / (2 * tp + fp + fn)).mean(),
            "pooled_iou": (tp / (tp + fp + fn)).mean(),
            "missed": (scores["outcome"] == "missed").sum() / seeds,
            "invented": (scores["outcome"] == "invented").sum() / seeds,
            "trainings": dice.training_count,
        }

    def why_unpaired(self, method: Method) -> str | None:
        """Why the method can't be compared with its baseline case by case, if it can't."""
        baseline = self.baselines[method]
        data = [self.training_data[run] for run in (*method.runs, *baseline.runs)]
        if any(first.differs_from(second) for first, second in combinations(data, 2)):
            return "the data changed between their trainings"
        if self._validated_on_other_cases(method, baseline) or _trained_on_other_cases(method, baseline):
            return "they ran on different splits"
        selections = self.sample_builder.select_paired_predictions(method.name, baseline.name)
        if not all(map(len, self.sample_builder.keep_scored(selections, DICE.column, EVERY))):
            return "they have no scored case in common"
        return None

    def _validated_on_other_cases(self, method: Method, baseline: Method) -> bool:
        predicted = self.predicted[self.predicted["method"].isin([method.name, baseline.name])]
        cases_by_fold_and_run = predicted.groupby(["fold", "run"])["case"].agg(frozenset)
        a_fold_differs = (cases_by_fold_and_run.groupby("fold").nunique() > 1).any()
        a_case_changes_folds = (predicted.groupby("case")["fold"].nunique() > 1).any()
        return bool(a_fold_differs or a_case_changes_folds)

    def compute_subject_differences(self, method: Method) -> np.ndarray:
        """Return the method's mean score minus its baseline's, in each patient or video."""
        selections = self.sample_builder.select_paired_predictions(method.name, self.baselines[method].name)
        samples = self.sample_builder.build_samples(selections, self.metric.column, EVERY)
        return statistics.compute_cluster_differences(samples, [sample.subjects for sample in samples])

    def paired_tests(self, metric: Metric) -> list[dict[str, Any]]:
        """Uncorrected, for each method that can be paired, and each label, `EVERY` included."""
        labels = self.labels if len(self.labels) > 1 else []  # a lone label's row would repeat that of `EVERY`
        builder, rows = self.sample_builder, []
        for method, baseline in self.baselines.items():
            if self.why_unpaired(method):
                continue
            selections = builder.select_paired_predictions(method.name, baseline.name)
            for label in EVERY, *labels:
                scored = builder.keep_scored(selections, metric.column, label)
                if not all(map(len, scored)):  # the label is in no reference, and only one method predicted it
                    continue
                samples = builder.build_samples(selections, metric.column, label)
                difference = statistics.estimate_difference(*samples)
                fold_differences = builder.compute_fold_differences(samples, scored)
                rows.append(
                    {
                        "method": method.name,
                        "baseline": baseline.name,
                        "label": label,
                        "metric": metric.column,
                        "score": difference.own,
                        "baseline_score": difference.other,
                        "cases": builder.count_cases(scored),
                        "difference": difference.value,
                        "groups": difference.groups,
                        "folds_better": sum(map(metric.is_gain, fold_differences.tolist())),
                        "folds": len(fold_differences),
                        "trainings": difference.training.training_count,
                        "test": difference,
                        "most": metric.most,
                    }
                )
        return rows

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The corrected tests of the deciding metric.

        Where both have the same cases, `score` and `baseline_score` are the means of the `summary`.
        """
        return pd.DataFrame(self._corrected_tests, columns=[*DIFFERENCE_COLUMNS, "p_holm"])

    @property
    def gated_methods(self) -> set[str]:
        """The names of the methods whose primary test (the deciding metric, over all labels) is not significant."""
        return _find_gated_methods(self._corrected_tests)

    @cached_property
    def _corrected_tests(self) -> list[dict[str, Any]]:
        rows = self.paired_tests(self.metric)
        statistics.apply_holm_correction([row for row in rows if row["label"] == EVERY], "p_holm")
        label_rows = [row for row in rows if row["label"] != EVERY]
        statistics.apply_holm_correction(label_rows, "p_holm", _find_gated_methods(rows))
        return rows


def _find_gated_methods(rows: Iterable[Mapping[str, Any]]) -> set[str]:
    return {row["method"] for row in rows if row["label"] == EVERY and not row["p_holm"] < statistics.ALPHA}


def parts(rows: pd.DataFrame, column: str, values: Iterable[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """All rows, as `EVERY`, and then those with each of these values in `column`, if there are any."""
    yield EVERY, rows
    for value in values:
        part = rows[rows[column] == value]
        if len(part):
            yield value, part


def _trained_on_other_cases(*methods: Method) -> bool:
    training_sets = set()
    for method in methods:
        for run in method.runs:
            if splits := run.splits():
                training_sets.add(tuple(frozenset(splits.training_cases(fold)) for fold in range(len(splits))))
    return len(training_sets) > 1

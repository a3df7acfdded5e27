"""What lies beyond the verdict: the other metrics, the subgroups, and the confidence.

The tests of the other metrics are one family for Holm's correction, and those of the subgroups another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nnunet_ext.comparison import statistics
from nnunet_ext.comparison.analysis import DIFFERENCE_COLUMNS, EVERY, Analysis, parts
from nnunet_ext.comparison.confidence import Trust
from nnunet_ext.comparison.judged import JUDGED, Metric

Row = dict[str, Any]
_DESCRIPTION = ("metric", "cases", "groups", "mean", "mean_low", "mean_high", "median", "sd", "trainings")
_AGAINST_THE_REST = ("rest", "difference", "low", "high", "p", "p_corrected", "test_trainings")


class Subgroup(NamedTuple):
    """One method's cases with one `value` in a `column`."""

    column: str
    value: str
    method: str
    cases: pd.Index
    """Those with a non-empty reference."""
    other_cases: pd.Index
    """The method's cases with another value and a non-empty reference."""
    empty_cases: pd.Index


@dataclass(frozen=True)
class Further:
    analysis: Analysis

    @cached_property
    def trust(self) -> Trust:
        return Trust(self.analysis)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each method, label and metric, `EVERY` label included."""
        rows = []
        for method, scores in self.analysis.scores.groupby("method", sort=False):
            selection = self.analysis.sample_builder.select_predictions(method)
            for label, of_label in parts(scores, "label", self.analysis.labels):
                by_case, _ = self.analysis.by_case(method, of_label)
                for metric in JUDGED.values():
                    rows.append({"method": method, "label": label, **self._describe(by_case, selection, metric, label)})
        return pd.DataFrame(rows, columns=["method", "label", *_DESCRIPTION])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """As the analysis's own, for the metrics that don't decide."""
        others = [metric for metric in JUDGED.values() if metric != self.analysis.metric]
        rows = [row for metric in others for row in self.analysis.paired_tests(metric)]
        statistics.apply_holm_correction(rows, "p_corrected", self.analysis.gated_methods)
        return pd.DataFrame(rows, columns=[*DIFFERENCE_COLUMNS, "p_corrected"])

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        """A row for each column, value, method and metric. The deciding metric is tested against the other cases."""
        tests, rows = self.subgroup_tests, []
        for row in self._subgroup_rows():
            is_tested = row["metric"] == self.analysis.metric.column
            rows.append(row | tests.get((row["column"], row["value"], row["method"]), {}) if is_tested else row)
        columns = ["column", "value", "method", *_DESCRIPTION, "empty", "invented", *_AGAINST_THE_REST]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def subgroup_tests(self) -> dict[tuple[str, str, str], Row]:
        """The corrected test of each subgroup against the other cases, by column, value and method.

        A subject may be in both samples, as with cardiac phases, or in one, as with a diagnosis.
        """
        builder, metric, tests = self.analysis.sample_builder, self.analysis.metric, {}
        for subgroup in self._list_subgroups():
            if len(subgroup.cases) and len(subgroup.other_cases):
                selections = [
                    builder.select_predictions(subgroup.method, cases=cases)
                    for cases in (subgroup.cases, subgroup.other_cases)
                ]
                test = statistics.estimate_subgroup_difference(*builder.build_samples(selections, metric.column, EVERY))
                tests[subgroup.column, subgroup.value, subgroup.method] = {
                    "method": subgroup.method,
                    "rest": test.other,
                    "difference": test.value,
                    "test_trainings": test.training.training_count,
                    "test": test,
                    "most": metric.most,
                }
        statistics.apply_holm_correction(list(tests.values()), "p_corrected")
        return tests

    def failed_subgroups(self) -> pd.DataFrame:
        """The rows of the subgroups in which a method is shown to do worse than in its other cases."""
        shown = self.subgroups[self.subgroups["p_corrected"] < statistics.ALPHA]
        return shown.loc[[not self.analysis.metric.is_gain(difference) for difference in shown["difference"]]]

    def _list_subgroups(self) -> Iterator[Subgroup]:
        """Cases with an empty reference are counted separately: their score is 0 or missing, which biases a mean."""
        analysis = self.analysis
        non_empty_cases = analysis.scores.loc[analysis.scores["reference_volume"] > 0, "case"].unique()
        for method in analysis.scores["method"].unique():
            cases = pd.Index(analysis.predicted.loc[analysis.predicted["method"] == method, "case"].unique())
            is_scored = cases.isin(non_empty_cases)
            for column, values in analysis.columns.loc[cases].items():
                value_indices, distinct_values = values.factorize(sort=True)
                for value_index, value in enumerate(distinct_values):
                    is_member = value_indices == value_index
                    masks = is_member & is_scored, ~is_member & is_scored, is_member & ~is_scored
                    yield Subgroup(column, value, method, *(cases[mask] for mask in masks))

    def _subgroup_rows(self) -> Iterator[Row]:
        analysis = self.analysis
        by_method = {method: analysis.by_case(method, rows) for method, rows in analysis.scores.groupby("method")}
        for subgroup in self._list_subgroups():
            by_case, weights = by_method[subgroup.method]
            selection = analysis.sample_builder.select_predictions(subgroup.method, cases=subgroup.cases)
            names = {"column": subgroup.column, "value": subgroup.value, "method": subgroup.method}
            counts = {"empty": len(subgroup.empty_cases), "invented": weights.reindex(subgroup.empty_cases).sum()}
            for metric in JUDGED.values():
                yield names | counts | self._describe(by_case.loc[subgroup.cases], selection, metric, EVERY)

    def _describe(self, by_case: pd.DataFrame, selection: np.ndarray, metric: Metric, label: str) -> Row:
        values = by_case[metric.column]
        if values.empty:
            return {"metric": metric.column, "cases": 0, "groups": 0, "trainings": 0}
        mean = self.analysis.estimate_mean(selection, metric, label)
        figures = (
            metric.column,
            len(values),
            mean.groups,
            mean.value,
            mean.low,
            mean.high,
            values.median(),
            values.std(),
            mean.training_count,
        )
        return dict(zip(_DESCRIPTION, figures, strict=True))

"""Whether a method's confidence finds its bad masks."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from nnunet_ext.comparison.analysis import Analysis
from nnunet_ext.trust.assessed_folder import AssessedFolder
from nnunet_ext.trust.assessment import confidence_when_empty
from nnunet_ext.trust.calibration import Calibration
from nnunet_ext.trust.outcomes import outcomes_of
from nnunet_ext.workspace.runs import Run

REVIEWED, WORST = 0.2, 0.1
"""The share of the cases that is sent for review, and that of the worst, which the review should catch."""
SHARES = np.linspace(0, 0.5, 11).round(2)
_FEWEST_CASES = 10


@dataclass(frozen=True)
class Trust:
    analysis: Analysis

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row for each scored case of the runs that know all their confidences, with its `dice` and `confidence`."""
        known: dict[tuple[str, str], float] = {}
        case_set = self.analysis.case_set
        for run, folder in {each.run: each.path.parent for each in case_set.predictions}.items():
            own = _of_test(folder) if case_set.test_folds else _of_validation(run)
            known |= {(run.name, case): confidence for case, confidence in own}
        cases = self.analysis.scores.groupby(["method", "run", "case"], sort=False)["dice"].mean().reset_index()
        cases["confidence"] = [known.get(key, math.nan) for key in zip(cases["run"], cases["case"], strict=True)]
        return cases[cases["confidence"].notna().groupby(cases["run"]).transform("all")]

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each method and share of the cases that is sent for review. Seeds are judged apart and averaged."""
        rows = []
        for (method, _), own in self.cases.groupby(["method", "run"], sort=False):
            if len(own) >= _FEWEST_CASES:
                rows += [{"method": method, **row} for row in review_curve(own["confidence"], own["dice"])]
        columns = ["method", "reviewed", "cases", "spearman", "worst_caught", "dice_of_rest", "ideal_dice_of_rest"]
        return pd.DataFrame(rows, columns=columns).groupby(columns[:2], sort=False).mean().reset_index()


def review_curve(confidence: pd.Series, dice: pd.Series) -> Iterator[dict[str, Any]]:
    """What reviewing the least confident cases gains, for each of the `SHARES`.

    Cases of equal confidence are each reviewed in part, so that their order doesn't matter.
    """
    count = len(dice)
    varies = confidence.nunique() > 1 and dice.nunique() > 1
    spearman = confidence.corr(dice, method="spearman") if varies else math.nan
    is_worst = _among_lowest(dice, round(WORST * count))
    for share in SHARES:
        reviewed, ideal = (_among_lowest(values, round(share * count)) for values in (confidence, dice))
        yield {
            "reviewed": share,
            "cases": count,
            "spearman": spearman,
            "worst_caught": np.average(reviewed, weights=is_worst),
            "dice_of_rest": np.average(dice, weights=1 - reviewed),
            "ideal_dice_of_rest": np.average(dice, weights=1 - ideal),
        }


def _among_lowest(values: pd.Series, count: int) -> pd.Series:
    """For each value, the chance that it is among the lowest so many if ties are broken at random."""
    first, last = values.rank(method="min"), values.rank(method="max")
    return ((count - first + 1) / (last - first + 1)).clip(0, 1)


def _of_test(folder: Path) -> Iterator[tuple[str, float]]:
    for case in AssessedFolder(folder).cases():
        yield case.name, fmean(row["confidence"] for row in case.rows)


def _of_validation(run: Run) -> Iterator[tuple[str, float]]:
    """Each case's mean confidence, as `predict` would give it. That of an empty mask comes from the other folds."""
    by_fold = {fold: outcomes_of(run, fold) for fold in run.validated_folds()} if run.members == (run,) else {}
    for fold, outcomes in by_fold.items():
        calibration = Calibration.fit(outcome for other in by_fold if other != fold for outcome in by_fold[other])
        by_case = defaultdict(list)
        for own in outcomes:
            by_case[own.case].append(confidence_when_empty(own.label, calibration) if own.is_empty else own.confidence)
        yield from ((case, fmean(confidences)) for case, confidences in by_case.items())

"""How well the predicted volumes agree with the references', after Bland and Altman."""

import pandas as pd

from nnunet_ext.comparison.analysis import Analysis

_LIMITS = 1.96
"""Standard deviations around the bias. Normally distributed errors lie within them in 95% of cases."""


def volume_errors(analysis: Analysis) -> pd.DataFrame:
    """The scores, with each prediction's `error` in volume, and the `middle` of its two volumes.

    Only where the reference has the structure: those that a method invents would give it other cases than its rivals.
    """
    scores = analysis.scores[analysis.scores["reference_volume"] > 0]
    reference, predicted = scores["reference_volume"], scores["predicted_volume"]
    return scores.assign(error=predicted - reference, middle=(predicted + reference) / 2)


def volume_agreement(analysis: Analysis) -> pd.DataFrame:
    """A row for each method and label. Each seed's prediction counts by itself, since a user runs one model."""
    grouped = volume_errors(analysis).groupby(["method", "label", "volume_unit"], sort=False)
    rows = grouped.agg(
        cases=("case", "nunique"), reference=("reference_volume", "mean"), bias=("error", "mean"), sd=("error", "std")
    )
    return rows.assign(low=rows["bias"] - _LIMITS * rows["sd"], high=rows["bias"] + _LIMITS * rows["sd"]).reset_index()

"""The columns of docs/results.md that `compare` doesn't show, from the `cases.csv` of its report."""

from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd

from nnunet_ext.comparison.statistics import Difference, Sample, estimate_difference


def main(report: Path, *, against: Path | None = None) -> None:
    """Print each method's cross-validated Dice without fold 0 and, after `--by phase`, ACDC's ejection fraction error.

    Args:
        report: The folder that `compare` wrote.
        against: Someone else's scores to pair each method with, as a table with the columns `case` and `dice`.
    """
    table = pd.read_csv(report / "cases.csv", dtype={"fold": str}).query("set == 'Cross-validation'")
    others = None if against is None else pd.read_csv(against, index_col="case")["dice"]
    for method, rows in table.groupby("method"):
        cases = rows.groupby("case").agg(dice=("dice", "mean"), fold=("fold", "first"), group=("group", "first"))
        print(f"{method}\n  Dice without fold 0: {cases.loc[cases['fold'] != '0', 'dice'].mean():.3f}")
        if "phase" in rows:
            print(f"  Ejection fraction's error: {ejection_fraction_error(rows):.1f} points")
        if others is not None:
            difference = compare_with_external_scores(cases, others)
            low, high = difference.interval()
            print(f"  Against {difference.other:.3f}: {difference.value:+.3f} [{low:+.3f}, {high:+.3f}]")


def compare_with_external_scores(cases: pd.DataFrame, external_scores: pd.Series) -> Difference:
    """Return the paired difference. Each fold is one training, and the external scores are those of a fixed model."""
    subjects, folds = (cases[column].factorize()[0] for column in ("group", "fold"))
    weights = np.ones(len(cases))
    all_scores = cases["dice"], external_scores.loc[cases.index]
    return estimate_difference(*(Sample(scores.to_numpy(), weights, subjects, folds, weights) for scores in all_scores))


def ejection_fraction_error(rows: pd.DataFrame) -> float:
    """The mean absolute error in percentage points. Patients come from the cases' names, since two share a group."""
    ventricles = rows.query("label == 'LV'").assign(patient=lambda own: own["case"].str.split("_").str[0])
    volumes = ventricles.pivot_table(["reference_volume", "predicted_volume"], "patient", "phase")
    fractions = 1 - volumes.xs("ES", axis=1, level="phase") / volumes.xs("ED", axis=1, level="phase")
    return 100 * (fractions["reference_volume"] - fractions["predicted_volume"]).abs().mean()


if __name__ == "__main__":
    cyclopts.run(main)

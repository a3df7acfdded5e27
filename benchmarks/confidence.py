"""Judges a cross-validation's confidence, expected Dice and flags, each fold by what the other folds taught."""

import cyclopts
import numpy as np
import pandas as pd

from nnunet_ext.comparison.confidence import REVIEWED, review_curve
from nnunet_ext.trust.calibration import Calibration
from nnunet_ext.trust.familiarity import describe, familiar_to_cases, why_unfamiliar
from nnunet_ext.trust.outcomes import outcomes_of
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.labels import channel_names
from nnunet_ext.workspace.preprocessed import preprocessed_cases
from nnunet_ext.workspace.runs import Run


def main(dataset: str, trainer: str, configuration: str) -> None:
    """Print the figures of docs/results.md, for all folds and without fold 0, on which the methods were chosen."""
    run = Run(StoredDataset.find(dataset).name, trainer, DEFAULT_PLANS, configuration)
    rows = pd.concat([judged_fold(run, fold) for fold in run.validated_folds()], ignore_index=True)
    columns = {"All folds": figures(rows), "Without fold 0": figures(rows[rows["fold"] != 0])}
    print(pd.DataFrame(columns).round(3).to_string())


def judged_fold(run: Run, fold: int) -> pd.DataFrame:
    """A row for each of the fold's cases and labels, with what a model that never met the fold would have said."""
    others = [outcome for other in run.validated_folds() if other != fold for outcome in outcomes_of(run, other)]
    curves, familiar = Calibration.fit(others).curves, familiar_to_cases(run, sorted(run.splits().training_cases(fold)))
    stored, channels = preprocessed_cases(run), len(channel_names(run.description()))
    outcomes = outcomes_of(run, fold)
    is_unfamiliar = {
        case: bool(why_unfamiliar(describe(stored.load_case(case)[0], channels), familiar))
        for case in {outcome.case for outcome in outcomes}
    }
    rows = []
    for outcome in outcomes:
        row = {"fold": fold, "is_unfamiliar": is_unfamiliar[outcome.case], **outcome._asdict()}
        if not outcome.is_empty and not row["is_unfamiliar"]:  # the others get no expected Dice
            row |= curves[outcome.label].expect(outcome.confidence)._asdict()
        rows.append(row)
    return pd.DataFrame(rows)


def figures(rows: pd.DataFrame) -> dict[str, float]:
    cases = rows.groupby("case")[["confidence", "dice", "is_unfamiliar"]].mean()
    [review] = (row for row in review_curve(cases["confidence"], cases["dice"]) if row["reviewed"] == REVIEWED)
    expected = rows.dropna(subset=["mean", "dice"])
    weights = 1 / expected.groupby("patient")["case"].transform("size")  # each patient counts once
    coverage = np.average(expected["dice"].between(expected["low"], expected["high"]), weights=weights)
    by_label = [(own, weights[own.index]) for _, own in expected.groupby("label")]
    return {
        "Cases": len(cases),
        "Spearman": review["spearman"],
        "Worst tenth caught": review["worst_caught"],
        "Coverage": coverage,
        "Mean width": np.average(expected["high"] - expected["low"], weights=weights),
        "Of one interval for all": np.mean([narrowest(own["dice"], w, coverage) for own, w in by_label]),
        "Of one width around the expected Dice": np.mean(
            [narrowest(own["dice"] - own["mean"], w, coverage) for own, w in by_label]
        ),
        "Mean error of the expected Dice": np.average((expected["dice"] - expected["mean"]).abs(), weights=weights),
        "Flagged as unfamiliar": cases["is_unfamiliar"].mean(),
    }


def narrowest(values: pd.Series, weights: pd.Series, coverage: float) -> float:
    """The width of the shortest interval that holds this share of the values. It is chosen with hindsight."""
    order = np.argsort(values.to_numpy())
    values, shares = values.to_numpy()[order], weights.to_numpy()[order] / weights.sum()
    ends = np.searchsorted(np.cumsum(shares), np.cumsum(shares) - shares + coverage - 1e-9)
    fits = ends < len(values)
    return float((values[ends[fits]] - values[fits]).min())


if __name__ == "__main__":
    cyclopts.run(main)

import numpy as np
import pandas as pd
import pytest
from drawn_results import BASELINE, CASES, NAME, NETWORK, compared
from helpers import load
from scipy.stats import spearmanr

from nnunet_ext._utils.storage import write_json
from nnunet_ext.comparison.confidence import review_curve
from nnunet_ext.trust.outcomes import record_confidences
from nnunet_ext.workspace.fold import Fold
from nnunet_ext.workspace.runs import Run


def at_a_fifth(confidence, dice):
    return next(row for row in review_curve(pd.Series(confidence), pd.Series(dice)) if row["reviewed"] == 0.2)


def test_a_perfect_confidence_catches_all_and_a_constant_one_a_fifth():
    dice = np.linspace(0.5, 0.88, 20)
    perfect, constant = at_a_fifth(dice**2, dice), at_a_fifth(np.ones(20), dice)
    assert (perfect["spearman"], perfect["worst_caught"]) == pytest.approx((1, 1))
    assert perfect["dice_of_rest"] == perfect["ideal_dice_of_rest"] == pytest.approx(dice[4:].mean())
    assert (constant["worst_caught"], constant["dice_of_rest"]) == pytest.approx((0.2, dice.mean()))


def test_the_report_judges_the_recorded_confidences_and_names_who_has_none(root, add_run):
    add_run(BASELINE, 2)
    folder = add_run(NETWORK, 1)
    given = dict(zip(CASES, np.random.default_rng(0).random(len(CASES)), strict=True))
    labels = list(load(folder / "dataset.json")["labels"])[1:]
    for number, cases in enumerate([CASES[:12], CASES[12:]]):
        fold = Fold(folder / f"fold_{number}")
        counts = {"TP": 1, "FP": 0, "FN": 0, "Dice": 1}
        listed = [case | {"metrics": {"1": counts, "2": counts}} for case in fold.summary()["metric_per_case"]]
        write_json(fold.summary_file, {"metric_per_case": listed})
        record_confidences(
            Run(NAME, NETWORK, "nnUNetPlans", "2d"),
            number,
            {case: dict.fromkeys(labels, given[case]) for case in cases},
        )
    text, _, _ = compared(root)
    cases = pd.read_csv(root / "out/cases.csv").dropna(subset="case_confidence")
    by_case = cases.groupby("case")[["case_confidence", "dice"]].mean()
    curves = pd.read_csv(root / "out/confidence.csv")
    assert sorted(by_case["case_confidence"]) == pytest.approx(sorted(given.values()))
    assert curves["spearman"].to_numpy() == pytest.approx(spearmanr(by_case).statistic)
    assert set(curves["method"]) == {"XCCNetLite (2d)"} and "No confidence is recorded for Baseline (2d)" in text

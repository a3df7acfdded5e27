"""The report's tables, verdicts and intervals say one thing."""

import re

import numpy as np
import pytest
from drawn_results import BASELINE, CASES, NAME, NETWORK, compared, drawn
from helpers import write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.report import verdicts

EMPTY = np.zeros((48, 64), np.uint8)
OWN, OTHER = "XCCNetLite (2d)", "Baseline (2d)"


def test_with_one_long_video_the_difference_is_that_of_the_table(root, add_run):
    groups = {case: {"group": "long" if number < 12 else f"v{number // 2}"} for number, case in enumerate(CASES)}
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", groups)
    add_run(BASELINE, 0, masks={case: drawn(CASES.index(case), 1) for case in CASES[12:]})
    add_run(NETWORK, 0, masks={case: drawn(CASES.index(case), 2) for case in CASES[:12]})
    text, overall, differences = compared(root)
    in_table = overall.loc[OWN, "dice"] - overall.loc[OTHER, "dice"]
    assert in_table < -0.02 and differences.loc[OWN, "difference"] == pytest.approx(in_table)
    assert (
        f"no difference shown (Dice {in_table:+.3f}," in text and "the subject of $x^$ has 12 of the 24 cases" in text
    )


@pytest.mark.slow
def test_with_invented_structures_the_difference_is_that_of_the_table(root, add_run):
    for case in CASES[4:10]:
        write_picture(root / f"nnUNet_preprocessed/{NAME}/gt_segmentations/{case}.png", EMPTY)
    add_run(BASELINE, 2, masks=dict.fromkeys(CASES[4:10], EMPTY))
    add_run(NETWORK, 1)
    _, overall, differences = compared(root)
    assert differences.loc[OWN, "difference"] == pytest.approx(overall.loc[OWN, "dice"] - overall.loc[OTHER, "dice"])


def test_a_difference_on_fewer_cases_comes_with_both_of_its_means(root, add_run):
    add_run(BASELINE, 1, masks={case: drawn(CASES.index(case)) for case in CASES[:12]})
    add_run(NETWORK, 0, folds={0: CASES[:12]})
    text, overall, differences = compared(root)
    assert overall.loc[OTHER, "dice"] < 0.99 and differences.loc[OWN, "difference"] == 0
    assert "on the 12 cases that both have, where Dice is 1.000 against 1.000" in text
    assert text.count("1.000 against 1.000") > 1  # and in the table of differences


@pytest.mark.slow
def test_a_difference_that_holm_s_correction_rejects_has_0_in_its_interval(root, add_run):
    add_run(BASELINE, 0)
    for trainer in (NETWORK, "nnUNetTrainer", "nnUNetTrainer_50epochs"):
        add_run(trainer, 0, masks=dict.fromkeys(CASES[:4] + CASES[12:16], EMPTY))
    text, _, differences = compared(root)
    row = differences.loc[OWN]
    assert row["p"] < 0.05 < row["p_holm"] and row["low"] < 0 < row["high"]
    assert len(re.findall(r"no difference shown \(Dice -0.333, 95% interval -\S+ to \+", text)) == 3


def test_identical_differences_are_shown(root, add_run):
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", {c: {"group": f"p{n % 5}"} for n, c in enumerate(CASES)})
    add_run(BASELINE, 0, masks=dict.fromkeys(CASES, EMPTY))
    add_run(NETWORK, 0)
    assert "scores higher than Baseline (2d) (Dice +1.000, 95% interval +1.000 to +1.000" in compared(root)[0]


def test_rounding_never_hides_the_side_of_a_threshold():
    assert [verdicts.signed_text(value) for value in (0.0004, -0.00002, 0.0, 0.1234)] == [
        "+0.0004",
        "-0.00002",
        "+0.000",
        "+0.123",
    ]
    assert [verdicts.p_text(p) for p in (0.0498, 0.0502, 0.2)] == ["0.0498", "0.0502", "0.200"]

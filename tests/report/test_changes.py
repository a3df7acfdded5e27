"""`compare`, after the data has changed under a run."""

import os
import shutil

import numpy as np
import PIL.Image
import pytest
from drawn_results import BASELINE, CASES, LABELS, NAME, NETWORK, compared, drawn, minded
from helpers import load, write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.provenance import raw_contents

MIRRORED = {case: drawn(CASES.index(case))[:, ::-1] for case in CASES[4:7]}  # with as many pixels as before


@pytest.fixture(params=["record", "summary"])
def train(request, root, raw, add_run):
    """A perfect run on today's data. Our trainers record that data, and a stock trainer leaves only its summary."""

    def add(trainer):
        shutil.copytree(raw / "labelsTr", root / f"nnUNet_preprocessed/{NAME}/gt_segmentations", dirs_exist_ok=True)
        masks = {path.stem: np.asarray(PIL.Image.open(path)) for path in (raw / "labelsTr").iterdir()}
        run = add_run(trainer, 0, masks=masks)
        if request.param == "record":
            raw_contents(StoredDataset(NAME)).write(run / "data.json")
        for path in run.glob("fold_*/validation/summary.json"):
            summary = load(path)
            for case in summary["metric_per_case"]:
                mask = masks[case["prediction_file"].removeprefix("/elsewhere/").removesuffix(".png")]
                case["metrics"] = {str(value): {"TP": int((mask == value).sum()), "FN": 0} for value in (1, 2)}
            write_json(path, summary)

    return add


@pytest.fixture
def raw(root, add_run):
    raw, preprocessed = root / "nnUNet_raw" / NAME, root / "nnUNet_preprocessed" / NAME
    shutil.copytree(preprocessed / "gt_segmentations", raw / "labelsTr")
    shutil.copy(preprocessed / "dataset.json", raw)
    return raw


def correct_masks(raw):
    for case, mask in MIRRORED.items():
        write_picture(raw / f"labelsTr/{case}.png", mask)
        os.utime(raw / f"labelsTr/{case}.png", (0, 0))


@pytest.mark.slow
def test_runs_are_scored_against_corrected_masks_and_the_report_says_so(root, raw, train):
    train(BASELINE)
    train(NETWORK)
    text, overall, _ = compared(root)
    assert overall["dice"].tolist() == [1, 1] and "changed" not in text
    correct_masks(raw)
    text, overall, differences = compared(root)
    assert overall["dice"].max() < 0.95 and len(differences) == 1
    assert "changed since each of Baseline (2d) and XCCNetLite (2d)" in minded(root)


def test_runs_from_before_and_after_a_correction_arent_paired(root, raw, train):
    train(BASELINE)
    correct_masks(raw)
    train(NETWORK)
    text, _, differences = compared(root)
    assert differences.empty and "the data changed between their trainings" in text
    assert "changed since Baseline (2d)" in text and "changed since XCCNetLite" not in text


@pytest.mark.parametrize("train", ["record"], indirect=True)
def test_a_prediction_of_an_image_that_was_replaced_is_left_out(root, raw, train):
    train(BASELINE)
    write_picture(raw / "imagesTr/case4_0000.png", 50 * drawn(0))
    text, overall, _ = compared(root)
    assert "1 images have other content, such as case4" in text and overall["cases"].tolist() == [23]


def test_a_run_is_left_out_once_its_label_values_mean_something_else(root, add_run):
    add_run(BASELINE, 0)
    path = root / f"nnUNet_preprocessed/{NAME}/dataset.json"
    write_json(path, load(path) | {"labels": {"background": 0, "ring": 1, "core": 2}})
    assert compared(root)[1]["dice"].tolist() == [1]
    write_json(path, load(path) | {"labels": dict(zip(LABELS, (0, 2, 1), strict=True))})
    with pytest.raises(InputError, match="the labels have changed"):
        compared(root)

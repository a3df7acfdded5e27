"""What release 0.2.0 stored must open in every later one. If a test here fails, undo the change or add a migration."""

import tarfile

import numpy as np
import pandas as pd
import pytest
from helpers import REPOSITORY, load, read_volume, resumed, snapshot

import nnunet_ext

TRAINER = "nnUNetTrainerExtBaseline"
pytestmark = pytest.mark.slow


@pytest.fixture
def study(root):
    with tarfile.open(REPOSITORY / "tests/stored/study-0.2.0.tar.xz") as archive:
        archive.extractall(root, filter="data")
    return root


def assert_same_rows(actual, expected, keys, values):
    actual, expected = (table.sort_values(keys, ignore_index=True)[keys + values] for table in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-3)


def test_the_calibrated_model_and_a_new_export_give_the_stored_masks_and_dice_estimates(study):
    expected = pd.read_csv(study / "predictions/predictions.csv")
    assert expected["expected_dice"].notna().any()
    new_export = nnunet_ext.export(1, TRAINER, "long", study / "new_model", postprocessed=True)
    for model in study / "model", new_export:
        predictor = nnunet_ext.Predictor(nnunet_ext.load_model(model), device="cpu")
        output_directory = study / f"{model.name}_output"
        masks = nnunet_ext.predict_files(predictor, study / "inputs", output_directory)
        assert len(masks) == 3
        for mask in masks:
            assert np.array_equal(read_volume(mask), read_volume(study / "predictions" / mask.name))
        columns = ["volume", "confidence", "expected_dice", "expected_dice_low", "expected_dice_high", "flag"]
        assert_same_rows(pd.read_csv(output_directory / "predictions.csv"), expected, ["case", "label"], columns)


def test_prediction_resumes_and_overwrites_in_the_stored_output_directory(study):
    predictor = nnunet_ext.Predictor(nnunet_ext.load_model(study / "model"), device="cpu")
    expected = nnunet_ext.read_predictions(study / "predictions")
    (study / "predictions/scan28.nii.gz").unlink()
    for overwrite in False, True:
        nnunet_ext.predict_files(predictor, study / "inputs", study / "predictions", overwrite=overwrite)
        actual = nnunet_ext.read_predictions(study / "predictions")
        assert_same_rows(actual, expected, ["case", "label"], ["volume", "confidence"])


def test_the_runs_refined_runs_and_test_results_give_the_stored_scores(study):
    nnunet_ext.compare(1, study / "report", by="diagnosis")
    actual, expected = pd.read_csv(study / "report/cases.csv"), pd.read_csv(study / "report_scores.csv")
    assert expected["run"].nunique() == 6 and expected["set"].nunique() == 3
    keys = ["run", "case", "label", "dice"]  # a test case has a row for each set of folds
    assert_same_rows(actual, expected, keys, ["hd95", "case_confidence", "diagnosis"])


def test_testing_again_gives_the_stored_scores(study):
    actual = nnunet_ext.run_test(1, configurations=["long", "short"], device="cpu")
    assert_same_rows(actual, pd.read_csv(study / "test_scores.csv"), ["run", "case", "label"], ["dice"])


def test_the_interrupted_run_resumes_on_the_stored_preprocessed_cases(study):
    case_directory = study / "nnUNet_preprocessed/Dataset001_Heart/nnUNetPlans_2d"
    modified_at = {path: path.stat().st_mtime_ns for path in case_directory.glob("scan*")}
    content = snapshot(case_directory)
    trainer = resumed("ExtBaseline", "interrupted")
    assert trainer._steps_done == 4
    trainer.run_training()
    trainer.perform_actual_validation()
    assert len(trainer.logger.get_value("train_losses", None)) == 2
    assert len(load(f"{trainer.output_folder}/validation/summary.json")["metric_per_case"]) == 5
    assert len(modified_at) == 75 and all(path.stat().st_mtime_ns == time for path, time in modified_at.items())
    assert snapshot(case_directory) == content

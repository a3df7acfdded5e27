import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from drawn_results import Page
from helpers import EDLDNET, SPACING, command, few_images, load, read_volume, restored, write_volume

import nnunet_ext
from nnunet_ext import Predictor, load_trained, predict_files, read_predictions
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.nnunet_io import spacing_in_millimetres
from nnunet_ext.inference.tasks import Source, Task
from nnunet_ext.trust import calibration
from nnunet_ext.trust.outcomes import outcomes_of
from nnunet_ext.workspace.runs import Run

RUN = Run("Dataset001_ACDC", EDLDNET, "nnUNetPlans", "learnt")
MODEL = f"-d 1 -c learnt -tr {EDLDNET} -f 0"


@pytest.fixture(autouse=True)
def two_patients_suffice(monkeypatch):
    monkeypatch.setattr(calibration, "FEWEST_PATIENTS", 2)


@pytest.fixture
def predictor(results):
    return Predictor(load_trained(1, EDLDNET, "learnt", folds=[0]))


def test_volumes_equal_simpleitks_on_an_anisotropic_scan_in_any_storage_order(results, predictor):
    scan = read_volume(next(few_images(results).iterdir()))
    write_volume(results / "scans/a.nii.gz", scan, spacing=(1.3, 1.7, 8.5))
    restored(results / "scans/a.nii.gz", results / "scans/b.nii.gz", "SAR")
    masks = predict_files(predictor, results / "scans", results / "out")
    table = pd.read_csv(results / "out/predictions.csv").set_index(["case", "label"])
    for case, mask in zip("ab", masks, strict=True):
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.Execute(sitk.ReadImage(mask))
        sizes = [shapes.GetPhysicalSize(value) / 1000 if shapes.HasLabel(value) else 0 for value in (1, 2, 3)]
        assert sum(sizes) and table.loc[case, "volume"].tolist() == pytest.approx(sizes, rel=1e-6)
    assert set(table["volume_unit"]) == {"ml"} and table["confidence"].between(0, 1).all()


@pytest.mark.parametrize(
    ("spacing", "reader", "expected"),
    [
        ((999, 1, 1), "NaturalImage2DIO", None),
        ((499.5, 0.5, 0.25), "SimpleITKIO", [0.5, 0.25]),
        ((1, 1, 1), "SimpleITKIO", [1, 1, 1]),
        ((1, 1, 1), "Tiff3DIO", None),
    ],
)
def test_only_a_real_spacing_gives_millilitres_or_areas(spacing, reader, expected):
    assert spacing_in_millimetres({"spacing": spacing}, reader) == expected


def test_arrays_give_the_same_table_and_their_probabilities(results, predictor):
    path = restored(next(few_images(results).iterdir()), results / "scans/a.nii.gz", "RAI")
    predict_files(predictor, path, results / "out")
    direction = sitk.ReadImage(path).GetDirection()
    [prediction] = predictor.predict([read_volume(path)], SPACING, direction, probabilities=True)
    pd.testing.assert_frame_equal(prediction.table.assign(case="a"), read_predictions(results / "out"), atol=1e-3)
    assert np.array_equal(prediction.probabilities.argmax(0), prediction.mask) and prediction.mask.any()


def test_odd_scans_are_flagged_first_and_get_no_expected_dice(results, capsys):
    images = few_images(results)
    write_volume(images / "=blank.nii.gz", np.full((2, 40, 56), 9, np.int16), SPACING[::-1])
    write_volume(images / "<b>noise.nii.gz", np.random.default_rng(0).random((2, 40, 56)), SPACING[::-1])
    assert command(f"predict -i {images} -o {results}/out {MODEL} --review") == 0
    assert "2 unfamiliar" in capsys.readouterr().out
    table = pd.read_csv(results / "out/predictions.csv")
    is_odd = table["case"].isin(["'=blank", "<b>noise"])
    assert table["reason"].fillna("").str.startswith("unfamiliar").equals(is_odd) and table["flag"][is_odd].all()
    assert table["expected_dice"][is_odd].isna().all() and table["expected_dice"][~is_odd].notna().any()
    page = Page(results / "out/review.html")
    assert max(page.text.index("=blank"), page.text.index("<b>noise")) < page.text.index("patient001")
    assert not {"b", "script"} & page.tags and len(page.links) == 5
    assert all(link.startswith("data:") for link in page.links)


def test_doubtful_pixels_lie_where_the_probabilities_are_close(results, predictor):
    scan = np.pad(read_volume(next(few_images(results).iterdir())), ((0, 1), (9, 0), (0, 4)))  # nnU-Net crops the zeros
    kept = []
    task = Task("scan", lambda: Source(scan[None].astype(np.float32), {"spacing": SPACING}), kept.append)
    assert predictor.run([task], probabilities=True, doubt=True) == []
    second, first = np.sort(kept[0].probabilities, axis=0)[-2:]
    close = second > first * np.exp(-0.5)
    assert close.any() and np.mean(kept[0].doubtful != close) < 0.002


def test_the_table_covers_parts_and_resumed_runs_but_no_corrected_mask(results, predictor):
    images, out = few_images(results), results / "out"
    for part in 0, 1:
        predict_files(predictor, images, out, part=(part, 2), review=True)
    whole = (out / "predictions.csv").read_text()
    assert whole.count("patient001") == 6
    first, second = predict_files(predictor, images, out, overwrite=False)
    assert (out / "predictions.csv").read_text() == whole and not (out / "review.html").exists()
    assert not list(out.rglob("*.jpg"))
    write_volume(first, np.ones((2, 40, 56), np.uint8))
    predict_files(predictor, images, out, overwrite=False, review=True)
    assert set(read_predictions(out)["case"]) == {second.name.removesuffix(".nii.gz")}
    assert len(Page(out / "review.html").links) == 2


def test_a_table_of_the_users_is_kept(results, predictor):
    (results / "out").mkdir()
    (results / "out/predictions.csv").write_text("my notes")
    with pytest.raises(InputError, match=r"predictions\.csv"):
        predict_files(predictor, few_images(results), results / "out")
    assert (results / "out/predictions.csv").read_text() == "my notes"


def test_each_frame_of_a_4d_file_has_its_rows(results, predictor):
    frames = [sitk.ReadImage(path) for path in sorted(few_images(results).iterdir())]
    sitk.WriteImage(sitk.JoinSeries(frames), results / "cine.nii.gz")
    predict_files(predictor, [results / "cine.nii.gz", results / "in"], results / "out", review=True)
    table = read_predictions(results / "out")
    cine, apart = table[table["case"] == "cine"], table[table["case"] != "cine"]
    assert cine["frame"].tolist() == [0, 0, 0, 1, 1, 1] and apart["frame"].isna().all()
    assert cine["volume"].tolist() == pytest.approx(apart["volume"].tolist(), rel=0.01)


def test_calibrate_measures_what_the_final_validation_recorded(results):
    recorded = outcomes_of(RUN, 0)
    RUN.fold(0).confidence_file.unlink()
    assert len(recorded) == 6 and len(nnunet_ext.calibrate(1, trainers=[EDLDNET])) == 12
    for now, then in zip(outcomes_of(RUN, 0), recorded, strict=True):
        assert now == pytest.approx(then, abs=0.01)


@pytest.mark.parametrize("knows_its_splits", [True, False], ids=["ours", "stock"])
def test_no_network_calibrates_on_a_patient_that_it_has_seen_on_any_machine(results, monkeypatch, knows_its_splits):
    [split, *_], cases = load(RUN.splits_file), load(RUN.data.raw.cases_file)
    for case in split["val"]:
        cases[case]["group"] = cases[split["train"][-1]]["group"]
    write_json(RUN.data.raw.cases_file, cases)
    if not knows_its_splits:
        RUN.splits_file.unlink()
    RUN.fold(0).confidence_file.unlink()
    nnunet_ext.calibrate(1, trainers=[EDLDNET])
    monkeypatch.delenv("nnUNet_raw")
    monkeypatch.delenv("nnUNet_preprocessed")
    model = load_trained(1, EDLDNET, "learnt", folds=[0])
    assert model.calibration.patients == 1 and model.familiar


def test_unreadable_preprocessed_data_stops_neither_predict_nor_export(results, capsys):
    RUN.familiar_file.unlink()
    for fold in RUN.folds():
        fold.confidence_file.unlink()
    for path in RUN.data.preprocessed.glob("*/*.b2nd"):
        path.unlink()
    assert command(f"predict -i {few_images(results)} -o {results}/out {MODEL}") == 0
    assert command(f"export 1 -tr {EDLDNET} -c learnt -o {results}/model") == 0
    printed = capsys.readouterr()
    assert "only blanks and noise" in printed.out and "Fold 1 of" in printed.err


def test_confidences_of_an_earlier_validation_do_not_count(results):
    shutil.copy(RUN.fold(1).summary_file, RUN.fold(0).summary_file)
    assert outcomes_of(RUN, 0) == [] and outcomes_of(RUN, 1)


def test_other_options_than_the_validations_get_no_expected_dice(results, predictor):
    scan = read_volume(next(few_images(results).iterdir()))
    for options, expects in ({}, True), ({"mirroring": False}, False), ({"step_size": 0.9}, False):
        [prediction] = Predictor(predictor.model, **options).predict([scan], SPACING)
        assert prediction.table["expected_dice"].notna().any() == expects
    assert not load_trained(1, EDLDNET, "learnt", folds=[0], checkpoint="checkpoint_best.pth").calibration


def test_an_exported_model_carries_its_calibration_and_what_is_familiar(results, predictor, monkeypatch):
    images = few_images(results)
    predict_files(predictor, images, results / "trained")
    RUN.fold(1).confidence_file.unlink()
    RUN.familiar_file.unlink()
    model = nnunet_ext.load_model(nnunet_ext.export(1, EDLDNET, "learnt", results / "model", folds=[0]))
    for variable in "nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results":
        monkeypatch.delenv(variable)
    predict_files(Predictor(model), images, results / "portable")
    pd.testing.assert_frame_equal(*(read_predictions(results / name) for name in ("trained", "portable")), atol=0.02)
    assert model.familiar == predictor.model.familiar and model.calibration.patients == 2
    assert "patient00" not in (results / "model/model.json").read_text()


def test_patients_are_added_once_the_raw_data_is_at_hand(results, monkeypatch):
    with monkeypatch.context() as cluster:
        cluster.delenv("nnUNet_raw")
        RUN.fold(0).confidence_file.unlink()
        assert nnunet_ext.calibrate(1, trainers=[EDLDNET]).query("fold == 0")["patient"].nunique() == 2
    assert nnunet_ext.calibrate(1, trainers=[EDLDNET]).query("fold == 0")["patient"].nunique() == 1

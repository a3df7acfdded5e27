"""`test`: which cases it refuses, and which predictions it reuses."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from helpers import EDLDNET, LITE, command, load, read_volume, snapshot, write_volume

from nnunet_ext import compare, run_test
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.report import writing
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.provenance import raw_contents

SPACING = (1.5, 1.5, 10)
FINAL = "checkpoint_final.pth"


def folder_of(raw, trainer):
    return raw.parents[1] / "nnUNet_results" / raw.name / f"{trainer}__nnUNetPlans__learnt"


def validated_by(raw, fold):
    """A case that only the other fold has trained on."""
    return load(raw / "splits_final.json")[fold]["val"][0]


def move(raw, case, name):
    (raw / f"imagesTr/{case}_0000.nii.gz").rename(raw / f"imagesTs/{name}_0000.nii.gz")
    (raw / f"labelsTr/{case}.nii.gz").rename(raw / f"labelsTs/{name}.nii.gz")


def as_stock(raw):
    """nnU-Net's own trainers store neither their splits nor a record."""
    for pattern in ("splits_final.json", "fold_*/record.json", "data.json"):
        for path in folder_of(raw, LITE).glob(pattern):
            path.unlink()


@pytest.fixture
def raw(results, monkeypatch):
    """Two test cases: training cases of fold 1 alone, shifted."""
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    raw = results / "nnUNet_raw/Dataset001_ACDC"
    for number, case in enumerate(load(raw / "splits_final.json")[0]["val"]):
        for kind, suffix in ("images", "_0000"), ("labels", ""):
            volume = np.roll(read_volume(raw / f"{kind}Tr/{case}{suffix}.nii.gz"), 2, axis=1)
            write_volume(raw / f"{kind}Ts/new{number}{suffix}.nii.gz", volume, SPACING)
    return raw


def test_every_run_is_scored_and_compared_apart_from_the_folds(raw, results):
    scores = run_test(1)
    assert scores.groupby("trainer")["case"].nunique().to_dict() == {EDLDNET: 2, LITE: 2}
    before = snapshot(folder_of(raw, LITE) / "test")
    assert run_test(1).equals(scores) and before == snapshot(folder_of(raw, LITE) / "test")
    assert command(f"test 1 -tr {EDLDNET} -f 1") == 0
    shutil.copy(folder_of(raw, LITE) / "fold_1" / FINAL, folder_of(raw, LITE) / "fold_0" / FINAL)
    assert "XCCNetLite (learnt) is out of date" in compare(1, results / "out").read_text()
    cases = pd.read_csv(results / "out/cases.csv").groupby(["set", "method"])["case"].nunique()
    assert cases.tolist() == [4, 4, 2, 2] and cases.index[2][0] == "Test on Dataset001_ACDC, fold 1"


def test_a_training_case_is_refused_under_any_name_and_so_is_its_patient(raw, caplog):
    case = load(raw / "splits_final.json")[0]["val"][0]
    shutil.copy(raw / f"imagesTr/{case}_0000.nii.gz", raw / "imagesTs/new0_0000.nii.gz")
    shutil.copy(raw / f"labelsTr/{case}.nii.gz", raw / "labelsTs/new0.nii.gz")
    with pytest.raises(InputError, match=f"new0 has the pixels of the training case {case}"):
        run_test(1)
    assert not (folder_of(raw, LITE) / "test").exists()
    assert set(run_test(1, trainers=[LITE], skip_seen=True)["case"]) == {"new1"}
    assert "1 of the 2 cases were trained on. They are left out.\n  new0 has the pixels" in caplog.text
    assert set(run_test(1, trainers=[LITE], folds=[0])["case"]) == {"new0", "new1"}  # fold 0 never trained on it
    records = load(raw / "cases.json")
    write_json(raw / "cases.json", {**records, "new1": records[case]})
    with pytest.raises(InputError, match="new1 shares its name, patient or video"):
        run_test(1, skip_seen=True)


def test_on_another_data_set(raw):
    other = raw.with_name("Dataset007_Other")
    for kind in ("images", "labels"):
        shutil.copytree(raw / f"{kind}Ts", other / f"{kind}Tr")
    description = load(raw / "dataset.json")
    write_json(other / "dataset.json", description)
    assert run_test(1, on=7, trainers=[EDLDNET]).equals(run_test(1, trainers=[EDLDNET]))
    write_json(other / "dataset.json", {**description, "labels": {"background": 0, "LV": 1, "myocardium": 2, "RV": 3}})
    with pytest.raises(InputError, match="has the labels"):
        run_test(1, on=7)
    with pytest.raises(InputError, match="no labelled test cases"):
        run_test(2)


@pytest.mark.parametrize(("kind", "orientation"), [("Float32", "LPS"), ("Float64", "RAS"), ("Float32", "ILA")])
def test_a_copy_in_another_number_type_or_storage_order_is_refused(raw, kind, orientation):
    case = validated_by(raw, 0)
    image = sitk.Cast(sitk.ReadImage(raw / f"imagesTr/{case}_0000.nii.gz"), getattr(sitk, f"sitk{kind}"))
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), raw / "imagesTs/new0_0000.nii.gz")
    mask = sitk.ReadImage(raw / f"labelsTr/{case}.nii.gz")
    sitk.WriteImage(sitk.DICOMOrient(mask, orientation), raw / "labelsTs/new0.nii.gz")
    with pytest.raises(InputError, match=f"new0 has the pixels of the training case {case}"):
        run_test(1, trainers=[LITE])


def test_the_other_cases_of_a_copy_s_patient_are_refused(raw):
    shutil.copy(raw / f"imagesTr/{validated_by(raw, 0)}_0000.nii.gz", raw / "imagesTs/new0_0000.nii.gz")
    write_json(raw / "cases.json", load(raw / "cases.json") | {"new0": {"group": "x"}, "new1": {"group": "x"}})
    with pytest.raises(InputError, match="new1 shares its patient or video with new0"):
        run_test(1, trainers=[LITE], skip_seen=True)


@pytest.mark.parametrize("stock", [False, True])
def test_a_moved_training_case_is_refused(raw, stock):
    (raw / "cases.json").unlink()
    case = validated_by(raw, 2)
    move(raw, case, case)
    if stock:
        as_stock(raw)
    with pytest.raises(InputError, match=f"{case} was trained on as {case}, and has been moved"):
        run_test(1, trainers=[LITE])
    assert set(run_test(1, trainers=[LITE], skip_seen=True)["case"]) == {"new0", "new1"}


def test_a_training_case_that_was_moved_and_renamed_is_known_by_the_run_s_record(raw):
    raw_contents(StoredDataset(raw.name)).write(folder_of(raw, LITE) / "data.json")
    move(raw, case := validated_by(raw, 2), "other")
    with pytest.raises(InputError, match=f"other was trained on as {case}"):
        run_test(1, trainers=[LITE])
    assert set(run_test(1, trainers=[LITE], skip_seen=True)["case"]) == {"new0", "new1"}


@pytest.mark.parametrize("stock", [False, True])
def test_without_a_record_a_moved_and_renamed_case_is_missed_in_its_folder(raw, stock):
    (folder_of(raw, LITE) / "data.json").unlink(missing_ok=True)
    case = validated_by(raw, 2)
    move(raw, case, "other")
    if stock:  # and no file names it any more
        as_stock(raw)
        (raw.parents[1] / "nnUNet_preprocessed" / raw.name / "splits_final.json").unlink()
    with pytest.raises(InputError, match=r"cases were trained on.*imagesTr.*can't be shown"):
        run_test(1, trainers=[LITE], skip_seen=True)


def replace_with_older_image(raw):
    path = raw / "imagesTs/new0_0000.nii.gz"
    write_volume(path, np.roll(read_volume(path), 15, axis=2), SPACING)
    os.utime(path, (0, 0))


def first_case_dice(scores):
    return scores.loc[scores["case"] == "new0", "dice"].mean()


def test_an_image_with_other_content_and_an_older_date_is_predicted_again(raw, results):
    before = run_test(1, trainers=[EDLDNET])
    replace_with_older_image(raw)
    assert "is out of date, since the image of new0 has changed" in compare(1, results / "out").read_text()
    assert set(pd.read_csv(results / "out/cases.csv")["set"]) == {"Cross-validation"}
    assert first_case_dice(run_test(1, trainers=[EDLDNET])) < first_case_dice(before) / 2
    assert "out of date" not in compare(1, results / "out").read_text()


def test_a_touched_image_or_a_corrected_mask_isnt_predicted_again(raw, results):
    run_test(1, trainers=[EDLDNET])
    [mask] = folder_of(raw, EDLDNET).glob("test/*/*/new0.nii.gz")
    written = mask.stat().st_ctime_ns
    (raw / "imagesTs/new0_0000.nii.gz").touch()
    write_volume(raw / "labelsTs/new0.nii.gz", read_volume(mask), SPACING)
    assert "1 reference masks have changed since" in compare(1, results / "out").read_text()
    assert first_case_dice(run_test(1, trainers=[EDLDNET])) == 1 and mask.stat().st_ctime_ns == written
    assert "have changed" not in compare(1, results / "out").read_text()


def test_a_test_of_format_1_is_shown_with_a_caution_and_never_reused(raw, results):
    before = run_test(1, trainers=[EDLDNET])
    [path] = folder_of(raw, EDLDNET).glob("test/*/*/test.json")
    write_json(path, {"format": 1} | {key: load(path)[key] for key in ("folds", "part", "weights", "files")})
    assert "has no record of its images" in compare(1, results / "out").read_text()
    assert pd.read_csv(results / "out/cases.csv")["set"].nunique() == 2
    replace_with_older_image(raw)
    assert first_case_dice(run_test(1, trainers=[EDLDNET])) < first_case_dice(before) / 2


def test_nnunet_s_own_counts_show_a_corrected_mask(raw, results):
    assert "changed" not in compare(1, results / "out").read_text()
    for path in results.glob("nnUNet_results/*/*/data.json"):
        path.unlink()
    path = raw / f"labelsTr/{validated_by(raw, 0)}.nii.gz"
    write_volume(path, np.roll(read_volume(path), 15, axis=2), SPACING, (0, 0, 0))
    assert (
        "masks of 1 cases have changed since each of EDLDNet (learnt) and XCCNetLite"
        in compare(1, results / "out").read_text()
    )


def test_channel_files_must_have_the_indices_of_the_models_channels(raw):
    image = min(raw.glob("imagesTs/*_0000.nii.gz"))
    image.rename(image.with_name(image.name.replace("_0000.", "_0001.")))
    with pytest.raises(InputError, match="has the channel files _0001, and the model takes _0000"):
        run_test(1, trainers=[LITE])

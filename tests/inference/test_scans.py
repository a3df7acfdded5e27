"""How a scan is stored doesn't change its mask, and a scan that can't give a right mask gives none."""

import os
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import (
    QUICK,
    command,
    disc,
    disk_with_room_for,
    load,
    read_volume,
    restored,
    snapshot,
    stock_masks,
    trained,
    write_volume,
)

from nnunet_ext import Predictor, configure, convert_folder, evaluate, export, load_model, load_trained, predict_files
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError

pytestmark = pytest.mark.slow

BASELINE = "nnUNetTrainerExtBaseline"
SPACING = (3.0, 0.8, 0.8)


def write_scans(folder, orders):
    """A CT with an organ off its centre, so that every turn moves it."""
    for number, letters in enumerate(orders):
        labels = np.roll(np.stack([disc(number, (24, 32), radius) for radius in (0, 4, 6)]), (3, 6), (1, 2))
        body = disc(0, (24, 32), 17)
        ct = np.random.default_rng(number).normal(np.where(labels, 200, np.where(body, 20, -1000)), 15)
        for side, pixels in ("images", ct.astype(np.int16)), ("masks", labels.astype(np.uint8)):
            write_volume(path := folder / side / f"s{number}.nii.gz", pixels)
            restored(path, path, letters if side == "images" or number else "SAL")


@pytest.fixture(scope="module")
def trained_once(built_once):
    """Data set 1 comes from a mix of orders. Data set 2 is the same with nnU-Net's plain reader, as in release 0.1."""

    def build(root):
        write_scans(root, ["RAS", "LPS", "RAS", "LIP", "RAS"])
        for number in (1, 2):
            raw = convert_folder(root / "images", root / "masks", number, modality="CT").folder
            if number == 2:
                description = load(raw / "dataset.json")
                del description["overwrite_image_reader_writer"]
                write_json(raw / "dataset.json", description)
            configure(number, "quick", {**QUICK, "seed": 0})
            trained("ExtBaseline", dataset_id=number).perform_actual_validation()

    return built_once("scans", build)


@pytest.fixture
def scans(trained_once, root):
    return shutil.copytree(trained_once, root, dirs_exist_ok=True)


def predictor(number=1):
    return Predictor(load_trained(number, BASELINE, "quick", folds=[0]))


def in_lps(path):
    return sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(path), "LPS"))


def test_convert_stores_a_mix_of_orders_in_the_commonest_and_evaluate_takes_any(scans):
    raw = scans / "nnUNet_raw/Dataset001_Custom"
    assert {nibabel.aff2axcodes(nibabel.load(path).affine) for path in raw.glob("*Tr/*")} == {("R", "A", "S")}
    assert np.array_equal(in_lps(raw / "imagesTr/s3_0000.nii.gz"), in_lps(scans / "images/s3.nii.gz"))
    assert evaluate(scans / "masks", raw / "labelsTr")["dice"].tolist() == [1] * 5


@pytest.mark.parametrize("way", ["ours", "exported", "stock", "older model", "older model exported"])
def test_every_order_gives_the_same_mask_in_its_own_order(scans, way):
    number = 2 if "older" in way else 1
    files = [
        restored(scans / "images/s0.nii.gz", scans / f"in/{order}_0000.nii.gz", order)
        for order in ("RAS", "LPS", "RPS", "LIP", "SRA")
    ]
    output = scans / "stock"
    if way == "stock":
        stock_masks(scans, number, BASELINE, "quick", [0], scans / "in")
    elif "exported" in way:
        predict_files(Predictor(load_model(export(number, BASELINE, "quick", scans / "model"))), files, output)
    else:
        predict_files(predictor(number), files, output)
    expected = in_lps(output / "RAS.nii.gz")
    assert len(np.unique(expected)) == 2
    for file in files:
        mask = output / file.name.replace("_0000", "")
        assert np.array_equal(in_lps(mask), expected)
        assert np.array_equal(nibabel.load(mask).affine, nibabel.load(file).affine)


def test_an_older_model_gives_nnunets_mask_for_a_file_stored_like_its_training_data(scans):
    restored(scans / "images/s0.nii.gz", scans / "in/a_0000.nii.gz", "RAS")
    [mask] = predict_files(predictor(2), scans / "in", scans / "out")
    assert np.array_equal(
        read_volume(mask), read_volume(stock_masks(scans, 2, BASELINE, "quick", [0], scans / "in") / mask.name)
    )


def test_an_array_with_its_direction_gives_its_files_mask(scans):
    file, model = scans / "images/s3.nii.gz", predictor()
    volume = sitk.ReadImage(file)
    [mask] = model.predict_arrays([read_volume(file)], volume.GetSpacing()[::-1], volume.GetDirection())
    assert np.array_equal(mask, read_volume(*predict_files(model, file, scans / "out")))


@pytest.mark.parametrize(
    ("change", "spacing", "cause"),
    [
        (lambda ct: ct + 1024, SPACING, "plus about 1024"),
        (lambda ct: (ct + 1024) / 4096, SPACING, "such as 0 to 1"),
        (lambda ct: ct, (3000, 800, 800), "another unit"),
        (lambda ct: ct, (0.003, 0.0008, 0.0008), "another unit"),
        (lambda ct: np.where(ct > 220, np.nan, ct), SPACING, "NaN"),
    ],
)
def test_a_scan_that_would_get_a_wrong_mask_is_refused_by_its_cause(scans, change, spacing, cause):
    ct = read_volume(scans / "images/s1.nii.gz")
    write_volume(scans / "in/bad_0000.nii.gz", change(ct).astype(np.float32), spacing[::-1])
    write_volume(scans / "in/cropped_0000.nii.gz", ct[:, 8:20, 12:26])
    with pytest.raises(InputError, match=f"(?s)1 of 2 cases failed.*bad_0000.*{cause}"):
        predict_files(predictor(), scans / "in", scans / "out")
    shutil.copy(scans / "in/bad_0000.nii.gz", scans / "images/s1.nii.gz")
    write_volume(scans / "masks/s1.nii.gz", read_volume(scans / "masks/s1.nii.gz"), spacing[::-1])
    with pytest.raises(InputError, match=f"s1.nii.gz.*{cause}"):
        convert_folder(scans / "images", scans / "masks", 3, modality="CT")


class TestReplacing:
    @pytest.fixture
    def predict(self, scans):
        def run(flags="", output="out"):
            return command(f"predict -i {scans}/images -o {scans}/{output} -d 1 -c quick -tr {BASELINE} -f 0 {flags}")

        return run

    def test_a_users_own_or_corrected_masks_are_replaced_only_by_force(self, scans, predict):
        predict(), predict()
        write_volume(scans / "out/s2.nii.gz", np.ones((3, 24, 32), np.uint8))
        for output, count in ("masks", 5), ("out", 1):
            before = snapshot(scans / output)
            with pytest.raises(InputError, match=f"replace {count} files.*s2.nii.gz.*--force"):
                predict(output=output)
            assert snapshot(scans / output) == before
        predict("--force")
        assert not read_volume(scans / "out/s2.nii.gz").all()

    def test_a_users_dataset_json_is_kept(self, scans, predict):
        (scans / "out").mkdir()
        write_json(scans / "out/dataset.json", {"labels": {"mine": 1}})
        with pytest.raises(InputError, match=r"dataset\.json"):
            predict("--save_probabilities")

    def test_a_second_prediction_leaves_nothing_of_the_first(self, scans, predict):
        predict("--save_probabilities --overlay")
        predict()
        left = [path.name for path in scans.glob("out/**/[!.]*.*") if ".nnunet_ext" not in path.parts]
        assert sorted(left) == ["dataset.json", "predictions.csv", *(f"s{number}.nii.gz" for number in range(5))]

    def test_continuing_redoes_an_empty_mask_and_that_of_a_changed_image(self, scans, predict):
        predict()
        (scans / "out/s0.nii.gz").write_bytes(b"")
        shutil.copy2(scans / "images/s2.nii.gz", scans / "images/s1.nii.gz")
        inodes = {path.name: path.stat().st_ino for path in scans.glob("out/*.gz")}
        predict("--continue_prediction")
        assert sorted(name for name, inode in inodes.items() if (scans / "out" / name).stat().st_ino != inode) == [
            "s0.nii.gz",
            "s1.nii.gz",
        ]
        assert np.array_equal(read_volume(scans / "out/s1.nii.gz"), read_volume(scans / "out/s2.nii.gz"))

    def test_continuing_sees_a_change_in_the_voxels_beside_a_header(self, scans):
        (scans / "in").mkdir()
        inodes = set()
        for number in (1, 2):
            sitk.WriteImage(sitk.ReadImage(scans / f"images/s{number}.nii.gz"), scans / "in/scan.mhd")
            [mask] = predict_files(predictor(), scans / "in", scans / "out", overwrite=False)
            inodes.add(mask.stat().st_ino)
        assert len(inodes) == 2

    @pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
    @pytest.mark.parametrize(("ending", "share"), [(".nii.gz", 0), (".nii", 0), (".nrrd", 0.5)])
    def test_a_write_that_fails_keeps_the_earlier_mask_and_doesnt_count_as_done(self, scans, ending, share):
        model, scan = predictor(), scans / f"scan{ending}"
        sitk.WriteImage(sitk.ReadImage(scans / "images/s0.nii.gz"), scan)
        [mask] = predict_files(model, scan, scans / "out")
        before = mask.read_bytes()
        with pytest.raises(InputError, match="1 of 1 cases failed"), disk_with_room_for(int(share * len(before))):
            predict_files(model, scan, scans / "out", progress=False)
        assert mask.read_bytes() == before and not list(scans.glob("out/.partial*"))

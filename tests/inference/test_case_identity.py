"""Each mask comes from the right files, replaces no other image's mask, and carries no text of their headers."""

import gzip
import hashlib
import shutil

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from helpers import disc, load, read_volume, snapshot, write_picture, write_volume
from PIL.PngImagePlugin import PngInfo
from threshold_model import make_threshold_model

from nnunet_ext import Predictor, predict_files
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError

PATIENT_NAME = "Mustermann"


def make_predictor(*arguments, **options):
    return Predictor(make_threshold_model(*arguments, **options), device="cpu")


def write_scan(path, seed):
    write_picture(path, 20 + 200 * disc(seed).astype(np.uint8))


def read_mask(path):
    return np.array(PIL.Image.open(path))


def test_a_file_given_by_relative_and_absolute_path_is_one_case(root, monkeypatch):
    write_scan(root / "images/scan.png", 1)
    monkeypatch.chdir(root)
    masks = predict_files(make_predictor("NaturalImage2DIO"), ["images/scan.png", root / "images"], root / "out")
    assert masks == [root / "out/scan.png"]


class TestEqualNamesInTwoDirectories:
    @pytest.fixture(autouse=True)
    def predictor(self, root):
        write_scan(root / "first/scan.png", 1)
        write_scan(root / "second/scan.png", 2)
        predictor = make_predictor("NaturalImage2DIO")
        predict_files(predictor, root / "first", root / "out")
        return predictor

    @pytest.mark.parametrize("overwrite", [True, False])
    def test_the_first_mask_is_replaced_only_by_force(self, root, predictor, overwrite):
        before = snapshot(root / "out")
        with pytest.raises(InputError, match=r"masks of other images .*second.scan\.png.*force"):
            predict_files(predictor, root / "second", root / "out", overwrite=overwrite)
        assert snapshot(root / "out") == before
        [mask] = predict_files(predictor, root / "second", root / "out", overwrite=overwrite, force=True)
        assert np.array_equal(read_mask(mask), disc(2))

    def test_an_image_of_another_format_in_the_same_directory_is_another_image(self, root, predictor):
        write_scan(root / "first/scan.bmp", 2)
        with pytest.raises(InputError, match="masks of other images"):
            predict_files(predictor, root / "first/scan.bmp", root / "out")

    def test_a_corrected_mask_does_not_count_as_done_for_another_image(self, root, predictor):
        write_picture(root / "out/scan.png", disc(3).astype(np.uint8))
        with pytest.raises(InputError, match="masks of other images"):
            predict_files(predictor, root / "second", root / "out", overwrite=False)

    def test_a_mask_that_another_command_writes_meanwhile_is_kept(self, root, predictor):
        other = make_predictor("NaturalImage2DIO")
        predictor.model.networks[0].register_forward_pre_hook(
            lambda *_: predict_files(other, root / "first", root / "shared") and None
        )
        with pytest.raises(InputError, match="masks of other images"):
            predict_files(predictor, root / "second", root / "shared")
        assert np.array_equal(read_mask(root / "shared/scan.png"), disc(1))

    def test_an_edited_image_replaces_its_mask(self, root, predictor):
        write_scan(root / "first/scan.png", 3)
        [mask] = predict_files(predictor, root / "first", root / "out")
        assert np.array_equal(read_mask(mask), disc(3))

    def test_a_moved_image_replaces_its_mask_with_that_of_another_model(self, root):
        moved = shutil.move(root / "first", root / "moved")
        [mask] = predict_files(make_predictor("NaturalImage2DIO", threshold=99), moved, root / "out")
        assert not read_mask(mask).any()

    def test_the_name_of_a_deleted_mask_is_free(self, root, predictor):
        (root / "out/scan.png").unlink()
        [mask] = predict_files(predictor, root / "second", root / "out")
        assert np.array_equal(read_mask(mask), disc(2))

    def test_a_manifest_without_an_input_id_resumes_and_protects_its_mask(self, root, predictor):
        path = root / "out/.nnunet_ext/cases/scan.json"
        image_digest = hashlib.sha256((root / "first/scan.png").read_bytes()).hexdigest()
        source = f"{predictor.digest} original_values=False {image_digest}"
        write_json(path, {"source": source, "files": load(path)["files"]})
        inode = (root / "out/scan.png").stat().st_ino
        [mask] = predict_files(predictor, root / "first", root / "out", overwrite=False)
        assert mask.stat().st_ino == inode
        with pytest.raises(InputError, match="masks of other images"):
            predict_files(predictor, root / "second", root / "out")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_channel_files_must_have_the_indices_of_the_models_channels(root, suffix):
    volume = 20 + 200 * disc()[None].astype(np.uint8)
    for name in ("right_0000", "right_0001", "wrong_0001", "wrong_0003"):
        write_volume(root / f"in/{name}{suffix}", volume, (1, 1, 1))
    message = r"(?s)1 of 2 cases failed.*wrong_0001.* _0001, _0003, and the model takes _0000 \(T1\), _0001 \(T2\)"
    with pytest.raises(InputError, match=message):
        predict_files(make_predictor(channels=("T1", "T2")), root / "in", root / "out")
    assert [path.name for path in root.glob(f"out/*{suffix}")] == [f"right{suffix}"]
    assert np.array_equal(read_volume(root / f"out/right{suffix}")[0], disc())


def write_image_with_patient_name(path):
    pixels = 20 + 200 * disc().astype(np.uint8)
    path.parent.mkdir()
    if path.suffix == ".png":
        text = PngInfo()
        text.add_text("Title", PATIENT_NAME)
        write_picture(path, pixels, pnginfo=text)
    elif path.suffix == ".gz":
        image = nibabel.Nifti1Image(pixels.T[..., None], np.eye(4))
        for field in ("descrip", "aux_file", "db_name", "intent_name", "data_type"):
            image.header[field] = PATIENT_NAME
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", PATIENT_NAME.encode()))
        nibabel.save(image, path)
    else:
        image = sitk.GetImageFromArray(pixels[None])
        image.SetMetaData("PatientName", PATIENT_NAME)
        sitk.WriteImage(image, path)


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        *((name, "SimpleITKIO") for name in ("scan.nii.gz", "scan_0000.nii.gz", "scan.nrrd", "scan.mha")),
        *(("scan_0000.nii.gz", reader) for reader in ("NibabelIO", "NibabelIOWithReorient")),
        ("scan.png", "NaturalImage2DIO"),
    ],
)
def test_no_output_has_text_from_the_header_or_the_input_path(root, name, reader):
    write_image_with_patient_name(root / PATIENT_NAME / name)
    options = {"probabilities": True, "overlays": True, "review": True}
    predict_files(make_predictor(reader), root / PATIENT_NAME, root / "out", **options)
    contents = {path: content for path, content in snapshot(root / "out").items() if content}
    assert root / "out/scan.pkl" in contents
    for path, content in contents.items():
        assert PATIENT_NAME.encode() not in (gzip.decompress(content) if path.suffix == ".gz" else content), path

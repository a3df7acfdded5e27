"""A model gets a file's values as its training images were read."""

from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from helpers import disc, load, photograph, write_picture, write_volume
from mask_files import CASE_COUNT, convert_directories
from threshold_model import make_threshold_model

from nnunet_ext import Predictor, evaluate, predict_files
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image

PIXELS = np.where(disc(), np.uint8(200), np.uint8(10))


@pytest.fixture
def dataset_keys(root):
    """The keys of `convert` in a new dataset.json that tell how it read the images."""
    for index in range(CASE_COUNT):
        write_picture(root / f"images/{index}.png", photograph(index, (48, 64)))
        write_picture(root / f"masks/{index}.png", disc(index))
    dataset_json = load(convert_directories(root) / "dataset.json")
    return {key: dataset_json[key] for key in ("original_labels", "reads_stored_values") if key in dataset_json}


def predict_mask(root, path, dataset_keys, reader="NaturalImage2DIO", channels=("image",)):
    model = make_threshold_model(reader, channels)
    model = replace(model, dataset_json=model.dataset_json | dataset_keys, files_per_case=len(channels))
    [mask_path] = predict_files(Predictor(model, device="cpu"), path, root / "output")
    return read_image(mask_path)


@pytest.mark.parametrize("is_previous_release", [False, True])
def test_white_is_zero_image_is_read_as_in_training(root, dataset_keys, is_previous_release):
    tifffile.imwrite(root / "a.tif", PIXELS, photometric="miniswhite")
    if is_previous_release:
        dataset_keys = {"original_labels": dataset_keys["original_labels"]}
    assert np.array_equal(predict_mask(root, root / "a.tif", dataset_keys).pixels, disc() ^ is_previous_release)


@pytest.mark.parametrize("file_names", [["a.png"], ["a_0000.png"], ["a_0000.png", "a_0001.png"]], ids=str)
def test_inverting_lut_is_ignored_under_any_file_name(root, dataset_keys, file_names):
    image = PIL.Image.fromarray(PIXELS)
    image.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
    for file_name in file_names:
        image.save(root / file_name)
    paths = [root / file_name for file_name in file_names]
    assert np.array_equal(predict_mask(root, paths, dataset_keys, channels=("image",) * len(paths)).pixels, disc())


def test_gray_rgb_file_suits_an_rgb_model_with_renamed_channels(root, dataset_keys):
    write_picture(root / "a_0000.png", np.dstack([PIXELS] * 3))
    model = make_threshold_model("NaturalImage2DIO", ("zscore",) * 3)
    model = replace(model, dataset_json=model.dataset_json | dataset_keys, files_per_case=1)
    [mask_path] = predict_files(Predictor(model, device="cpu"), root / "a_0000.png", root / "output")
    assert np.array_equal(read_image(mask_path).pixels, disc())


def test_channel_files_of_different_sizes_are_rejected(root, dataset_keys):
    paths = [root / "a_0000.png", root / "a_0001.png"]
    write_picture(paths[0], PIXELS)
    write_picture(paths[1], PIXELS[1:])
    with pytest.raises(InputError, match="channel 1 has another geometry than channel 0: it has size"):
        predict_mask(root, paths, dataset_keys, channels=("a", "b"))


def test_two_channel_tiff_is_read_as_in_training(root, dataset_keys):
    tifffile.imwrite(root / "a.tif", np.dstack([PIXELS, ~PIXELS]), photometric="minisblack", planarconfig="contig")
    with pytest.raises(InputError, match="has 2 channels, and the model takes 1"):
        predict_mask(root, root / "a.tif", dataset_keys)
    assert np.array_equal(predict_mask(root, root / "a.tif", dataset_keys, channels=("a", "b")).pixels, disc())
    previous_keys = {"original_labels": dataset_keys["original_labels"]}
    assert np.array_equal(predict_mask(root / "previous", root / "a.tif", previous_keys).pixels, disc())


@pytest.mark.parametrize(("spacing", "unit"), [(1, "um"), (0.001, "m")])
def test_model_of_a_reader_without_units_takes_nrrd_files_with_units(root, spacing, unit):
    write_volume(root / "a.nrrd", np.array([PIXELS] * 2), (spacing,) * 3)
    unit_field = f'space units: "{unit}" "{unit}" "{unit}"\nspace origin'.encode()
    (root / "a.nrrd").write_bytes((root / "a.nrrd").read_bytes().replace(b"space origin", unit_field))
    assert np.array_equal(predict_mask(root, root / "a.nrrd", {}, "SimpleITKIO").pixels, [disc()] * 2)


@pytest.mark.parametrize("directories", [("affine", "header"), ("header", "affine")])
def test_evaluate_takes_the_spacing_of_the_header_that_has_one(root, directories):
    mask = nibabel.Nifti1Image(np.pad(np.ones((10, 10, 10), np.uint8), 1), np.eye(4))
    for name, spacing in ("affine", (1, 1, 1)), ("header", (2, 2, 10)):  # as in ACDC, the sform has no spacing
        mask.header.set_zooms(spacing)
        (root / name).mkdir()
        nibabel.save(nibabel.Nifti1Image(mask.dataobj, None, mask.header), root / name / "a.nii")
    scores = evaluate(*(root / name for name in directories))
    assert scores[["dice", "reference_volume"]].to_numpy().tolist() == [[1, pytest.approx(40)]]

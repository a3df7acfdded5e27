"""TIFF stacks and 4D files, in `convert`, `evaluate` and `predict`."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers import EDLDNET, command, disc, load, photograph, read_volume, write_volume

from nnunet_ext import Predictor, evaluate, load_trained, predict_files
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image

SHAPE = (5, 48, 64)
IMAGEJ = {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "unit": "micron", "spacing": 3}}
OME = {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}}


def mask(seed=0):
    return np.uint8([disc(seed)] * SHAPE[0])


def write_stack(path, pixels, **options):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, pixels, **options)


def convert(root):
    command(f"convert folder {root}/images {root}/masks -d 9")
    return next(root.glob("nnUNet_raw/Dataset009*"))


@pytest.mark.parametrize("options", [IMAGEJ, OME, IMAGEJ | {"byteorder": ">"}, IMAGEJ | {"truncate": True}, None])
def test_a_stack_has_its_spacing(root, options):
    pixels = np.uint16(photograph(0, SHAPE))
    if options is None:
        for page in pixels:
            write_stack(root / "a_0000.tif", page, append=True)
        (root / "a.json").write_text(json.dumps({"spacing": [0.003, 0.00025, 0.0005]}))
    else:
        write_stack(root / "a_0000.tif", pixels, **options)
    image = read_image(root / "a_0000.tif")
    assert np.array_equal(image.pixels, pixels) and image.geometry.spacing == pytest.approx((0.0005, 0.00025, 0.003))


@pytest.mark.parametrize(("shape", "axes"), [((2, 8, 8), "CYX"), ((2, 2, 8, 8), "TZYX"), ((2, 8, 8, 3), "ZYXS")])
def test_channels_and_times_arent_taken_for_slices(root, shape, axes):
    write_stack(root / "a.tif", np.zeros(shape, np.uint8), imagej=True, metadata={"axes": axes})
    with pytest.raises(InputError, match=f"axes {axes}"):
        read_image(root / "a.tif")


def test_masks_without_a_spacing_take_that_of_their_stacks(root):
    for number in range(5):
        write_stack(root / f"images/{number}.tif", photograph(number, SHAPE), **IMAGEJ)
        write_stack(root / f"masks/{number}.tif", mask(number) * np.uint8(255))
    stored = convert(root) / "labelsTr"
    assert np.array_equal(read_volume(stored / "3.nii.gz"), mask(3))
    assert sitk.ReadImage(stored / "3.nii.gz").GetSpacing() == pytest.approx((0.0005, 0.00025, 0.003))
    for other, unit in (stored, "mm"), (root / "masks", "px"):
        assert evaluate(root / "masks", other)[["dice", "unit"]].to_numpy().tolist() == [[1, unit]] * 5


def test_stacks_with_and_without_a_spacing_dont_mix(root):
    for number in range(5):
        write_stack(root / f"images/{number}.tif", photograph(number, SHAPE), **(IMAGEJ if number else {}))
        write_stack(root / f"masks/{number}.tif", mask(number))
    with pytest.raises(InputError, match=r"0\.tif: doesn't give its voxels' size"):
        convert(root)


def write_cine(path, frames, affine=None):
    path.parent.mkdir(exist_ok=True)
    cine = nibabel.Nifti1Image(np.array(frames).T, np.diag([-1.5, -1.5, 10, 1]) if affine is None else affine)
    cine.header["pixdim"][4] = 0.03
    cine.to_filename(path)


def test_the_labelled_frames_of_a_cine_are_cases_of_one_group(root):
    for number in range(5):
        write_cine(root / f"images/p{number}.nii.gz", [photograph(3 * number + frame, SHAPE) for frame in range(3)])
        write_cine(root / f"masks/p{number}.nii.gz", [mask(1), 0 * mask(), mask(2)])
        write_cine(root / f"out/p{number}.nii.gz", [mask(1), mask(), 0 * mask()])
    raw = convert(root)
    assert ["p1_frame01", "p1_frame03"] in [fold["val"] for fold in load(raw / "splits_final.json")]
    assert np.array_equal(read_volume(raw / "imagesTr/p1_frame03_0000.nii.gz"), photograph(5, SHAPE))
    assert np.array_equal(read_volume(raw / "labelsTr/p1_frame03.nii.gz"), mask(2))
    scores = evaluate(root / "masks", root / "out")[["case", "dice"]].to_numpy().tolist()
    assert len(scores) == 10 and scores[:2] == [["p0_frame01", 1], ["p0_frame03", 0]]


def test_a_3d_mask_of_a_4d_image_is_refused(root):
    write_cine(root / "images/p.nii.gz", [mask()] * 2)
    write_volume(root / "masks/p.nii.gz", mask())
    with pytest.raises(InputError, match="needs a frame for each of the 2"):
        convert(root)
    with pytest.raises(InputError, match="has other frames"):
        evaluate(root / "masks", root / "images")


class TestPredicting:
    @pytest.fixture
    def predictor(self, results):
        return Predictor(load_trained(1, EDLDNET, "learnt", folds=[0]), mirroring=False)

    @pytest.fixture
    def scans(self, results):
        return sorted(results.glob("nnUNet_raw/Dataset001*/imagesTr/*"))[:3]

    def test_each_frame_gets_the_mask_that_it_gets_alone(self, predictor, scans, root):
        expected = np.array([read_volume(path) for path in predict_files(predictor, scans, root / "alone")])
        frames = np.array([read_volume(path) for path in scans])
        affine = np.diag([1.5, -1.5, 10, 1])  # stored mirrored
        write_cine(root / "in/heart_4d.nii.gz", frames[..., ::-1], affine)
        write_cine(root / "in/spoilt.nii.gz", np.where(frames > 400, np.nan, frames))
        with pytest.raises(InputError, match=r"1 of 2 cases failed.*\n.*spoilt.*NaN[^\n]*$"):
            predict_files(predictor, root / "in", root / "out", overlays=True)
        written = nibabel.load(root / "out/heart_4d.nii.gz")
        assert len(np.unique(expected)) > 1 and np.array_equal(np.asarray(written.dataobj).T, expected[..., ::-1])
        assert np.allclose(written.affine, affine) and written.header["pixdim"][4] == pytest.approx(0.03)
        assert [path.name for path in root.glob("out/overlays/*")] == ["heart_4d.png"]

    def test_a_stack_gets_a_stack_and_needs_its_spacing(self, predictor, scans, root):
        [expected] = predict_files(predictor, scans[0], root / "alone")
        write_stack(root / "in/a.TIFF", read_volume(scans[0]), photometric="minisblack")
        with pytest.raises(InputError, match="doesn't give its voxels' size"):
            predict_files(predictor, root / "in", root / "out")
        (root / "in/a.json").write_text(json.dumps({"spacing": [10, 1.5, 1.5]}))
        [path] = predict_files(predictor, root / "in", root / "out")
        assert path.name == "a.tif" and np.array_equal(tifffile.imread(path), read_volume(expected))
        assert read_image(path).geometry.spacing == pytest.approx((1.5, 1.5, 10))

import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import convert_from_simpleitk, disk_with_room_for
from scipy.spatial.transform import Rotation

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.image import Geometry, Image
from nnunet_ext.imaging.io import read_image, write_image

PIXELS = np.arange(24, dtype=np.int16).reshape(2, 3, 4)


def affine(angle, shift, spacing=(0.5, 2, 3)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xz", [angle, 2 * angle], degrees=True).as_matrix() * spacing
    matrix[:3, 3] = shift
    return matrix


def save(path, qform, sform, codes=(1, 2), kind=nibabel.Nifti1Image, pixels=PIXELS, **fields):
    image = kind(pixels.T, None)
    image.set_qform(qform, codes[0])
    image.set_sform(sform, codes[1])
    image.header.set_zooms((0.5, 2, 3))
    for name, value in fields.items():
        image.header[name] = value
    nibabel.save(image, path)
    return path


@pytest.mark.parametrize("codes", [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (2, 1), (2, 4)])
@pytest.mark.parametrize("fields", [{}, {"xyzt_units": 1}, {"xyzt_units": 11}, {"scl_slope": 0.5, "scl_inter": -9}])
def test_geometry_and_values_are_simpleitks(root, codes, fields):
    path = save(root / "a.nii.gz", affine(10, 5), affine(30, -7), codes, **fields)
    ours, theirs = read_image(path), convert_from_simpleitk(sitk.ReadImage(path))
    assert ours.geometry.difference(theirs.geometry) is None
    assert np.array_equal(ours.pixels, theirs.pixels) and ours.pixels.dtype == theirs.pixels.dtype


def test_the_spacing_is_that_of_pixdim_whatever_the_sform_says_as_in_acdc(root):
    path = save(root / "a.nii.gz", affine(10, 5), affine(30, -7, (1, 1, 1)), (1, 1))
    assert read_image(path).geometry.difference(convert_from_simpleitk(sitk.ReadImage(path)).geometry) is None


SKEWED = affine(10, 5) + np.eye(4, k=1) * [0, 0.05, 0.05, 0]


@pytest.mark.parametrize(
    ("sform", "codes", "kind"),
    [
        (SKEWED, (0, 2), nibabel.Nifti1Image),
        (affine(30, -7), (1, 4), nibabel.Nifti1Image),
        (SKEWED, (1, 1), nibabel.Nifti2Image),
    ],
)
def test_a_mask_keeps_both_transforms_and_nothing_about_the_patient(root, sform, codes, kind):
    path = save(root / "a.nii", affine(10, 5), sform, codes, kind, descrip=b"Jane Doe", scl_slope=2, scl_inter=0)
    image = read_image(path)
    assert np.allclose(image.geometry.axes @ image.geometry.axes.T, np.eye(3)) and np.array_equal(
        image.pixels, 2 * PIXELS
    )
    write_image(Image(PIXELS.astype(np.uint8), image.geometry), root / "mask.nii.gz")
    given, mask = nibabel.load(path), nibabel.load(root / "mask.nii.gz")
    for name in ("qform", "sform"):
        np.testing.assert_equal(*(getattr(each, f"get_{name}")(coded=True) for each in (given, mask)))
    assert type(mask) is kind and np.array_equal(mask.dataobj, PIXELS.T) and mask.header["descrip"] == b""


def test_nan_is_refused(root):
    with pytest.raises(InputError, match="NaN"):
        read_image(save(root / "a.nii", affine(0, 0), affine(0, 0), pixels=np.where(PIXELS, PIXELS, np.nan)))


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha"])
def test_a_full_disk_is_an_error(root, ending):
    with pytest.raises(OSError, match=r"too large|full"), disk_with_room_for(0):
        write_image(Image(PIXELS, Geometry.aligned((1, 1, 1))), root / f"mask{ending}")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's device that is always full")
@pytest.mark.parametrize("ending", [".nii.gz", ".nii"])
def test_no_space_left_is_an_error_for_nifti_which_simpleitk_would_pass_over(root, ending):
    (root / f"mask{ending}").symlink_to("/dev/full")
    with pytest.raises(OSError, match="space"):
        write_image(Image(PIXELS, Geometry.aligned((1, 1, 1))), root / f"mask{ending}")

"""A mask lies on its image, whichever transform and unit of the image's header its writer copied."""

import pickle

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import photograph
from mask_files import CASE_COUNT, convert_directories, read_converted_arrays
from scipy.spatial.transform import Rotation

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import read_image, write_image
from nnunet_ext.imaging.nnunet_io import VolumeIO_RAS_z

MASK = np.zeros((12, 10, 4), np.uint8)  # (X, Y, Z), asymmetric on every axis
MASK[1:5, 2:5, :3] = 1
QFORM = np.diag([1.0, 1, 2, 1])
MIRRORED = QFORM @ nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [11, 0, 0])
RIGID = nibabel.affines.from_matvec(Rotation.from_euler("xz", [10, 20], degrees=True).as_matrix(), [3, 4, 5]) @ QFORM
SCALED = RIGID @ np.diag([1.1, 0.9, 1.05, 1])


def write_nifti(path, values, *, qform=None, sform=None, sform_code=2, spacing=(1, 1, 2), unit="unknown"):
    header = nibabel.Nifti1Header()
    header.set_data_shape(values.shape)
    header.set_data_dtype(values.dtype)
    header.set_qform(qform, int(qform is not None))
    header.set_sform(sform, 0 if sform is None else sform_code)
    header.set_zooms(spacing)
    header.set_xyzt_units(unit)
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, None, header), path)


def make_scan(seed):
    """Return noise in which exactly the voxels of `MASK` exceed 500."""
    return photograph(seed, MASK.shape) + np.int16(MASK) * 1000


def write_cases(root, write_mask, **header):
    (root / "masks").mkdir()
    for index in range(CASE_COUNT):
        write_nifti(root / f"images/{index}.nii.gz", make_scan(index), **header)
        write_mask(root / f"images/{index}.nii.gz", root / f"masks/{index}.nii.gz")


def write_with_affine(image_path, mask_path):
    nibabel.save(nibabel.Nifti1Image(MASK, nibabel.load(image_path).affine), mask_path)


def write_with_header(image_path, mask_path):
    nibabel.save(nibabel.Nifti1Image(MASK, None, nibabel.load(image_path).header), mask_path)


def write_with_itk(image_path, mask_path):
    mask = sitk.GetImageFromArray(MASK.T)
    mask.CopyInformation(sitk.ReadImage(image_path))
    sitk.WriteImage(mask, mask_path)


def assert_labels_lie_on_scans(dataset_directory):
    scans = read_converted_arrays(dataset_directory, "imagesTr/*_0000.nii.gz")
    assert len(scans) == CASE_COUNT and np.array_equal(read_converted_arrays(dataset_directory), scans > 500)


HEADERS = {
    "stale qform": {"qform": QFORM, "sform": MIRRORED},
    "rigid sform": {"qform": QFORM, "sform": RIGID},
    "scaled sform": {"qform": QFORM, "sform": SCALED},
    "sform without spacing, as in ACDC": {"sform": np.diag([-1, -1, 1, 1]), "spacing": (1.5, 1.5, 10)},
    "micrometers": {"sform": QFORM, "unit": "micron"},
    "no transform": {},
}


@pytest.mark.parametrize("write_mask", [write_with_affine, write_with_header, write_with_itk])
@pytest.mark.parametrize("header", HEADERS)
def test_mask_lies_on_its_scan(root, header, write_mask):
    write_cases(root, write_mask, **HEADERS[header])
    dataset_directory = convert_directories(root)
    assert_labels_lie_on_scans(dataset_directory)
    converted, original = map(sitk.ReadImage, [dataset_directory / "labelsTr/0.nii.gz", root / "images/0.nii.gz"])
    assert converted.GetSpacing() == pytest.approx(original.GetSpacing())
    assert converted.GetDirection() == pytest.approx(original.GetDirection(), abs=1e-6)


def test_mask_with_the_qform_lies_on_a_scan_whose_sform_takes_precedence(root):
    write_cases(root, lambda _, path: write_nifti(path, MASK, qform=QFORM), qform=QFORM, sform=MIRRORED, sform_code=1)
    assert_labels_lie_on_scans(convert_directories(root))


def test_mask_that_was_reoriented_by_a_rigid_sform_lies_on_its_scan(root):
    def write_mask(_, path):
        nibabel.save(nibabel.Nifti1Image(MASK, RIGID).as_reoriented([[1, -1], [0, 1], [2, 1]]), path)

    write_cases(root, write_mask, qform=QFORM, sform=RIGID)
    assert_labels_lie_on_scans(convert_directories(root))


@pytest.mark.parametrize(
    ("image_header", "mask_header"),
    [
        ({"qform": QFORM, "sform": MIRRORED}, {"sform": QFORM}),
        ({"qform": QFORM, "sform": QFORM}, {"qform": QFORM, "sform": MIRRORED}),
    ],
)
def test_mask_that_fits_in_two_orientations_is_rejected(root, image_header, mask_header):
    write_cases(root, lambda _, path: write_nifti(path, MASK[::-1], **mask_header), **image_header)
    with pytest.raises(InputError, match=r"masks.0\.nii\.gz: fits its partner in one orientation by the NIfTI qform"):
        convert_directories(root)


def test_equal_sforms_do_not_hide_different_spacings(root):
    sform = np.eye(4)
    write_cases(root, lambda _, path: write_nifti(path, MASK, sform=sform, spacing=(2, 2, 5)), sform=sform)
    with pytest.raises(InputError, match="another geometry"):
        convert_directories(root)


@pytest.mark.parametrize("header", ["stale qform", "rigid sform"])
@pytest.mark.parametrize("directories", [("affine", "header"), ("header", "affine")])
def test_evaluate_aligns_masks_that_copied_different_transforms(root, header, directories):
    write_nifti(root / "header/a.nii.gz", MASK, **HEADERS[header])
    (root / "affine").mkdir()
    write_with_affine(root / "header/a.nii.gz", root / "affine/a.nii.gz")
    assert evaluate(*(root / name for name in directories))["dice"].tolist() == [1]


def test_channel_saved_with_the_affine_lies_on_the_first_channel(root):
    for index in range(CASE_COUNT):
        write_nifti(root / f"images/{index}_0000.nii.gz", make_scan(index), qform=QFORM, sform=MIRRORED)
        write_nifti(root / f"images/{index}_0001.nii.gz", make_scan(index), sform=MIRRORED)
        write_nifti(root / f"masks/{index}.nii.gz", MASK, qform=QFORM, sform=MIRRORED)
    converted = read_converted_arrays(convert_directories(root), "imagesTr/0_*")
    model_input, _ = VolumeIO_RAS_z().read_images(sorted(map(str, root.glob("images/0_*"))))
    assert np.array_equal(converted, [make_scan(0).T] * 2) and np.array_equal(model_input, converted)


def test_nnunet_reader_rejects_a_training_mask_that_it_would_mirror(root):
    write_nifti(root / "imagesTr/a_0000.nii.gz", make_scan(0), qform=QFORM, sform=MIRRORED)
    write_nifti(root / "labelsTr/a.nii.gz", MASK, sform=MIRRORED)
    with pytest.raises(InputError, match="qform and sform give different orientations"):
        VolumeIO_RAS_z().read_seg(str(root / "labelsTr/a.nii.gz"))


def write_with_text_header(path, values, fields):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".mha":
        header = f"NDims = 3\nDimSize = 12 10 4\nElementType = MET_SHORT\n{fields}\nElementDataFile = LOCAL\n"
    else:
        header = f"NRRD0005\ntype: short\nendian: little\nencoding: raw\ndimension: 3\nsizes: 12 10 4\n{fields}\n\n"
    path.write_bytes(header.encode() + values.astype("<i2").tobytes("F"))


SPACE = "space: LPS\nspace directions: (1,0,0) (0,2,0) (0,0,3)\nspace origin: (4,5,6)\nspace units: "


@pytest.mark.parametrize(
    ("name", "fields", "unit_lengths"),
    [
        ("a.nrrd", SPACE + '"cm" "cm" "cm"', [10] * 3),
        ("a.nrrd", SPACE + '"microns" "µm" "um"', [1e-3] * 3),
        ("a.nrrd", SPACE + '"mm" "mm" "Meters"', [1, 1, 1000]),
        ("a.nrrd", SPACE + '"pixel" "pixel" "pixel"', [1] * 3),
        ("a.nrrd", 'spacings: 1 2 3\nunits: "nm" "nm" "nm"', [1e-6] * 3),
        ("a.mha", "DistanceUnits = cm\nElementSpacing = 1 2 3\nOffset = 4 5 6", [10] * 3),
    ],
)
def test_header_units_are_converted_and_kept_in_masks(root, name, fields, unit_lengths):
    write_with_text_header(root / name, make_scan(0), fields)
    geometry, original = read_image(root / name).geometry, sitk.ReadImage(root / name)
    assert geometry.spacing == pytest.approx(np.multiply([1, 2, 3], unit_lengths))
    assert geometry.origin == pytest.approx(np.multiply(original.GetOrigin(), unit_lengths))
    write_image(Image(MASK.T, geometry), root / f"mask_{name}")
    assert read_image(root / f"mask_{name}").geometry.difference(geometry) is None
    assert sitk.ReadImage(root / f"mask_{name}").GetSpacing() == pytest.approx(original.GetSpacing())


def test_unknown_header_unit_is_rejected(root):
    write_with_text_header(root / "a.nrrd", MASK, SPACE + '"furlong" "furlong" "furlong"')
    with pytest.raises(InputError, match="unknown unit 'furlong'"):
        read_image(root / "a.nrrd")


@pytest.mark.parametrize("extension", [".nrrd", ".nii.gz", ".seg.nrrd"])
def test_mask_from_a_program_that_ignores_units_lies_on_its_scan(root, extension):
    (root / "masks").mkdir()
    for index in range(CASE_COUNT):
        write_with_text_header(root / f"images/{index}.nrrd", make_scan(index), SPACE + '"cm" "cm" "cm"')
        mask = sitk.GetImageFromArray(MASK.T)
        mask.CopyInformation(sitk.ReadImage(root / f"images/{index}.nrrd"))
        if extension == ".seg.nrrd":
            mask.SetMetaData("Segment0_Name", "lesion")
        sitk.WriteImage(mask, root / f"masks/{index}{extension}")
    dataset_directory = convert_directories(root)
    assert_labels_lie_on_scans(dataset_directory)
    assert sitk.ReadImage(dataset_directory / "labelsTr/0.nii.gz").GetSpacing() == pytest.approx((10, 20, 30))


@pytest.mark.parametrize("extension", [".nii", ".nrrd", ".mha"])
def test_free_text_in_a_header_is_not_copied(root, extension):
    scan = sitk.GetImageFromArray(make_scan(0))
    for key in ("ITK_FileNotes", "aux_file", "intent_name", "NRRD_content", "Comment", "PatientName"):
        scan.SetMetaData(key, "Jane Doe")
    path = root / f"scan{extension}"
    sitk.WriteImage(scan, path)
    assert b"Jane Doe" in path.read_bytes()
    reader = VolumeIO_RAS_z()
    pixels, properties = reader.read_images([str(path)])
    reader.write_seg(pixels[0] > 500, str(root / f"mask{extension}"), properties)
    assert b"Jane Doe" not in (root / f"mask{extension}").read_bytes() + pickle.dumps(properties)

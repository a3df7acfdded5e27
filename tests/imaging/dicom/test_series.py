import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import (
    DIRECTIONS,
    ORIGIN,
    SPACING,
    edit,
    numbers,
    save,
    scan,
    series_tags,
    write_multiframe,
    write_series,
)
from pydicom import uid

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.dicom.search import search
from nnunet_ext.imaging.finding import find_inputs, list_files
from nnunet_ext.imaging.image import Geometry


def contents_of(folder):
    return search([path for path in list_files(folder) if is_dicom(path)])


def read(folder):
    (series,) = contents_of(folder).series
    return series.read()


@pytest.mark.parametrize("kind", DIRECTIONS)
def test_shuffled_slices_give_the_volume_that_simpleitk_reads(root, kind):
    write_series(root, scan(), DIRECTIONS[kind])
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(root))
    image = read(root)
    assert image.pixels.dtype == np.int16 and np.array_equal(image.pixels, scan())
    assert not image.geometry.difference(Geometry(expected.GetSpacing(), expected.GetOrigin(), expected.GetDirection()))


def test_a_multiframe_file_equals_its_series(root):
    write_series(root / "a", scan(), DIRECTIONS["oblique"])
    write_multiframe(root / "b/file", scan(), DIRECTIONS["oblique"])
    assert np.array_equal(read(root / "b").pixels, scan())
    assert read(root / "b").geometry == read(root / "a").geometry


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEGLosslessSV1])
def test_compressed_signed_slices_keep_their_values(root, syntax):
    for path, pixels in zip(write_series(root, scan()), scan(), strict=True):
        dataset = pydicom.dcmread(path)
        dataset.update({"PixelRepresentation": 1, "RescaleIntercept": 0, "PixelData": pixels.tobytes()})
        if syntax == uid.JPEGLosslessSV1:
            dataset.update({"BitsStored": 12, "HighBit": 11})
            encoded = imagecodecs.jpeg8_encode(pixels.view(np.uint16) & 0xFFF, lossless=True, bitspersample=12)
            dataset.PixelData = pydicom.encaps.encapsulate([encoded])
        elif syntax == uid.JPEG2000Lossless:
            encoded = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True)
            dataset.PixelData = pydicom.encaps.encapsulate([encoded])
        else:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(path)
    assert np.array_equal(read(root).pixels, scan())


def test_each_slice_has_its_own_scale(root):
    files = write_series(root, scan())
    edit(files[2], RescaleSlope=0.5, RescaleIntercept=0)
    expected = scan().astype(float)
    expected[2] = (expected[2] + 1024) / 2
    assert np.array_equal(read(root).pixels, expected)


def test_files_without_a_preamble_are_read(root):
    for path in write_series(root, scan()):
        pydicom.Dataset(pydicom.dcmread(path)).save_as(path, implicit_vr=True, little_endian=True)
        assert b"DICM" not in path.read_bytes()[:132]
    assert np.array_equal(read(root).pixels, scan())


def test_series_are_told_apart_by_their_tags_and_not_by_their_folders(root):
    files = write_series(root / "a", scan(0))
    write_series(root / "a", scan(1), PatientID="P2")
    shutil.move(files[1], root / "elsewhere.1")
    shutil.copy(files[2], root / "copy.dcm")
    (root / "notes.txt").write_text("no image")
    first, second = contents_of(root).series
    assert np.array_equal(first.read().pixels, scan(0)) and np.array_equal(second.read().pixels, scan(1))
    assert (first.name[:3], second.name[:3]) == ("P1_", "P2_")


def test_localisers_and_reports_are_named_and_left_out(root):
    tags = series_tags()
    write_series(root / "ct", scan(), **tags)
    write_series(root / "ct", scan()[:1], DIRECTIONS["sagittal"], **tags)
    write_series(root / "scout", scan()[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    three_planes = series_tags()
    for kind in ("axial", "sagittal"):
        write_series(root / "survey", scan(), DIRECTIONS[kind], **three_planes)
    save(root / "report/1", SOPClassUID=uid.BasicTextSRStorage, Modality="SR", **series_tags())
    contents = contents_of(root)
    assert np.array_equal(read(root).pixels, scan()) and not contents.problems
    for cause in ("a localiser.", "several directions", "Basic Text SR", "isn't that of its series"):
        assert sum(cause in line for line in contents.left_out) == 1


def test_the_phases_of_one_series_are_volumes_of_their_own(root):
    tags = series_tags()
    for phase in (1, 0):
        for height, path in enumerate(write_series(root, scan(phase), **tags)):
            edit(path, TriggerTime=400 * phase + height)
    volumes = contents_of(root).series
    assert [volume.name[-4:] for volume in volumes] == ["_v01", "_v02"]
    assert all(np.array_equal(volume.read().pixels, scan(phase)) for phase, volume in enumerate(volumes))


def test_doubled_slices_that_no_tag_tells_apart_are_refused(root):
    tags = series_tags()
    write_series(root, scan(0), **tags)
    write_series(root, scan(1), **tags)
    with pytest.raises(InputError, match="several slices at one position"):
        read(root)


@pytest.mark.parametrize("slices", [4, 60])
def test_a_missing_slice_is_named(root, slices):
    write_series(root, scan(shape=(slices, 2, 2)))[2].unlink()
    with pytest.raises(InputError, match=f"the gap after slice 2 of {slices - 1} is 6 mm, and others are 3 mm"):
        read(root)


def test_a_tilted_gantry_is_named(root):
    cosine, sine = np.cos(np.radians(15)), np.sin(np.radians(15))
    write_series(root, scan(), np.array([[1, 0, 0], [0, cosine, -sine], [0, 0, 1]]))
    with pytest.raises(InputError, match=r"gantry was tilted by 15\.0 degrees"):
        read(root)


def test_rounded_positions_are_no_missing_slices(root):
    for height, path in enumerate(write_series(root, scan(shape=(17, 2, 2)))):
        edit(path, ImagePositionPatient=numbers([*ORIGIN[:2], round(0.625 * height, 1)]))
    assert read(root).geometry.spacing == (*SPACING[:2], 0.625)


@pytest.mark.parametrize("kept", [200, 700, -10])
def test_a_cut_off_last_slice_is_not_passed_over(root, kept):
    last = write_series(root, scan())[-1]
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{last.name}: unreadable"):
        for problem in contents_of(root).problems:
            raise InputError(problem)
        read(root)


@pytest.mark.parametrize("tags", [{"ImageOrientationPatient": [0] * 6}, {"PixelSpacing": [0, 1]}])
def test_an_impossible_geometry_gives_no_volume(root, tags):
    write_series(root, scan(), **tags)
    contents = contents_of(root)
    assert not contents.series and "without a position" in contents.left_out[0]


def test_what_lies_unread_beside_a_series_is_named(root, caplog):
    files = write_series(root / "in", np.zeros((3, 8, 8), np.int16))
    (root / "in/sub").mkdir()
    for name in "scan.img", "sub/other.nii.gz":
        (root / "in" / name).write_bytes(b"x")
    assert set(find_inputs([root / "in"])) == set(files)
    assert "scan.img" in caplog.text and "To predict sub too" in caplog.text

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import DIRECTIONS, NAME, edit, scan, series_tags, write_contours, write_multiframe, write_series

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.derived import Segment
from nnunet_ext.imaging.dicom.headers import read_header
from nnunet_ext.imaging.dicom.masks import read_structures
from nnunet_ext.imaging.dicom.rtstruct import write_rtstruct
from nnunet_ext.imaging.dicom.search import SeriesIndex, search
from nnunet_ext.imaging.dicom.seg import write_seg
from nnunet_ext.imaging.image import Geometry, Grid

SHAPE = (5, 11, 13)  # a frame's bits don't fill whole bytes
SEGMENTS = [Segment("Ösophagus 食道", [1]), Segment("missed", [2]), Segment("speck", [3])]
writers = pytest.mark.parametrize("write", [write_seg, write_rtstruct])


def mask():
    """A ring with an island in its hole, a slice filled to its edges, an empty slice and a single voxel."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[1, 1:10, 2:12], labels[1, 3:8, 4:10], labels[1, 5, 6:8] = 1, 0, 1
    labels[2] = 1
    labels[4, 10, 0] = 3
    return labels


def series_of(files):
    (series,) = search(files).series
    return series


def drawn(path, grid):
    return {structure.name: structure.draw() for structure in read_structures([path], grid)}


def assert_holds(path, grid, labels, segments=SEGMENTS):
    found = drawn(path, grid)
    assert list(found) == [segment.name for segment in segments]
    for segment in segments:
        assert np.array_equal(found[segment.name], np.isin(labels, segment.values))


@writers
@pytest.mark.parametrize("kind", DIRECTIONS)
def test_holes_islands_and_single_voxels_survive(root, write, kind):
    series = series_of(write_series(root, scan(shape=SHAPE), DIRECTIONS[kind]))
    write(mask(), SEGMENTS, series, "model", root / "mask.dcm")
    assert_holds(root / "mask.dcm", series.grid, mask())


@writers
def test_a_mask_of_a_multiframe_file_survives(root, write):
    series = series_of([write_multiframe(root / "file", scan(shape=SHAPE), DIRECTIONS["oblique"])])
    write(mask(), SEGMENTS, series, "model", root / "mask.dcm")
    assert_holds(root / "mask.dcm", series.grid, mask())


@writers
@pytest.mark.parametrize("labels", [mask(), 0 * mask()])
def test_overlapping_regions_and_empty_masks_survive(root, write, labels):
    series = series_of(write_series(root, scan(shape=SHAPE)))
    regions = [Segment("whole", [1, 3]), Segment("core", [3])]
    write(labels, regions, series, "model", root / "mask.dcm")
    assert_holds(root / "mask.dcm", series.grid, labels, regions)


@writers
def test_a_mask_joins_its_study_and_refers_to_its_series(root, write):
    files = write_series(root, scan(shape=SHAPE), PatientSex="U")
    edit(files[3], ImageOrientationPatient=[1, 0, 0, 0, 1, 1e-6])
    series = series_of(files)
    write(mask(), SEGMENTS, series, "model", root / "mask.dcm")
    written, source = pydicom.dcmread(root / "mask.dcm"), pydicom.dcmread(files[0])
    assert (written.PatientName, written.PatientID, written.PatientSex) == (NAME, "P1", "U")
    assert written.StudyInstanceUID == source.StudyInstanceUID
    header = read_header(root / "mask.dcm")
    assert header.source_series == {source.SeriesInstanceUID} != {written.SeriesInstanceUID}
    assert header.source_images == {each.uid for each in series.slices}


def test_both_formats_have_our_colours_and_say_that_an_algorithm_made_them(root):
    series = series_of(write_series(root, scan(shape=SHAPE)))
    write_seg(mask(), SEGMENTS, series, "model", root / "seg.dcm")
    write_rtstruct(mask(), SEGMENTS, series, "model", root / "rtstruct.dcm")
    segment = pydicom.dcmread(root / "seg.dcm").SegmentSequence[0]
    assert (segment.SegmentAlgorithmType, segment.SegmentAlgorithmName) == ("AUTOMATIC", "model")
    assert highdicom.color.CIELabColor.from_dicom_value(segment.RecommendedDisplayCIELabValue).to_rgb() == (
        86,
        180,
        233,
    )
    contours = pydicom.dcmread(root / "rtstruct.dcm")
    assert contours.StructureSetROISequence[0].ROIGenerationAlgorithm == "AUTOMATIC"
    assert contours.ROIContourSequence[0].ROIDisplayColor == [86, 180, 233]


def test_highdicom_finds_each_frame_on_its_source_slice(root):
    series = series_of(write_series(root, scan(shape=SHAPE), DIRECTIONS["feet first"]))
    write_seg(mask(), SEGMENTS, series, "model", root / "mask.dcm")
    found = highdicom.seg.segread(root / "mask.dcm").get_pixels_by_source_instance(
        [each.uid for each in series.slices], combine_segments=True, assert_missing_frames_are_empty=True
    )
    assert np.array_equal(found, mask())


@writers
@pytest.mark.parametrize("order", ["RAS", "PIL", "SRA"])
def test_a_mask_is_drawn_on_a_copy_of_its_series_in_another_storage_order(root, write, order):
    series = series_of(write_series(root, scan(shape=SHAPE)))
    write(mask(), SEGMENTS, series, "model", root / "mask.dcm")
    volume = sitk.GetImageFromArray(mask())
    volume.SetSpacing(series.grid.geometry.spacing)
    volume.SetOrigin(series.grid.geometry.origin)
    copy = sitk.DICOMOrient(volume, order)
    grid = Grid(copy.GetSize()[::-1], Geometry(copy.GetSpacing(), copy.GetOrigin(), copy.GetDirection()))
    assert_holds(root / "mask.dcm", grid, sitk.GetArrayFromImage(copy))


@writers
@pytest.mark.parametrize(("slices", "spacing"), [(4, (0.5, 2, 3)), (5, (0.5, 2, 4.5))])
def test_a_mask_that_does_not_fit_the_slices_is_refused(root, write, slices, spacing):
    write(mask(), SEGMENTS, series_of(write_series(root, scan(shape=SHAPE))), "model", root / "mask.dcm")
    other = series_of(write_series(root / "other", scan(shape=SHAPE)[:slices], spacing=spacing))
    with pytest.raises(InputError, match=r"no slice|beyond the image|don't lie on"):
        drawn(root / "mask.dcm", other.grid)


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL"])
def test_label_maps_and_fractions_are_read(root, kind):
    files = write_series(root, scan(shape=SHAPE))
    write_seg(mask(), SEGMENTS, series_of(files), "model", root / "binary.dcm")
    binary = highdicom.seg.segread(root / "binary.dcm")
    sources = [pydicom.dcmread(path) for path in files]
    sources[0].update({"PatientBirthDate": "", "PatientSex": "", "AccessionNumber": "", "StudyID": "", "StudyDate": ""})
    sources[0].update({"StudyTime": "", "SliceThickness": 3, "SpecificCharacterSet": "ISO_IR 192"})
    fractions = np.where(mask()[..., None] == [1, 2, 3], 0.6, 0.2)
    pixels = mask() if kind == "LABELMAP" else fractions
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    highdicom.seg.Segmentation(sources, pixels, kind, binary.SegmentSequence, *identity).save_as(root / "mask.dcm")
    assert_holds(root / "mask.dcm", series_of(files).grid, mask())


def test_a_contour_inside_another_is_a_hole_but_its_own_copy_is_not(root):
    tags = series_tags()
    series = series_of(write_series(root, scan(), DIRECTIONS["oblique"], **tags))
    write_contours(
        root / "rs", {"ring": [(2, 1, 8, 1, 8), (2, 3, 4, 3, 5), (2, 1, 8, 1, 8)]}, tags, DIRECTIONS["oblique"]
    )
    expected = np.zeros((4, 12, 16), bool)
    expected[2, 1:9, 1:9], expected[2, 3:5, 3:6] = True, False
    assert np.array_equal(drawn(root / "rs", series.grid)["ring"], expected)


def test_cut_off_contours_are_refused(root):
    path = write_contours(root / "rs", {"a": [(1, 1, 2, 1, 2), (2, 1, 2, 1, 2)]}, series_tags())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut off"):
        read_header(path)


def test_contours_that_name_no_series_go_by_the_frame_of_reference_unless_several_share_it(root):
    tags = series_tags()
    files = write_series(root, scan(), **tags)
    header = read_header(write_contours(root / "rs", {}, tags, referenced=False))
    other = write_series(root, scan())
    assert SeriesIndex(search(files + other).series).source_of(header).path == files[0]
    twin = write_series(root, scan(), **{**tags, "SeriesInstanceUID": "1.2.3"})
    with pytest.raises(InputError, match="which of 2 volumes"):
        SeriesIndex(search(files + twin).series).source_of(header)


@writers
def test_a_series_without_a_frame_of_reference_gives_no_dicom_mask(root, write):
    series = series_of(write_series(root, scan(shape=SHAPE), FrameOfReferenceUID=""))
    with pytest.raises(InputError, match="has no FrameOfReferenceUID"):
        write(mask(), SEGMENTS, series, "model", root / "mask.dcm")

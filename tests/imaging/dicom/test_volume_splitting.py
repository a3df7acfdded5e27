"""Series that hold several volumes, screenshots, or files without UIDs."""

import shutil

import numpy as np
import pydicom
import pytest
from dicom_files import edit, item, scan, series_tags, write_multiframe, write_series
from pydicom.uid import SecondaryCaptureImageStorage

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.search import search
from nnunet_ext.imaging.finding import list_files

EMPTY_UIDS = dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"), "")


def search_directory(directory):
    contents = search(list(list_files(directory)))
    assert not contents.problems
    return contents


def write_volumes(directory, get_tags, volume_count=2):
    """Write one series. `get_tags` takes the indices of a volume and of a slice."""
    shared_tags = series_tags()
    for volume in reversed(range(volume_count)):
        for index, path in enumerate(write_series(directory, scan(volume), **shared_tags)):
            edit(path, **get_tags(volume, index))


def assert_volumes(directory, volume_count=2):
    volumes = [series.read().pixels for series in search_directory(directory).series]
    assert np.array_equal(volumes, [scan(volume) for volume in range(volume_count)])


@pytest.mark.parametrize(
    "get_tags",
    [
        lambda volume, index: {"ImageType": ["DERIVED", "PRIMARY", "DIXON", ("FAT", "WATER")[volume]]},
        lambda volume, index: {"ImageType": ["ORIGINAL", "PRIMARY", "MP"[volume], "ND"]},
        lambda volume, index: {"ComplexImageComponent": ("MAGNITUDE", "PHASE")[volume]},
        lambda volume, index: {"FrameReferenceTime": 30000 * volume + index},
        lambda volume, index: {"AcquisitionTime": f"1200{volume}{index}"},
        lambda volume, index: {"DiffusionBValue": 800, "DiffusionGradientOrientation": [volume, 1 - volume, 0]},
        lambda volume, index: {"InversionTime": 100 + 80 * volume},
        lambda volume, index: {"InstanceNumber": 4 * volume + index + 1},
        lambda volume, index: {"InstanceNumber": 2 * index + volume + 1},
    ],
    ids=["Dixon", "phase", "complex", "PET", "time", "diffusion", "inversion", "by volume", "by position"],
)
def test_each_volume_of_a_series_is_a_case(root, get_tags):
    write_volumes(root, get_tags)
    assert_volumes(root)


@pytest.mark.parametrize("keyword", ["EchoTime", "AcquisitionNumber", "DiffusionBValue"])
def test_a_trigger_time_that_varies_by_slice_does_not_interleave_volumes(root, keyword):
    write_volumes(root, lambda volume, index: {keyword: volume + 1, "TriggerTime": 100 * index + (volume + index) % 2})
    volumes = sorted(series.read().pixels.tobytes() for series in search_directory(root).series)
    assert volumes == sorted(scan(volume).tobytes() for volume in range(2))


def test_phases_are_split_within_each_echo_although_the_heart_rate_varies(root):
    def get_tags(volume, index):
        return {"TriggerTime": (volume // 2 + 1) * (100 + 90 * index), "EchoTime": 2 + volume % 2}

    write_volumes(root, get_tags, 6)
    assert_volumes(root, 6)


@pytest.mark.parametrize(
    ("get_tags", "message"),
    [
        (
            lambda volume, index: {
                "TriggerTime": 9 * index + (volume + index) % 2,
                "AcquisitionNumber": index + volume,
            },
            "TriggerTime and AcquisitionNumber sort them into different volumes",
        ),
        (
            lambda volume, index: {"AcquisitionNumber": volume, "EchoTime": 2 + volume * (index != 2)},
            "differ in their values of EchoTime",
        ),
        (
            lambda volume, index: {"TriggerTime": (volume + index) % 2 * 400, "InstanceNumber": 4 * volume + index},
            "their times and InstanceNumber sort them into different volumes",
        ),
        (
            lambda volume, index: {
                "AcquisitionTime": f"23595{index}" if volume == 0 else ("235959", "000000", "000001", "000002")[index],
                "InstanceNumber": 4 * volume + index,
            },
            "their times and InstanceNumber sort them into different volumes",
        ),
    ],
    ids=["conflicting times", "mixed echoes", "rotating slice order", "midnight"],
)
def test_tags_that_do_not_determine_the_volumes_are_named(root, get_tags, message):
    write_volumes(root, get_tags)
    with pytest.raises(InputError, match=message):
        search_directory(root).series[0].read()


def test_a_multiframe_file_is_split_by_its_frame_types(root):
    first, second = (pydicom.dcmread(write_multiframe(root / "file", scan(volume))) for volume in range(2))
    for dataset, component in (first, "MAGNITUDE"), (second, "PHASE"):
        for frame in dataset.PerFrameFunctionalGroupsSequence:
            frame.MRImageFrameTypeSequence = [item(ComplexImageComponent=component)]
    second.PerFrameFunctionalGroupsSequence.extend(first.PerFrameFunctionalGroupsSequence)
    second.update({"NumberOfFrames": 8, "PixelData": second.PixelData + first.PixelData})
    second.save_as(root / "file")
    assert_volumes(root)


@pytest.mark.parametrize("is_appended", [False, True])
@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": SecondaryCaptureImageStorage},
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"ImageType": ["DERIVED", "SECONDARY"]},
    ],
    ids=["SOP class", "vendor's type", "secondary"],
)
def test_screenshots_with_a_position_are_left_out(root, tags, is_appended):
    shared_tags = series_tags()
    write_series(root, scan(), **shared_tags)
    screenshot_tags = (shared_tags if is_appended else series_tags()) | tags
    for seed in range(3):
        write_series(root, scan(seed, (1, 20, 20)), InstanceNumber=seed, **screenshot_tags)
    assert_volumes(root, 1)
    assert "screenshot" in search_directory(root).left_out[0]


def test_a_volume_in_the_class_of_screenshots_is_read(root):
    write_series(root, scan(), SOPClassUID=SecondaryCaptureImageStorage, ImageType=["DERIVED", "SECONDARY"])
    assert_volumes(root, 1)


@pytest.mark.parametrize("value", ["", None], ids=["empty", "removed"])
def test_series_without_uids_are_separated_by_directory_and_number(root, value):
    for seed, (directory, number) in enumerate([("a", 1), ("a", 2), ("b", 1)]):
        for path in write_series(root / "export" / directory, scan(seed), SeriesNumber=number):
            edit(path, PatientID="", **dict.fromkeys(EMPTY_UIDS, value))
    volumes = {series.name: series.read().pixels.tobytes() for series in search_directory(root).series}
    assert sorted(volumes.values()) == sorted(scan(seed).tobytes() for seed in range(3))
    shutil.copytree(root / "export", root / "copy")
    assert [series.name for series in search_directory(root).series] == list(volumes)


def test_a_slice_that_was_edited_under_its_uid_is_no_copy(root):
    original = write_series(root, scan())[1]
    edit(shutil.copy(original, root / "copy"), InstitutionName="archive")
    assert_volumes(root, 1)
    edit(root / "copy", PixelData=scan(1)[1].tobytes())
    with pytest.raises(InputError, match="several slices at one position"):
        search_directory(root).series[0].read()

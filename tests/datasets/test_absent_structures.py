"""A structure, or a part of a class, that a case lacks isn't background."""

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import ORIGIN, SPACING, scan, series_tags, write_contours, write_series
from helpers import write_volume

from nnunet_ext import convert_dicom, convert_folder, evaluate
from nnunet_ext.errors import InputError

LEFT, RIGHT = (1, 2, 5, 1, 4), (1, 2, 5, 8, 11)
LUNG = {"lung": ["Lung_L", "Lung_R"]}


def fill_box(box):
    mask = np.zeros((4, 12, 16), np.uint8)
    if box:
        mask[box[0], box[1] : box[2] + 1, box[3] : box[4] + 1] = 1
    return mask


def write_case(root, index, boxes, mask_format):
    """Write an image and its mask, which has one box for each structure, or None for an empty one."""
    if mask_format == "rtstruct":
        tags = series_tags(f"P{index}")
        write_series(root / f"masks/{index}", scan(index), **tags)
        write_contours(root / f"masks/{index}/rs", {name: [box] if box else [] for name, box in boxes.items()}, tags)
        return
    write_volume(root / f"images/c{index}.nii.gz", scan(index), tuple(SPACING), tuple(ORIGIN))
    if mask_format == "files":
        for name, box in boxes.items():
            write_volume(root / f"masks/c{index}/{name}.nii.gz", fill_box(box), tuple(SPACING), tuple(ORIGIN))
        return
    volume = sitk.GetImageFromArray(np.stack([fill_box(box) for box in boxes.values()], axis=-1), isVector=True)
    volume.SetSpacing(SPACING)
    volume.SetOrigin(ORIGIN)
    for layer, name in enumerate(boxes):
        volume.SetMetaData(f"Segment{layer}_Name", name)
    (root / "masks").mkdir(exist_ok=True)
    sitk.WriteImage(volume, root / f"masks/c{index}.seg.nrrd")


def write_cases(root, last_boxes, mask_format):
    for index in range(5):
        write_case(root, index, last_boxes if index == 4 else {"Lung_L": LEFT, "Lung_R": RIGHT}, mask_format)


def count_voxels(root, labels):
    if (root / "images").exists():
        return convert_folder(root / "images", root / "masks", 1, labels=labels).pixels[1]
    return convert_dicom(root / "masks", 1, labels=labels).pixels[1]


@pytest.mark.parametrize("mask_format", ["rtstruct", "slicer", "files"])
def test_a_part_under_another_name_is_rejected_until_it_is_named(root, mask_format):
    write_cases(root, {"Lung_L": LEFT, "Rt Lung": RIGHT}, mask_format)
    with pytest.raises(InputError, match=r"no structure 'Lung_R', which is part of 'lung'.*Rt Lung"):
        count_voxels(root, LUNG)
    with pytest.raises(InputError, match="no structure 'Lung_R'"):
        evaluate(root / "masks", root / "masks", labels=LUNG)
    assert count_voxels(root, {"lung": [*LUNG["lung"], "Rt Lung"]}) == 10 * 16


@pytest.mark.parametrize("mask_format", ["rtstruct", "slicer"])
@pytest.mark.parametrize("patterns", [["Lung_L", "Lung_R"], ["Lung_R"]])
def test_a_listed_structure_without_voxels_is_absent(root, mask_format, patterns):
    write_cases(root, {"Lung_L": LEFT, "Lung_R": None}, mask_format)
    with pytest.raises(InputError, match="lists 'Lung_R' without contours or voxels"):
        count_voxels(root, {"lung": patterns})
    assert count_voxels(root, {"lung": [*patterns, "none"]}) == (5 * len(patterns) - 1) * 16


def test_an_empty_file_for_a_structure_is_background(root):
    write_cases(root, {"Lung_L": LEFT, "Lung_R": None}, "files")
    assert count_voxels(root, LUNG) == 9 * 16

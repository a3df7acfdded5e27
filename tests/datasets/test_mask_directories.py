"""Mask directories as other programs write them: with previews, or with several masks for one image."""

import numpy as np
import pytest
from helpers import command, disc, photograph, write_picture, write_volume
from mask_files import CASE_COUNT, convert_directories, read_converted_arrays

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError

LIVER = np.uint8([disc()] * 2)
CORNER = np.zeros((48, 64), bool)
CORNER[:6, :6] = True


@pytest.mark.parametrize("mask_name", ["{index}/liver.nii.gz", "{index}.nii.gz"])
def test_totalsegmentator_preview_is_not_a_mask(root, mask_name):
    for index in range(CASE_COUNT):
        mask_path = root / "masks" / mask_name.format(index=index)
        write_volume(root / f"images/{index}.nii.gz", photograph(index, LIVER.shape))
        write_volume(mask_path, LIVER)
        write_picture(mask_path.with_name("preview_total.png"), photograph(index))
        mask_path.with_name("statistics.json").write_text("{}")
    dataset_directory = convert_directories(root)
    assert np.array_equal(read_converted_arrays(dataset_directory), [LIVER] * CASE_COUNT)
    assert evaluate(root / "masks", dataset_directory / "labelsTr")["dice"].tolist() == [1] * CASE_COUNT


@pytest.fixture(params=["images", "masks"])
def mask_directory(root, request):
    """BUSI's layout. Case 1 has a second mask, and case 4 has an empty one."""
    for index in range(CASE_COUNT):
        write_picture(root / f"images/benign ({index}).png", photograph(index))
        write_picture(root / request.param / f"benign ({index})_mask.png", disc(index) & (index != 4))
    write_picture(root / request.param / "benign (1)_mask_1.png", CORNER)
    return root / request.param


@pytest.mark.parametrize("flags", ["", "--labels lesion=255"])
def test_error_for_several_masks_names_the_option(root, mask_directory, flags):
    expected = r"1 problem:\n.*benign \(1\)\.png: has several.*_mask_1\.png.*--labels 'lesion=\*'.*--labels lesion=mask"
    with pytest.raises(InputError, match=expected):
        command(f"convert folder {root}/images {mask_directory} -d 1 {flags}")


@pytest.mark.parametrize(
    ("labels", "corner_label"),
    [({"lesion": "*"}, 1), ({"lesion": "mask"}, 0), ({"lesion": "mask", "cyst": ["mask_1", "none"]}, 2)],
)
def test_labels_merge_or_select_several_masks(root, mask_directory, labels, corner_label):
    expected = np.uint8([disc(index) & (index != 4) for index in range(CASE_COUNT)])
    expected[1, CORNER] = corner_label
    assert np.array_equal(read_converted_arrays(convert_directories(root, mask_directory, labels=labels)), expected)


def test_evaluate_names_the_way_to_merge_several_masks(root, mask_directory):
    for index in range(CASE_COUNT):
        write_picture(root / f"predictions/benign ({index}).png", disc(index))
    with pytest.raises(InputError, match=r"numbered masks \(benign \(1\)_mask_1\.png\).*convert.folder.*labelsTr"):
        evaluate(mask_directory, root / "predictions")


def test_image_may_have_only_numbered_masks(root, mask_directory):
    (mask_directory / "benign (1)_mask.png").rename(mask_directory / "benign (1)_mask_0.png")
    labels = read_converted_arrays(convert_directories(root, mask_directory, labels={"lesion": "*"}))
    assert len(labels) == CASE_COUNT and np.array_equal(labels[1], disc(1) | CORNER)


def test_numbered_mask_without_an_image_is_reported(root, mask_directory):
    write_picture(mask_directory / "benign (9)_mask_1.png", CORNER)
    with pytest.raises(InputError, match=r"benign \(9\)_mask_1\.png: an? \w+ without"):
        convert_directories(root, mask_directory, labels={"lesion": "*"})


@pytest.mark.parametrize("channel_indices", [(1, 3), (0, 2), (1,)])
def test_channel_indices_must_count_from_zero_without_a_gap(root, channel_indices):
    for index in range(CASE_COUNT):
        write_picture(root / f"masks/case{index}.png", disc(index))
        for channel_index in channel_indices:
            write_picture(root / f"images/case{index}_{channel_index:04d}.png", photograph(index, (48, 64)))
    with pytest.raises(InputError, match="count from 0000"):
        convert_directories(root)

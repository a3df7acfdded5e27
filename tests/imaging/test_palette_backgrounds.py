"""Masks whose palette has white at index 0 are never inverted or erased in silence."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
from helpers import disc, photograph, write_picture
from mask_files import CASE_COUNT, convert_directories, read_converted_arrays

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError

WHITE_RED, WHITE_BLACK = [255, 255, 255, 255, 0, 0], [255, 255, 255, 0, 0, 0]
DISCS = np.uint8([disc(index) for index in range(CASE_COUNT)])
PERFECT_SCORES = [1] * CASE_COUNT


def write_cases(root, palette, indices=DISCS, *, suffix=".png", predicted_value=255):
    (root / "masks").mkdir()
    for index in range(CASE_COUNT):
        write_picture(root / f"images/{index}.png", photograph(index))
        write_picture(root / f"predictions/{index}.png", DISCS[index] * np.uint8(predicted_value))
        mask = PIL.Image.fromarray(indices[index])
        mask.putpalette(palette)
        mask.save(root / f"masks/{index}{suffix}")


def compute_dice(root, **options):
    return evaluate(root / "masks", root / "predictions", **options)["dice"].tolist()


@pytest.mark.parametrize("labels", [None, {"lesion": 1}])
@pytest.mark.parametrize("predicted_value", [1, 255])
def test_red_on_white_matches_a_binary_prediction(root, predicted_value, labels):
    write_cases(root, WHITE_RED, predicted_value=predicted_value)
    assert compute_dice(root, labels=labels) == PERFECT_SCORES
    dataset_directory = convert_directories(root, labels=labels)
    assert np.array_equal(read_converted_arrays(dataset_directory), DISCS)
    assert evaluate(dataset_directory / "labelsTr", root / "predictions")["dice"].tolist() == PERFECT_SCORES


def test_a_binary_mask_among_red_on_white_masks_is_rejected(root):
    write_cases(root, WHITE_RED)
    shutil.copy(root / "predictions/0.png", root / "masks")
    with pytest.raises(InputError, match=r"0\.png: has 255 on a background of 0"):
        convert_directories(root)


@pytest.mark.parametrize("suffix", [".png", ".gif"])
def test_a_palette_of_white_and_black_is_rejected_without_labels(root, suffix):
    write_cases(root, WHITE_BLACK, suffix=suffix)
    message = "white at index 0 and black at index 1.*labels="
    with pytest.raises(InputError, match=message):
        convert_directories(root)
    with pytest.raises(InputError, match=message):
        compute_dice(root)
    (root / "predictions/dataset.json").write_text(json.dumps({"labels": {"background": 0, "lesion": 1}}))
    with pytest.raises(InputError, match=message):
        compute_dice(root)


@pytest.mark.parametrize("predicted_value", [1, 255])
@pytest.mark.parametrize(("value", "indices"), [(1, DISCS), (255, 1 - DISCS), ([1, 255], 1 - DISCS)])
def test_labels_select_black_by_its_index_or_white_by_its_value(root, value, indices, predicted_value):
    write_cases(root, WHITE_BLACK, indices, predicted_value=predicted_value)
    assert compute_dice(root, labels={"lesion": value}) == PERFECT_SCORES
    dataset_directory = convert_directories(root, labels={"lesion": value})
    assert np.array_equal(read_converted_arrays(dataset_directory), DISCS)
    assert evaluate(root / "masks", dataset_directory / "labelsTr")["dice"].tolist() == PERFECT_SCORES

"""`evaluate` matches classes by what they mean, and stops where two readings would score differently."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
from helpers import command, disc, photograph, write_picture

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError

VOC = [[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0]]


def truth(seed=0, classes=3):
    labels = disc(seed, radius=20).astype(np.uint8)
    for value, radius in [(2, 13), (3, 6)][: classes - 1]:
        labels[disc(seed, radius=radius)] = value
    return labels


def write_palette(path, indices, colours):
    path.parent.mkdir(exist_ok=True)
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    picture.save(path)


def write_masks(folder, table, classes=None, labels=None):
    for seed in range(5):
        write_picture(folder / f"{seed}.png", np.uint8(table)[truth(seed, classes or len(table) - 1)])
    if labels:
        (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0, **labels}}))
    return folder


def converted(root, flags=""):
    """Convert the folder `masks`. Returns perfect predictions, laid out as `nnUNetv2_predict` leaves them."""
    for seed in range(5):
        write_picture(root / f"images/{seed}.png", photograph(seed))
    assert command(f"convert folder {root}/images {root}/masks -d 1 {flags}") == 0
    [raw] = root.glob("nnUNet_raw/Dataset001*")
    shutil.copytree(raw / "labelsTr", root / "out")
    shutil.copy(raw / "dataset.json", root / "out")
    return root / "out"


def dice_by_label(*folders, **options):
    return evaluate(*folders, **options).groupby("label")["dice"].min().to_dict()


@pytest.mark.parametrize("colours", [[[3] * 3, [253] * 3], [[0] * 3, [255] * 3], VOC[:2]])
@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("ending", ["png", "gif"])
def test_a_palette_mask_scores_as_the_black_and_white_one(root, colours, described, ending):
    write_picture(root / "first/a.png", disc() * np.uint8(255))
    write_palette(root / f"second/a.{ending}", disc(3), colours)
    if described:
        (root / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "vessel": 1}}))
    expected = 2 * (disc() & disc(3)).sum() / (disc().sum() + disc(3).sum())
    for folders in ("first", "second"), ("second", "first"):
        assert evaluate(*(root / name for name in folders))["dice"].tolist() == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        ([0, 1, 2, 4], ""),
        ([0, 2, 3], ""),
        ([0, 128, 255], ""),
        ([0, 128, 255], "--labels cup=100-150 disc=200-255"),
        ([0, 100], ""),
        ([[0, 0, 0], [255, 0, 0], [0, 0, 255]], ""),
        ([[255] * 3, [255, 0, 0], [0, 0, 255]], "--labels background=white vein=blue artery=red"),
    ],
)
def test_perfect_masks_score_1_against_the_originals_that_were_renumbered(root, table, flags):
    originals = write_masks(root / "masks", table)
    predictions = converted(root, flags)
    [stored] = root.glob("nnUNet_raw/*/labelsTr")
    for folders in (originals, predictions), (originals, stored), (stored, predictions), (predictions, originals):
        assert list(dice_by_label(*folders).values()) == [1] * (len(table) - 1)


def test_a_folds_validation_is_described_by_its_run(root):
    originals = write_masks(root / "masks", [0, 1, 2, 4])
    (root / "run/fold_0").mkdir(parents=True)
    validation = converted(root).rename(root / "run/fold_0/validation")
    (validation / "dataset.json").rename(root / "run/dataset.json")
    assert dice_by_label(originals, validation) == {"label_1": 1, "label_2": 1, "label_4": 1}


@pytest.mark.parametrize(
    ("labels", "names"),
    [({"a": 2, "b": 3}, ["a", "b"]), ({"x": 2, "y": 3}, ["x", "y"]), ({"inner": 3, "background": [0, 2]}, ["inner"])],
)
def test_labels_give_the_references_values_and_predictions_are_translated(root, labels, names):
    originals = write_masks(root / "masks", [0, 2, 3])
    assert dice_by_label(originals, converted(root, "--labels a=2 b=3"), labels=labels) == dict.fromkeys(names, 1)


def test_labels_match_by_name_where_the_original_values_are_unknown(root):
    predictions = write_masks(root / "out", [0, 1, 2, 3], labels={"a": 1, "b": 2, "c": 3})
    originals = write_masks(root / "masks", [0, 4, 2, 1])
    with pytest.raises(InputError, match="has the value 4"):
        evaluate(originals, predictions)
    assert dice_by_label(originals, predictions, labels={"a": 4, "b": 2, "c": 1}) == {"a": 1, "b": 1, "c": 1}


def test_two_data_sets_that_number_the_same_names_differently(root):
    references = write_masks(root / "first", [0, 1, 2], labels={"liver": 1, "left kidney": 2})
    predictions = write_masks(root / "second", [0, 2, 1], labels={"Left_Kidney": 1, "Liver": 2})
    assert dice_by_label(references, predictions) == {"left kidney": 1, "liver": 1}
    assert dice_by_label(references, predictions, labels={"organ": 2, "background": [0, 1]}) == {"organ": 1}


def test_other_names_are_refused_until_labels_says_to_go_by_value(root):
    references = write_masks(root / "first", [0, 1, 2], labels={"liver": 1, "kidney": 2})
    predictions = write_masks(root / "second", [0, 1, 2], labels={"Leber": 1, "Niere": 2})
    with pytest.raises(InputError, match="can't be matched by name"):
        evaluate(references, predictions)
    assert dice_by_label(references, predictions, labels={"a": 1, "b": 2}) == {"a": 1, "b": 1}


def test_values_that_may_be_originals_or_labels_are_refused(root):
    write_masks(root / "masks", [0, 2, 3])
    predictions = converted(root)
    with pytest.raises(InputError, match="may hold the label values"):
        evaluate(write_masks(root / "only_2", [0, 2]), predictions)


@pytest.mark.parametrize("table", [[0, 1, 2, 4], [0, 128, 255], [0, 2], [[0, 0, 0], [255, 0, 0], [0, 0, 255]]])
def test_undescribed_folders_that_each_have_a_value_of_their_own_are_refused(root, table):
    with pytest.raises(InputError, match="may number their classes differently"):
        evaluate(write_masks(root / "masks", table), write_masks(root / "out", range(len(table))))


def test_labels_can_give_a_class_a_value_for_each_side(root):
    folders = write_masks(root / "masks", [0, 1, 2, 4]), write_masks(root / "out", range(4))
    assert dice_by_label(*folders, labels={"a": 1, "b": 2, "c": [3, 4]}) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("foreground", [128, [255, 0, 0]])
def test_a_single_class_is_the_same_on_both_sides(root, foreground):
    references = write_masks(root / "masks", [np.multiply(foreground, 0), foreground])
    assert list(dice_by_label(references, write_masks(root / "out", [0, 1])).values()) == [1]


def test_a_class_that_no_prediction_has_is_missed(root):
    scores = evaluate(write_masks(root / "masks", range(4)), write_masks(root / "out", range(4), classes=2))
    assert set(scores[scores["label"] == "3"]["outcome"]) == {"missed"}


def test_class_numbers_dont_vanish_below_a_threshold(root):
    folders = write_masks(root / "masks", [0, 128, 255]), write_masks(root / "out", range(3))
    with pytest.raises(InputError, match="undeclared label 1, 2"):
        evaluate(*folders, labels={"cup": "100-150", "disc": "200-255"})


def test_a_gif_reference_is_a_case(root):
    for name in ("a.png", "b.gif"):
        write_picture(root / "masks" / name, disc() * np.uint8(255))
        write_picture(root / f"out/{name[0]}.png", disc().astype(np.uint8))
    assert evaluate(root / "masks", root / "out")[["case", "dice"]].to_numpy().tolist() == [["a", 1], ["b", 1]]


@pytest.mark.parametrize("name", ["9.jp2", "9.npy", "9.ppm.gz", "9", "9/more.png"])
def test_a_reference_that_cant_be_scored_is_not_passed_over(root, name):
    folders = write_masks(root / "masks", [0, 1]), write_masks(root / "out", [0, 1])
    for harmless in ("notes.txt", "README", "Thumbs.db", "0.xcf"):
        (root / "masks" / harmless).touch()
    assert len(evaluate(*folders)) == 5
    (root / "masks" / name).parent.mkdir(exist_ok=True)
    (root / "masks" / name).touch()
    with pytest.raises(InputError, match=r"masks.9.*can't be read|no prediction for 1 of the 6 cases: 9"):
        evaluate(*folders)


def test_predictions_may_lie_inside_the_references_folder(root):
    assert len(evaluate(write_masks(root / "masks", [0, 1]), write_masks(root / "masks/out", [0, 1]))) == 5


def test_a_palettes_white_keeps_its_index_among_colours(root):
    for seed in range(5):
        write_palette(root / f"masks/{seed}.png", disc(seed) * (1 + seed % 2), [[0] * 3, [255] * 3, [255, 0, 0]])
    assert dice_by_label(root / "masks", converted(root, "--labels a=1 b=2")) == {"a": 1, "b": 1}

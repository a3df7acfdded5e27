"""`evaluate` scores each structure as it was drawn, whatever overlaps it."""

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import ORIGIN, SPACING, scan, series_tags, write_series
from helpers import dice, write_volume

from nnunet_ext import evaluate
from nnunet_ext._utils.storage import write_json
from nnunet_ext.imaging.dicom.derived import Segment
from nnunet_ext.imaging.dicom.rtstruct import write_rtstruct
from nnunet_ext.imaging.dicom.search import search
from nnunet_ext.imaging.dicom.seg import write_seg

SHAPE = (4, 12, 16)
VOXEL_ML = np.prod(SPACING) / 1000
LABELS = {"background": 0, "liver": 1, "tumor": 2}


def make_box(rows, columns):
    mask = np.zeros(SHAPE, bool)
    mask[1:3, slice(*rows), slice(*columns)] = True
    return mask


LIVER = make_box((1, 11), (1, 11))
TUMOR, SHIFTED_TUMOR = make_box((3, 7), (3, 7)), make_box((5, 9), (4, 9))
NEIGHBOR = make_box((3, 7), (10, 14))
"""A quarter of it lies in the liver."""


def write_files(directory, structures):
    for name, mask in structures.items():
        write_volume(directory / f"case/{name}.nii.gz", mask.astype(np.uint8), tuple(SPACING), tuple(ORIGIN))


def write_layers(directory, structures):
    volume = sitk.GetImageFromArray(np.stack(list(structures.values()), -1).astype(np.uint8), isVector=True)
    volume.SetSpacing(tuple(SPACING))
    volume.SetOrigin(tuple(ORIGIN))
    for index, name in enumerate(structures):
        for key, value in {"Name": name, "Layer": index, "LabelValue": 1}.items():
            volume.SetMetaData(f"Segment{index}_{key}", str(value))
    directory.mkdir()
    sitk.WriteImage(volume, directory / "case.seg.nrrd")


def write_dicom(directory, structures, write_mask):
    """The series is written once, among the references."""
    series_directory = directory.parent / "reference/ct"
    if not series_directory.exists():
        write_series(series_directory, scan(0), **series_tags("P0"))
    [series] = search(sorted(series_directory.iterdir())).series
    bits = sum(mask.astype(np.uint8) << index for index, mask in enumerate(structures.values()))
    values = range(2 ** len(structures))
    segments = [Segment(name, [v for v in values if v >> index & 1]) for index, name in enumerate(structures)]
    directory.mkdir(exist_ok=True)
    write_mask(bits, segments, series, "model", directory / "case.dcm")


def write_seg_file(directory, structures):
    write_dicom(directory, structures, write_seg)


def write_rtstruct_file(directory, structures):
    write_dicom(directory, structures, write_rtstruct)


def write_label_map(directory, structures, labels=LABELS):
    """Later structures cover earlier ones."""
    label_map = np.zeros(SHAPE, np.uint8)
    for value, mask in enumerate(structures.values(), 1):
        label_map[mask] = value
    write_volume(directory / "case.nii.gz", label_map, tuple(SPACING), tuple(ORIGIN))
    write_json(directory / "dataset.json", {"labels": labels})


def score_by_label(root, **options):
    return evaluate(root / "reference", root / "prediction", **options).set_index("label")


def assert_scores(row, reference, prediction):
    expected = dice(reference, prediction), reference.sum() * VOXEL_ML, prediction.sum() * VOXEL_ML
    assert (row["dice"], row["reference_volume"], row["predicted_volume"]) == pytest.approx(expected)


@pytest.mark.parametrize("write", [write_files, write_layers, write_seg_file, write_rtstruct_file])
def test_equal_livers_score_1_whatever_their_tumors(root, write):
    write(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    write(root / "prediction", {"liver": LIVER, "tumor": SHIFTED_TUMOR})
    scores = score_by_label(root)
    assert_scores(scores.loc["liver"], LIVER, LIVER)
    assert_scores(scores.loc["tumor"], TUMOR, SHIFTED_TUMOR)
    assert scores.loc["liver", "hd95"] == 0


def test_a_structure_that_was_drawn_with_a_hole_keeps_it(root):
    write_files(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    write_files(root / "prediction", {"liver": LIVER & ~TUMOR, "tumor": TUMOR})
    assert_scores(score_by_label(root).loc["liver"], LIVER, LIVER & ~TUMOR)


def test_a_structure_may_be_covered_by_others_and_belong_to_two_classes(root):
    write_files(root / "reference", {"liver": LIVER & ~TUMOR, "tumor": TUMOR})
    write_files(root / "prediction", {"liver": LIVER & ~SHIFTED_TUMOR, "tumor": SHIFTED_TUMOR})
    scores = score_by_label(root, labels={"organ": ["liver", "tumor"], "liver": "liver", "tumor": "tumor"})
    assert_scores(scores.loc["organ"], LIVER, LIVER)
    assert_scores(scores.loc["liver"], LIVER & ~TUMOR, LIVER & ~SHIFTED_TUMOR)


@pytest.mark.parametrize("labels", [None, {"liver": "liver"}])
@pytest.mark.parametrize("writers", [(write_files, write_label_map), (write_label_map, write_files)])
def test_a_nested_structure_of_a_label_map_counts_for_the_structure_around_it(root, writers, labels):
    writers[0](root / "reference", {"liver": LIVER, "tumor": TUMOR})
    writers[1](root / "prediction", {"liver": LIVER, "tumor": SHIFTED_TUMOR})
    scores = score_by_label(root, labels=labels)
    assert_scores(scores.loc["liver"], LIVER, LIVER)
    assert list(scores.index) == list(labels or ["liver", "tumor"])
    if not labels:
        assert_scores(scores.loc["tumor"], TUMOR, SHIFTED_TUMOR)


def test_a_label_map_gets_no_credit_for_a_missed_or_misplaced_tumor(root):
    write_files(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    outside = make_box((3, 7), (12, 15))
    write_label_map(root / "prediction", {"liver": LIVER, "tumor": outside})
    scores = score_by_label(root)
    assert_scores(scores.loc["tumor"], TUMOR, outside)
    assert_scores(scores.loc["liver"], LIVER, LIVER | outside)


def test_the_best_possible_label_map_scores_1_against_a_partial_overlap(root):
    for write, side in (write_files, "reference"), (write_label_map, "prediction"):
        write(root / side, {"liver": LIVER, "tumor": NEIGHBOR})
    scores = score_by_label(root)
    assert_scores(scores.loc["liver"], LIVER, LIVER)
    assert_scores(scores.loc["tumor"], NEIGHBOR, NEIGHBOR)


def test_a_prediction_that_leaks_into_a_neighbor_does_not_extend_the_reference(root):
    for write, side in (write_label_map, "reference"), (write_files, "prediction"):
        write(root / side, {"liver": LIVER, "tumor": NEIGHBOR})
    assert_scores(score_by_label(root).loc["liver"], LIVER & ~NEIGHBOR, LIVER)


@pytest.mark.parametrize("labels", [None, {"liver": "liver"}])
def test_a_seg_from_a_model_without_regions_scores_like_its_label_map(root, labels):
    write_rtstruct_file(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    write_seg_file(root / "prediction", {"liver": LIVER & ~SHIFTED_TUMOR, "tumor": SHIFTED_TUMOR})
    write_json(root / "prediction/dataset.json", {"labels": LABELS})
    assert_scores(score_by_label(root, labels=labels).loc["liver"], LIVER, LIVER)


def test_regions_are_matched_with_structures_by_name(root):
    write_files(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    regions = {"background": 0, "liver": [1, 2], "tumor": [2]}
    write_label_map(root / "prediction", {"liver": LIVER, "tumor": SHIFTED_TUMOR}, regions)
    scores = score_by_label(root)
    assert_scores(scores.loc["liver"], LIVER, LIVER)
    assert_scores(scores.loc["tumor"], TUMOR, SHIFTED_TUMOR)


@pytest.mark.parametrize("write", [write_files, write_label_map])
def test_the_ignored_area_of_the_reference_is_not_scored(root, write):
    write(root / "reference", {"liver": LIVER, "tumor": TUMOR, "ignore": NEIGHBOR})
    if write is write_label_map:
        write_json(root / "reference/dataset.json", {"labels": LABELS | {"ignore": 3}})
    write_files(root / "prediction", {"liver": LIVER | NEIGHBOR, "tumor": TUMOR})
    assert_scores(score_by_label(root).loc["liver"], LIVER & ~NEIGHBOR, LIVER & ~NEIGHBOR)


@pytest.mark.parametrize("labels", [None, {"liver": "liver"}])
def test_a_label_map_without_names_is_scored_by_the_segment_numbers(root, labels):
    write_seg_file(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    write_label_map(root / "prediction", {"liver": LIVER, "tumor": SHIFTED_TUMOR})
    (root / "prediction/dataset.json").unlink()
    assert_scores(score_by_label(root, labels=labels).loc["liver"], LIVER, LIVER)


def test_a_predicted_tumor_counts_as_liver_although_it_hides_all_of_it(root):
    write_files(root / "reference", {"liver": LIVER, "tumor": TUMOR})
    write_label_map(root / "prediction", {"liver": LIVER, "tumor": LIVER})
    scores = evaluate(root / "reference", root / "prediction")
    assert scores["dice"].tolist() == pytest.approx([1, dice(TUMOR, LIVER)])

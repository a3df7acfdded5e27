import shutil

import numpy as np
import pytest
from dicom_files import ORIGIN, SPACING, scan, series_tags, write_contours, write_series
from helpers import write_volume

from nnunet_ext import evaluate
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.derived import Segment
from nnunet_ext.imaging.dicom.rtstruct import write_rtstruct
from nnunet_ext.imaging.dicom.search import search
from nnunet_ext.imaging.dicom.seg import write_seg


def box(*slices):
    labels = np.zeros((4, 12, 16), np.uint8)
    labels[list(slices), 2:6, 3:7] = 1
    return labels


@pytest.fixture
def series(root):
    """Two patients' scans, with contours on slice 1 in files of one name. A prediction on slices 1 and 3 scores 2/3."""
    found = []
    (root / "predictions").mkdir()
    for number in range(2):
        tags = series_tags(f"P{number}")
        found += search(write_series(root / f"export/{number}/ct", scan(number), **tags)).series
        boxes = {"Couch": [(0, 0, 1, 0, 15)], "GTV-1": [(1, 2, 5, 3, 6)]}
        write_contours(root / f"export/{number}/RS.Müller.dcm", boxes, tags)
    return found


@pytest.mark.parametrize("write", [None, write_seg, write_rtstruct])
def test_contours_are_paired_with_predictions_by_their_series(root, series, write):
    for each, labels in zip(series, (box(1), box(1, 3)), strict=True):
        if write:
            write(labels, [Segment("tumour", [1])], each, "model", root / f"predictions/{labels.sum()}.dcm")
        else:
            write_volume(root / f"predictions/{each.name}.nii.gz", labels, tuple(SPACING), tuple(ORIGIN))
    write_json(root / "predictions/dataset.json", {"labels": {"background": 0, "tumour": 1}})
    scores = evaluate(
        root / "export", root / "predictions", labels={"tumour": ["GTV-1", "tumour"][: 2 if write else 1]}
    )
    assert scores["case"].tolist() == [each.name for each in series]
    assert scores["dice"].tolist() == pytest.approx([1, 2 / 3])


def test_two_segs_need_no_series_but_contours_do(root, series):
    (root / "segs").mkdir()
    write_seg(box(1), [Segment("GTV-1", [1])], series[0], "rater", root / "segs/a.dcm")
    write_seg(box(1, 3), [Segment("GTV 1", [1])], series[0], "model", root / "predictions/b.dcm")
    [row] = evaluate(root / "segs", root / "predictions").to_dict("records")
    assert (row["dice"], row["hd95"]) == pytest.approx((2 / 3, 2 * SPACING[2]))
    for folder in ("export/0/ct", "export/1"):
        shutil.rmtree(root / folder)
    with pytest.raises(InputError, match="Put its series into the references' folder"):
        evaluate(root / "export", root / "predictions", labels={"GTV-1": "GTV-1"})


def test_a_seg_equals_its_numbered_twin_of_the_same_name(root, series):
    labels = box(1) + 2 * box(2)
    write_seg(labels, [Segment("a", [1]), Segment("b", [2])], series[0], "model", root / "predictions/liver.dcm")
    write_volume(root / "twins/liver_seg.nrrd", labels, tuple(SPACING), tuple(ORIGIN))
    scores = evaluate(root / "twins", root / "predictions")
    assert scores[["label", "dice"]].to_numpy().tolist() == [["a", 1], ["b", 1]]


def test_predictions_inside_the_references_folder_are_no_references(root, series):
    (root / "export/out").mkdir()
    for each in series:
        write_seg(box(1, 3), [Segment("GTV-1", [1])], each, "model", root / f"export/out/{each.name}.dcm")
    scores = evaluate(root / "export", root / "export/out", labels={"GTV-1": "GTV-1"})
    assert scores["dice"].tolist() == pytest.approx([2 / 3] * 2)


@pytest.mark.parametrize("has_series", [False, True])
def test_a_grid_past_the_voxel_limit_is_rejected(root, series, has_series, monkeypatch):
    (root / "segs").mkdir()
    for directory in ("segs", "predictions"):
        write_seg(box(1, 3), [Segment("GTV-1", [1])], series[0], "model", root / directory / "a.dcm")
    if has_series:
        shutil.copytree(root / "export/0/ct", root / "segs/ct")
    monkeypatch.setattr("nnunet_ext.imaging.image.MAX_VOXELS", 500)
    with pytest.raises(InputError, match="voxels, past the limit of 500"):
        evaluate(root / "segs", root / "predictions")


def test_an_empty_structure_is_a_miss_in_a_prediction_and_an_error_in_a_reference(root, series):
    for index, each in enumerate(series):
        tags = series_tags(f"P{index}") | {"SeriesInstanceUID": each.header.series}
        write_contours(root / f"predictions/{index}.dcm", {"GTV-1": [(1, 2, 5, 3, 6)][index:]}, tags)
    labels = {"GTV-1": "GTV-1"}
    assert evaluate(root / "export", root / "predictions", labels=labels)["dice"].tolist() == [1, 0]
    with pytest.raises(InputError, match="lists 'GTV-1' without contours"):
        evaluate(root / "predictions", root / "export", labels=labels)


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_overlapping_structures_are_scored_as_drawn(root, series, write):
    labels = box(1, 2) + box(2)
    for index, each in enumerate(series):
        tags = series_tags(f"P{index}") | {"SeriesInstanceUID": each.header.series}
        liver, tumor = [(1, 2, 5, 3, 6), (2, 2, 5, 3, 6)], [(1, 2, 3, 3, 6)]
        write_contours(root / f"export/{index}/RS.Müller.dcm", {"liver": liver, "tumor": tumor}, tags)
        write(labels, [Segment("liver", [1, 2]), Segment("tumor", [2])], each, "model", root / f"predictions/{index}")
    scores = evaluate(root / "export", root / "predictions")
    assert scores[["label", "dice"]].to_numpy().tolist() == [["liver", 1], ["tumor", 0]] * 2

"""Radiographs and ultrasound images through `convert` and `evaluate`."""

import highdicom
import numpy as np
import PIL.Image
import pydicom
import pytest
from dicom_files import scan, series_tags, write_contours, write_image_2d, write_series
from helpers import load, snapshot, write_picture
from pydicom.sr.codedict import codes

from nnunet_ext import convert_dicom, convert_folder, evaluate
from nnunet_ext.errors import InputError


def make_pixels(seed):
    return np.random.default_rng(seed).integers(0, 4096, (12, 16), dtype=np.uint16)


def make_mask(seed):
    mask = np.zeros((12, 16), np.uint8)
    mask[2:8, 1 : 4 + seed] = 1
    return mask


def read_png(directory, pattern):
    [path] = directory.glob(pattern)
    return np.asarray(PIL.Image.open(path))


@pytest.mark.parametrize("has_table", [False, True])
def test_radiographs_pair_with_masks_of_their_file_names(root, has_table):
    rows = ["image,mask"]
    for index in range(6):
        tags = {"PatientID": f"P{min(index, 4)}", "Modality": ("CR", "DX")[index % 2]}
        write_image_2d(root / f"images/Erika{index}.dcm", make_pixels(index), **tags)
        write_picture(root / f"masks/Erika{index}_mask.png", make_mask(index) * np.uint8(255))
        rows.append(f"Erika{index}.dcm,Erika{index}_mask.png")
    (root / "cases.csv").write_text("\n".join(rows))
    table = root / "cases.csv" if has_table else None
    directory = convert_folder(root / "images", root / "masks", 1, cases=table).folder
    assert np.array_equal(read_png(directory, "imagesTr/P3_*"), make_pixels(3))
    assert np.array_equal(read_png(directory, "labelsTr/P3_*"), make_mask(3))
    groups = sorted(case["group"] for case in load(directory / "cases.json").values())
    assert groups == ["P0", "P1", "P2", "P3", "P4", "P4"]
    assert load(directory / "dataset.json")["channel_names"] == {"0": "DX"}
    assert not any(b"Erika" in (content or b"") for content in snapshot(directory).values())


def test_a_mask_names_one_frame_of_an_ultrasound_clip(root):
    for index in range(5):
        frames = np.stack([make_pixels(3 * index + frame) for frame in range(3)])
        write_image_2d(root / f"images/clip{index}", frames, Modality="US", PatientID=f"P{index}", NumberOfFrames=3)
        write_picture(root / f"masks/clip{index}_frame02.png", make_mask(index))
    directory = convert_folder(root / "images", root / "masks", 1).folder
    assert np.array_equal(read_png(directory, "imagesTr/P3_*_frame02_0000.png"), make_pixels(10))
    (root / "masks/clip0_frame02.png").rename(root / "masks/clip0.png")
    with pytest.raises(InputError, match=r"fits 3 .*_frame01"):
        convert_folder(root / "images", root / "masks", 2)


def write_seg_2d(path, image_path, mask):
    source = pydicom.dcmread(image_path)
    del source.FrameOfReferenceUID
    source.update(dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"), ""))
    source.update({"StudyTime": "", "PatientOrientation": ["L", "F"]})
    segment = highdicom.seg.SegmentDescription(1, "lung", codes.SCT.Tissue, codes.SCT.Lung, "MANUAL")
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    path.parent.mkdir(exist_ok=True)
    highdicom.seg.Segmentation([source], mask, "BINARY", [segment], *identity).save_as(path)


def test_a_seg_finds_its_radiograph_among_those_of_its_series(root):
    for index in range(5):
        tags = series_tags(f"P{index}")
        write_image_2d(root / f"export/lateral{index}", make_pixels(10 + index), **tags)
        frontal = write_image_2d(root / f"export/frontal{index}", make_pixels(index), **tags)
        write_seg_2d(root / f"export/seg{index}", frontal, make_mask(index))
        write_seg_2d(root / f"predictions/{index}", frontal, make_mask(index))
    directory = convert_dicom(root / "export", 1).folder
    assert np.array_equal(read_png(directory, "imagesTr/P3_*"), make_pixels(3))
    assert np.array_equal(read_png(directory, "labelsTr/P3_*"), make_mask(3))
    for predictions in root / "predictions", directory / "labelsTr":
        assert evaluate(root / "export", predictions)["dice"].tolist() == [1] * 5


def test_a_2d_image_among_volumes_needs_no_mask(root):
    for index in range(5):
        tags = series_tags(f"P{index}")
        write_series(root / f"export/{index}", scan(index), **tags)
        write_contours(root / f"export/{index}/rs", {"organ": [(1, 2, 5, 8, 12)]}, tags)
    write_image_2d(root / "export/radiograph", make_pixels(0), PatientID="P9")
    assert len(convert_dicom(root / "export", 1).dataset.cases) == 5

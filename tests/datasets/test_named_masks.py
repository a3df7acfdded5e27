"""Slicer's segmentations, and a file for each structure."""

import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import command, disc, load, photograph, read_volume, write_picture, write_volume

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError

SHAPE = (4, 20, 24)
LIVER, TUMOUR = np.zeros((2, *SHAPE), bool)
LIVER[1:, 3:15, 4:20] = TUMOUR[1:3, 6:9, 5:9] = True
TRUTH = LIVER.astype(np.uint8) + TUMOUR


def write_segmentation(path, segments, *, layers=False, change=lambda volume: volume):
    """As Slicer saves (name, mask) pairs: in one layer, numbered in their order, or in a layer each."""
    if layers:
        volume = sitk.GetImageFromArray(np.stack([mask for _, mask in segments], -1).astype(np.uint8), isVector=True)
    else:
        volume = sitk.GetImageFromArray(np.uint8(sum(value * mask for value, (_, mask) in enumerate(segments, 1))))
    volume.SetSpacing((0.8, 0.8, 3.0))
    volume.SetOrigin((1.0, 2.0, 3.0))
    volume = change(volume)
    for index, (name, _) in enumerate(segments):
        volume.SetMetaData(f"Segment{index}_Name", name)
        if layers != "old":
            volume.SetMetaData(f"Segment{index}_Layer", str(index if layers else 0))
            volume.SetMetaData(f"Segment{index}_LabelValue", str(1 if layers else index + 1))
    path.parent.mkdir(exist_ok=True)
    sitk.WriteImage(volume, str(path))


SEGMENTS = [("liver", LIVER & ~TUMOUR), ("tumour", TUMOUR)]


@pytest.fixture
def slicer(root):
    """Five cases, of which the last two number the same names the other way round."""
    for number in range(5):
        write_volume(root / f"images/c{number}.nrrd", photograph(number, SHAPE))
        write_segmentation(root / f"masks/c{number}.seg.nrrd", SEGMENTS[:: 1 if number < 3 else -1])
    return root


def convert(root, flags=""):
    """The labels' names and the masks."""
    command(f"convert folder {root}/images {root}/masks -d 1 {flags}")
    [raw] = root.glob("nnUNet_raw/Dataset001*")
    return list(load(raw / "dataset.json")["labels"])[1:], [
        read_volume(path) for path in sorted(raw.glob("labelsTr/*"))
    ]


def dice_by_label(*folders, **options):
    return evaluate(*folders, **options).groupby("label")["dice"].min().to_dict()


def test_segments_are_matched_by_their_names(slicer):
    names, masks = convert(slicer)
    assert names == ["liver", "tumour"] and np.array_equal(masks, [TRUTH] * 5)


def test_a_number_that_has_two_names_is_refused(slicer):
    with pytest.raises(InputError, match="give the number 1 to liver and to tumour"):
        convert(slicer, "--labels liver=1 tumour=2")


@pytest.mark.parametrize(
    ("flags", "expected_names", "expected"),
    [("tumour", ["tumour"], TUMOUR), ("organ=Liver organ=tum*", ["organ"], LIVER)],
)
def test_labels_choose_and_merge_segments(slicer, flags, expected_names, expected):
    names, masks = convert(slicer, f"--labels {flags}")
    assert names == expected_names and np.array_equal(masks, [expected] * 5)


@pytest.mark.parametrize(
    "options",
    [
        {"layers": True},
        {"layers": "old"},
        {"change": lambda volume: volume[4:20, 3:15, 1:]},
        {"change": lambda volume: sitk.DICOMOrient(volume[2:, 1:, :], "SAR")},
    ],
    ids=["layers", "before version 4.11", "cropped", "cropped and in another order"],
)
def test_however_slicer_stored_them(slicer, options):
    segments = [("liver", LIVER), ("tumour", TUMOUR)] if "layers" in options else SEGMENTS
    write_segmentation(slicer / "masks/c1.seg.nrrd", segments, **options)
    assert np.array_equal(convert(slicer)[1], [TRUTH] * 5)


@pytest.mark.parametrize(("origin", "message"), [((1.4, 2, 3), "don't coincide"), ((9, 2, 3), "reaches beyond")])
def test_a_segmentation_of_another_scan_is_refused(slicer, origin, message):
    write_segmentation(slicer / "masks/c1.seg.nrrd", SEGMENTS, change=lambda volume: volume.SetOrigin(origin) or volume)
    with pytest.raises(InputError, match=f"c1.seg.nrrd.*{message}"):
        convert(slicer)


def test_a_segment_that_nobody_drew_isnt_background_unless_the_user_says_so(slicer):
    write_segmentation(slicer / "masks/c1.seg.nrrd", [("liver", LIVER), ("background", ~LIVER)])
    with pytest.raises(InputError, match=r"c1.seg.nrrd: has no structure 'tumour'"):
        convert(slicer)
    assert np.array_equal(convert(slicer, "--labels liver tumour tumour=none")[1][1], LIVER)


def test_a_mask_without_names_takes_those_of_the_others_if_they_agree(slicer):
    (slicer / "masks/c1.seg.nrrd").unlink()
    write_volume(slicer / "masks/c1.nii.gz", TRUTH)
    with pytest.raises(InputError, match=r"c1.nii.gz: has no names"):
        convert(slicer)
    for number in (3, 4):
        write_segmentation(slicer / f"masks/c{number}.seg.nrrd", SEGMENTS)
    assert np.array_equal(convert(slicer)[1], [TRUTH] * 5)


def test_evaluate_matches_segments_by_name(slicer):
    for number in range(5):
        write_segmentation(slicer / f"second/c{number}.seg.nrrd", [("Tumour", TUMOUR), ("liver", LIVER & ~TUMOUR)])
    assert dice_by_label(slicer / "masks", slicer / "second") == {"liver": 1, "tumour": 1}
    for number in range(5):
        write_segmentation(slicer / f"second/c{number}.seg.nrrd", [("Leber", LIVER & ~TUMOUR), ("tumour", TUMOUR)])
    with pytest.raises(InputError, match="No prediction has the structure 'liver'"):
        evaluate(slicer / "masks", slicer / "second")
    assert dice_by_label(slicer / "masks", slicer / "second", labels={"a": ["liver", "Leber"]}) == {"a": 1}


def test_predictions_score_against_the_segments_that_their_classes_were_made_from(slicer):
    convert(slicer, "--labels lesion=tumour organ=liver")
    [stored] = slicer.glob("nnUNet_raw/*/labelsTr")
    assert dice_by_label(slicer / "masks", stored) == {"lesion": 1, "organ": 1}
    assert dice_by_label(slicer / "masks", stored, labels={"lesion": "tumour"}) == {"lesion": 1}
    with pytest.raises(InputError, match="has no names"):
        evaluate(slicer / "masks", shutil.copytree(stored, slicer / "undescribed"))


class TestAFileForEachStructure:
    @pytest.fixture(autouse=True)
    def folders(self, root):
        for number in range(5):
            write_volume(root / f"images/c{number}.nii.gz", photograph(number, SHAPE))
            write_volume(root / f"masks/c{number}/liver.nii.gz", LIVER * np.uint8(255))
            write_volume(root / f"masks/c{number}/tumour.nrrd", TUMOUR * np.uint8(1))

    def test_the_smaller_structure_wins_an_overlap(self, root):
        names, masks = convert(root)
        assert names == ["liver", "tumour"] and np.array_equal(masks, [TRUTH] * 5)
        assert dice_by_label(root / "masks", next(root.glob("nnUNet_raw/*/labelsTr"))) == {"liver": 1, "tumour": 1}

    @pytest.mark.parametrize(("mask", "message"), [(TRUTH, "should hold one structure"), (TRUTH[1:], "size 24x20x3")])
    def test_a_file_that_is_no_structure_of_its_image_is_refused(self, root, mask, message):
        write_volume(root / "masks/c2/liver.nii.gz", mask)
        with pytest.raises(InputError, match=f"liver.nii.gz.*{message}"):
            convert(root)


def test_a_table_names_a_picture_for_each_structure(root):
    rows = ["image,mask_disc,mask_cup"]
    for number in range(5):
        write_picture(root / f"images/{number}.png", photograph(number))
        write_picture(root / f"masks/{number}_OD.jpg", disc(number, radius=20) * np.uint8(255), quality=95)
        write_picture(root / f"masks/{number}_OC.png", disc(number))
        rows.append(f"{number}.png,{number}_OD.jpg,{f'{number}_OC.png' if number else ''}")
    (root / "cases.csv").write_text("\n".join(rows))
    names, masks = convert(root, f"--cases {root}/cases.csv --labels disc cup cup=none")
    assert names == ["disc", "cup"] and np.array_equal(masks[0], disc(0, radius=20))
    assert np.array_equal(masks[3], 1 * disc(3, radius=20) + disc(3))

"""A binary mask with soft edges stays binary, and a mask of several classes keeps them."""

import numpy as np
import PIL.Image
import pytest
from helpers import disc, load, photograph, write_picture
from scipy import ndimage

from nnunet_ext.datasets.sources import folder
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.errors import InputError, on_command_line
from nnunet_ext.imaging.classes import class_codes, split_assignments

COLOURS = np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]])


def parse_labels(words):
    with on_command_line():
        return class_codes(split_assignments(words))


def convert(root, savers, truths, labels=None):
    """Save each truth through the savers in turn. Returns the label names and the converted masks."""
    (root / "masks").mkdir()
    for number, truth in enumerate(truths):
        write_picture(root / f"images/{number}.png", photograph(number, truth.shape))
        picture, ending = savers[number % len(savers)](truth)
        picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        picture.save(root / f"masks/{number}.{ending}")
    classes = parse_labels(labels.split()) if labels else None
    raw = write_dataset(folder.describe(root / "images", root / "masks", labels=classes), 1).folder
    masks = [np.array(PIL.Image.open(raw / f"labelsTr/{number}.png")) for number in range(len(truths))]
    return list(load(raw / "dataset.json")["labels"]), masks


def values(*table, ending="png", dtype=np.uint8):
    return lambda truth: (np.array(table, dtype=dtype)[truth], ending)


def palette(colours, indices=None, ending="png"):
    def save(truth):
        picture = PIL.Image.fromarray(np.uint8(indices)[truth] if indices else truth)
        picture.putpalette(np.uint8(colours).ravel().tolist())
        return picture, ending

    return save


def blurred(saver, sigma):
    return lambda truth: (
        ndimage.gaussian_filter(saver(truth)[0].astype(float), sigma, axes=(0, 1)).round().astype(np.uint8),
        "png",
    )


def thresholded(root, number):
    return np.array(PIL.Image.open(next(root.glob(f"masks/{number}.*"))).convert("L")) > 127


def binary(count=6):
    return [disc(number).astype(np.uint8) * (number != 2) for number in range(count)]  # the third is empty


def several():
    """Three classes. Every mask lacks one, or is empty."""
    truths = []
    for number in range(6):
        truth = disc(number, (64, 96), 26).astype(np.uint8) + 2 * disc(number, (64, 96), 14).astype(np.uint8)
        truth[4:16, 4:16] = 2
        truths.append(np.where(truth == number, 0, truth).astype(np.uint8) * (number != 5))
    return truths


EXACT_BINARY = {
    "0/1": values(0, 1),
    "0/255": values(0, 255),
    "1-bit": values(False, True, dtype=bool),
    "1-bit TIFF": values(False, True, dtype=bool, ending="tif"),
    "16-bit": values(0, 65535, dtype=np.uint16),
    "float TIFF": values(0, 1, dtype=np.float32, ending="tif"),
    "RGB": values([0] * 3, [255] * 3),
    "opaque RGBA": values([0, 0, 0, 255], [255] * 4),
    "white on transparent white": values([255, 255, 255, 0], [255] * 4),
    "black on transparent": values([0] * 4, [0, 0, 0, 255]),
    "palette": palette([[0, 0, 0], [128, 0, 0]]),
    "palette TIFF": palette([[0, 0, 0], [128, 0, 0]], ending="tif"),
    "palette without colours": palette([[0] * 3] * 2),
}
SOFT_BINARY = {
    "JPEG": values(0, 255, ending="jpg"),
    "RGB JPEG": values([0] * 3, [255] * 3, ending="jpg"),
    "grey-edged": blurred(values(0, 255), 0.7),
    "very blurred": blurred(values(0, 255), 2.5),
}


@pytest.mark.parametrize("name", [*EXACT_BINARY, "red"])
def test_binary_masks(root, name):
    names, masks = convert(root, [EXACT_BINARY.get(name, values(*COLOURS))], binary())
    assert names == ["background", "foreground"] and np.array_equal(masks, binary())


@pytest.mark.parametrize("labels", [None, "lesion=255", "lesion=128-255"])
@pytest.mark.parametrize("name", SOFT_BINARY)
def test_soft_masks_split_at_half_the_range(root, name, labels):
    names, masks = convert(root, [SOFT_BINARY[name]], binary(), labels)
    assert len(names) == 2
    assert all(np.array_equal(mask, thresholded(root, number)) for number, mask in enumerate(masks))


def test_every_kind_of_binary_mask_in_one_folder(root):
    savers = [*EXACT_BINARY.values(), *list(SOFT_BINARY.values())[:3]]
    names, masks = convert(root, savers, binary(len(savers)))
    assert len(names) == 2
    assert np.array_equal(masks[: len(EXACT_BINARY)], binary(len(EXACT_BINARY)))
    assert all(np.array_equal(masks[n], thresholded(root, n)) for n in range(len(EXACT_BINARY), len(savers)))


@pytest.mark.parametrize("colour", [100, 127, (128, 0, 0)])
def test_dim_masks_with_soft_edges_are_binary(root, colour):
    names, masks = convert(root, [blurred(values(np.multiply(colour, 0), colour), 0.7)], binary())
    assert len(names) == 2 and np.mean(np.array(masks) == binary()) > 0.99


def with_pixels(saver, *codes):
    def save(truth):
        picture, ending = saver(truth)
        picture[2, 2 : 2 + len(codes)] = codes
        return picture, ending

    return save


@pytest.mark.parametrize(
    "savers",
    [
        [SOFT_BINARY["grey-edged"]] * 2 + [with_pixels(values(0, 255), 20, 56, 34)],  # a lesion that shrank away
        [SOFT_BINARY["grey-edged"]] * 2 + [with_pixels(values(0, 255), 1, 3, 2)],
        [with_pixels(values(0, 255), 1, 0, 254)],  # once a JPEG
    ],
)
def test_faint_specks_dont_become_classes(root, savers):
    names, masks = convert(root, savers, binary())
    assert len(names) == 2 and masks[2].sum() <= 1


def test_a_thin_class_survives_a_soft_edge_elsewhere(root):
    names, masks = convert(
        root, [with_pixels(values(0, 128, 255), 10, 20, 40, 50, 60)], with_rim(), "wall=128 lumen=255"
    )
    assert len(names) == 3 and np.array_equal(masks, with_rim())


def test_soft_vessels_without_a_flat_area_are_binary(root):
    lines = np.zeros((48, 64), np.uint8)
    lines[np.arange(48), np.arange(48)] = lines[np.arange(48), np.arange(48) + 1] = 1
    names, masks = convert(root, [values(0, 255, ending="jpg")], [lines] * 5)
    assert len(names) == 2 and np.array_equal(masks[0], lines)


@pytest.mark.parametrize(
    ("saver", "labels"),
    [
        (values(0, 1, 2, 3), None),
        (values(0, 1, 2, 255), None),
        (values(0, 85, 170, 255), None),
        (values(0, 240, 250, 255), None),
        (values(0, 1, 2, 65535, dtype=np.uint16), None),
        (values(0, 1, 2, 65535, dtype=np.uint16), "a=1 b=2 ignore=65535"),
        (values(0, 500, 600, 700, dtype=np.uint16), None),
        (values(*COLOURS[[0, 3, 2, 1]]), None),
        (palette(COLOURS), None),
        (palette(COLOURS), "c=3 a=1 b=2"),
        (palette(COLOURS), "a=red b=#00ff00 c=0,0,255"),
        (values(*COLOURS), "a=#FF0000 b=lime c=blue"),
        (values([255] * 3, *COLOURS[1:]), "background=white a=red b=lime c=blue"),
        (values(0, 7, 20, 99), "a=7 b=10-30 c=99"),
    ],
)
def test_several_classes(root, saver, labels):
    names, masks = convert(root, [saver], several(), labels)
    assert len(names) == 4 and np.array_equal(masks, several())


@pytest.mark.parametrize(
    "saver",
    [
        values(0, 85, 170, 255, ending="jpg"),
        blurred(values(0, 85, 170, 255), 0.7),
        blurred(values(*COLOURS[[0, 3, 2, 1]]), 0.7),
        values(*COLOURS[[0, 3, 2, 1]], ending="jpg"),
    ],
)
def test_several_classes_with_soft_edges_get_no_false_rim(root, saver):
    names, masks = convert(root, [saver], several())
    assert len(names) == 4 and np.mean(np.array(masks) == several()) > 0.99
    assert all(set(np.unique(mask)) == set(np.unique(truth)) for mask, truth in zip(masks, several(), strict=True))


@pytest.mark.parametrize("table", [(0, 1, 2), (0, 128, 255)])
def test_a_class_of_two_pixels_in_one_mask_survives(root, table):
    truths = [2 * truth for truth in binary()]
    truths[3][2, 2:4] = 1
    names, masks = convert(root, [values(*table)], truths)
    assert len(names) == 3 and np.array_equal(masks, truths)


def test_masks_of_one_class_each_arent_merged(root):
    truths = [truth * (1 + number % 2) for number, truth in enumerate(binary())]
    assert np.array_equal(convert(root, [values(0, 128, 255)], truths)[1], truths)


def test_ignore_gets_the_highest_value_and_classes_can_be_merged(root):
    names, masks = convert(root, [values(0, 1, 2, 3)], several(), "ignore=1 organ=2 organ=3")
    assert names == ["background", "organ", "ignore"] and np.array_equal(masks, np.uint8([0, 2, 1, 1])[several()])


def with_rim():
    return [ndimage.binary_dilation(truth).astype(np.uint8) + truth for truth in binary()]


@pytest.mark.parametrize(("labels", "table"), [("rim=128 cell=255", [0, 1, 2]), ("cell=255", [0, 1, 1])])
def test_labels_settle_what_a_thin_rim_is(root, labels, table):
    assert np.array_equal(convert(root, [values(0, 128, 255)], with_rim(), labels)[1], np.uint8(table)[with_rim()])


SOFT_SEVERAL = blurred(values(0, 240, 255, 255), 0.7)


def enlarged(truth):
    small = blurred(values(0, 255), 0.8)(truth[::4, ::4])[0]
    return small.repeat(4, 0).repeat(4, 1), "png"


@pytest.mark.parametrize(
    ("savers", "truths", "labels", "message"),
    [
        ([values(0, 128, 255)], with_rim(), None, "128 occurs only as a thin rim"),
        ([values(0, 1, ending="jpg")], binary(), None, "compression has mixed"),
        ([values([255] * 3, [255, 0, 0])], binary(), None, "background is unknown"),
        ([values(0, 85, 170, 255)], several(), "lesion=255", "undeclared label 85, 170"),
        ([values(0, 85, 170, 255, ending="jpg")], several(), "lesion=255", "undeclared label"),
        ([values(*COLOURS)], several(), "a=red b=lime", "undeclared label #0000ff"),
        ([with_pixels(values(0, 255), 1)], binary(), None, "1 occurs only as a thin rim or speck"),
        ([values(0, 255)] * 2 + [values(1, 255)], binary(5), None, "undeclared label 1"),
        ([values([0] * 4, [0, 0, 0, 255], *[[255, 0, 0, 255]] * 2)], several(), None, "whether black is a class"),
        ([values(0, 240, 255, 255)] * 4 + [SOFT_SEVERAL], several(), None, "can't be told from classes"),
        ([values(0, 240, 255, 255)] * 4 + [SOFT_SEVERAL], several(), "a=255", "undeclared label 240"),
        ([enlarged], binary(), None, "can't be told from classes"),
    ],
)
def test_what_is_ambiguous_or_undeclared_is_refused(root, savers, truths, labels, message):
    with pytest.raises(InputError, match=message):
        convert(root, savers, truths, labels)


@pytest.mark.parametrize("labels", ["liver", "a=1 b=1", "a=x1", "a=300,0,0", "a=9-3", "background=0", "a=0"])
def test_bad_labels_are_refused(labels):
    with pytest.raises(InputError, match="--labels"):
        parse_labels(labels.split())

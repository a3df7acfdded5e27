"""A photograph has an EXIF tag, and its mask has none."""

import numpy as np
import PIL.Image
import pytest
from helpers import command, photograph, write_picture
from PIL import ImageOps

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError

EITHER_WAY = [(2, 64), (3, 64), (4, 64), (5, 48), (6, 48), (7, 48), (8, 48)]


def tag(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return exif


def lesion(width):
    mask = np.zeros((48, width), np.uint8)
    mask[3:12, 5:20] = 1
    return mask


def shown(root, stored, orientation):
    write_picture(root / "shown.png", stored, exif=tag(orientation))
    return np.array(ImageOps.exif_transpose(PIL.Image.open(root / "shown.png")))


def convert(root, orientation, mask, flags="", **mask_options):
    """The converted mask of the first photograph, whose stored pixels are 48 high."""
    for seed in range(5):
        write_picture(root / f"images/{seed}.jpg", photograph(seed, (48, max(mask.shape), 3)), exif=tag(orientation))
        write_picture(root / f"masks/{seed}.png", mask, **mask_options)
    command(f"convert folder {root}/images {root}/masks -d 1 {flags}")
    return np.array(PIL.Image.open(next(root.glob("nnUNet_raw/*/labelsTr/0.png"))))


@pytest.mark.parametrize(("orientation", "width"), EITHER_WAY)
def test_a_mask_that_fits_either_way_is_refused(root, orientation, width):
    with pytest.raises(InputError, match=r"0\.png: .*fits either way.*--masks-drawn-on.*Likewise 4 more"):
        convert(root, orientation, lesion(width))


@pytest.mark.parametrize(("orientation", "width"), [*EITHER_WAY, (6, 64), (8, 64)])
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_the_user_says_what_the_masks_were_drawn_on(root, orientation, width, drawn_on):
    expected = shown(root, lesion(width), orientation)
    mask = expected if drawn_on == "upright" else lesion(width)
    assert np.array_equal(convert(root, orientation, mask, f"--masks-drawn-on {drawn_on}"), expected)


def test_a_mask_with_the_same_tag_leaves_no_doubt(root):
    assert np.array_equal(convert(root, 3, lesion(64), exif=tag(3)), shown(root, lesion(64), 3))


def test_a_mask_that_fits_only_upright_leaves_no_doubt(root):
    assert np.array_equal(convert(root, 6, shown(root, lesion(64), 6)), shown(root, lesion(64), 6))


def test_a_tagged_mask_of_an_untagged_photograph_is_refused(root):
    with pytest.raises(InputError, match="fits either way"):
        convert(root, 1, lesion(64), exif=tag(3))


def test_evaluate_asks_too(root):
    write_picture(root / "tagged/a.png", lesion(64), exif=tag(3))
    write_picture(root / "untagged/a.png", lesion(64))
    for folders in (root / "tagged", root / "untagged"), (root / "untagged", root / "tagged"):
        with pytest.raises(InputError, match="fits either way"):
            evaluate(*folders)
        assert evaluate(*folders, masks_drawn_on="stored")["dice"].tolist() == [1]
        assert evaluate(*folders, masks_drawn_on="upright")["dice"].tolist() == [0]

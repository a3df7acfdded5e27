"""Each format gives the pixels that were saved in it."""

import numpy as np
import PIL.Image
import pytest
from helpers import command, disc, load, photograph, read_volume, write_picture, write_volume

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image


def convert(root, flags=""):
    command(f"convert folder {root}/images {root}/masks -d 1 {flags}")
    return next(root.glob("nnUNet_raw/Dataset001*"))


def test_pictures_and_masks_in_the_less_usual_formats(root):
    endings = [("ppm", "pgm"), ("webp", "webp"), ("PPM", "pbm"), ("gif", "gif"), ("jfif", "png")]
    for number, (image, mask) in enumerate(endings):
        write_picture(root / f"images/{number}.{image}", photograph(number), lossless=True)
        write_picture(root / f"masks/{number}.{mask}", disc(number), lossless=True)
    raw = convert(root)
    assert list(load(raw / "dataset.json")["labels"]) == ["background", "foreground"]
    for number, (image, _) in enumerate(endings):
        saved = PIL.Image.open(root / f"images/{number}.{image}").convert("RGB")
        assert np.array_equal(PIL.Image.open(raw / f"imagesTr/{number}_0000.png"), saved)
        assert np.array_equal(PIL.Image.open(raw / f"labelsTr/{number}.png"), disc(number))


def test_a_lossy_webp_mask_has_soft_edges(root):
    write_picture(root / "first/a.webp", disc() * np.uint8(255), quality=50, icc_profile=b"odd")
    write_picture(root / "second/a.webp", disc() * np.uint8(255), lossless=True)
    assert [read_image(root / name / "a.webp").lossy for name in ("first", "second")] == [True, False]
    assert evaluate(root / "first", root / "second")["dice"].tolist() == [1]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P5\n# classes\n3 1\n2\n\0\1\2", [[0, 1, 2]]),
        (b"P2\n3 1\n2\n0 1 2\n", [[0, 1, 2]]),
        (b"P5\n2 1\n4095\n\0\1\x0f\xff", [[1, 4095]]),
        (b"P5\n2 1\n65535\n\0\1\x0f\xff", [[1, 4095]]),
        (b"P6\n1 1\n65535\n\0\1\0\2\1\0", [[[1, 2, 256]]]),
    ],
)
def test_netpbm_values_arent_rescaled(root, content, expected):
    (root / "a.pnm").write_bytes(content)
    assert read_image(root / "a.pnm").pixels.tolist() == expected


@pytest.mark.parametrize("ending", ["gif", "webp", "png"])
def test_an_animation_isnt_taken_for_its_first_frame(root, ending):
    write_picture(
        root / f"a.{ending}", photograph(0), save_all=True, append_images=[PIL.Image.fromarray(photograph(1))]
    )
    with pytest.raises(InputError, match="is an animation"):
        read_image(root / f"a.{ending}")


def test_mhd_files_with_their_raw_data(root):
    for number in range(5):
        write_volume(root / f"images/{number}.mhd", photograph(number, (2, 48, 64)))
        write_volume(root / f"masks/{number}_segmentation.mhd", np.uint8([disc(number)] * 2))
    raw = convert(root)
    assert np.array_equal(read_volume(raw / "imagesTr/3_0000.nii.gz"), photograph(3, (2, 48, 64)))
    assert evaluate(root / "masks", raw / "labelsTr")["dice"].tolist() == [1] * 5
    (root / "images/3.raw").write_bytes((root / "images/3.raw").read_bytes()[:-100])
    with pytest.raises(InputError, match=r"3\.mhd: unreadable"):
        read_image(root / "images/3.mhd")

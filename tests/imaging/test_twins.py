import itertools

import numpy as np
import pytest
from helpers import command, disc, load, photograph, write_picture

from nnunet_ext.imaging import twins
from nnunet_ext.imaging.image import Geometry, Image
from nnunet_ext.imaging.twins import twin_digest

SCAN = np.random.default_rng(0).integers(-1000, 1000, (5, 6, 6), dtype=np.int16)


def of_volume(pixels):
    return twin_digest(Image(pixels, Geometry.aligned([1.0] * pixels.ndim)))


@pytest.mark.parametrize("values_at_once", [1, 80, 1 << 20])
def test_all_48_storage_orders_and_every_number_type_are_twins(values_at_once, monkeypatch):
    expected = of_volume(SCAN)
    monkeypatch.setattr(twins, "_VALUES_AT_ONCE", values_at_once)
    for order, steps in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        stored = SCAN.transpose(order)[:: steps[0], :: steps[1], :: steps[2]]
        assert {of_volume(stored.astype(kind)) for kind in ("i2", ">i4", "f4", "f8")} == {expected}


def test_a_turned_or_mirrored_photograph_is_a_twin():
    picture = photograph(0)
    copies = [np.rot90(side, turns) for side in (picture, picture[::-1]) for turns in range(4)]
    assert len({twin_digest(Image(copy)) for copy in copies}) == 1
    assert twin_digest(Image(picture[..., 0])) == of_volume(picture[None, ..., 0])


def test_doubles_are_twins_of_their_rounded_copies():
    values = np.append(np.random.default_rng(0).normal(size=23), 0).reshape(2, 3, 4)
    assert of_volume(values) == of_volume(np.where(values == 0, -0.0, values).astype(np.float32))


def test_other_images_are_no_twins():
    changed = SCAN.copy()
    changed[2, 3, 4] += 1
    others = [SCAN, changed, np.roll(SCAN, 1, axis=2), SCAN[[1, 0, 2, 3, 4]], SCAN.reshape(6, 5, 6), SCAN[:4]]
    assert len(set(map(of_volume, others))) == len(others)


def test_convert_keeps_a_turned_copy_in_its_original_s_fold(root):
    for number in range(8):
        write_picture(root / f"images/p{number}.png", photograph(number))
        write_picture(root / f"masks/p{number}.png", disc(number))
    write_picture(root / "images/turned.png", np.rot90(photograph(3)))
    write_picture(root / "masks/turned.png", np.rot90(disc(3)))
    assert command(f"convert folder {root}/images {root}/masks -d 1") == 0
    records = load(next(root.glob("nnUNet_raw/*/cases.json")))
    assert records["turned"]["group"] == records["p3"]["group"] != records["p4"]["group"]

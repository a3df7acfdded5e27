"""An image's values must mean what those of the training data did: gray levels, or CT values on the same scale."""

from dataclasses import replace

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from helpers import dice, disc, photograph, write_picture
from threshold_model import make_threshold_model

from nnunet_ext import Predictor, predict_files
from nnunet_ext.errors import InputError
from nnunet_ext.trust.familiarity import Familiar, describe

SHAPE = (120, 160)
LESION = disc(0, SHAPE, 35)


def make_ultrasound():
    gray = np.where(LESION, 200, 40) + np.random.default_rng(0).integers(-10, 10, SHAPE)
    return np.repeat(gray.astype(np.uint8)[..., None], 3, axis=2)


def add_caliper(pixels):
    image = PIL.Image.fromarray(pixels)
    canvas = PIL.ImageDraw.Draw(image)
    for line in (50, 60, 110, 60), (50, 55, 50, 65), (110, 55, 110, 65):
        canvas.line(line, "yellow", 2)
    canvas.text((4, 104), "2.31 cm", "lime")
    return np.array(image)


@pytest.fixture
def gray_predictor():
    return Predictor(make_threshold_model("NaturalImage2DIO"), device="cpu")


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGB"), ("a.jpg", "RGB"), ("a.gif", "RGB"), ("a_0000.png", "RGB"), ("a_0000.png", "RGBA")],
)
def test_a_gray_model_takes_an_image_with_a_colored_caliper(root, gray_predictor, name, mode):
    PIL.Image.fromarray(add_caliper(make_ultrasound())).convert(mode).save(root / name)
    [path] = predict_files(gray_predictor, root / name, root / "out", overlays=True)
    mask = np.array(PIL.Image.open(path))
    [expected] = gray_predictor.predict_arrays([np.array(PIL.Image.open(root / name).convert("L"))])
    assert np.mean(mask == expected) > 0.999 and dice(mask, LESION) > 0.95


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), 1 / 255])
def test_a_gray_model_takes_an_array_with_a_caliper_in_any_range(gray_predictor, scale):
    [mask] = gray_predictor.predict_arrays([add_caliper(make_ultrasound()) * scale])
    assert dice(mask, LESION) > 0.95


COLOR_IMAGES = {
    "photograph": lambda: photograph(0, (*SHAPE, 3)),
    "pale skin": lambda: np.uint8([[225, 205, 195], [150, 130, 120]])[LESION.astype(int)],
    "thin fluorescent fibers on black": lambda: np.uint8([0, 200, 0]) * (np.indices(SHAPE)[0, ..., None] % 40 == 0),
    "Doppler overlay": lambda: np.where(disc(0, SHAPE, 15)[..., None], np.uint8([220, 30, 0]), make_ultrasound()),
}


@pytest.mark.parametrize("kind", COLOR_IMAGES)
def test_a_gray_model_rejects_a_color_image(root, gray_predictor, kind):
    write_picture(root / "in/a.png", COLOR_IMAGES[kind]())
    with pytest.raises(InputError, match=r"a\.png: is a color image"):
        predict_files(gray_predictor, root / "in", root / "out")


def make_ct(seed, structure_hu):
    """Returns a slice in HU, with air, soft tissue and a structure of this mean value, and the structure's mask."""
    structure = disc(seed, (64, 64), 8 + seed % 3)
    means = np.where(structure, structure_hu, np.where(disc(0, (64, 64), 27), 30, -1000))
    return np.random.default_rng(seed).normal(means, np.where(structure, 60, 12))[None], structure[None]


def make_ct_predictor(structure_hu, offset, *, has_feature_range=True):
    """With the statistics and the feature range that training on scans with this `offset` gives."""
    scans = [(ct + offset, mask) for ct, mask in (make_ct(seed, structure_hu) for seed in range(8))]
    values = np.concatenate([ct[mask] for ct, mask in scans])
    low, median, high = np.percentile(values, [0.5, 50, 99.5]).tolist()
    mean, std = values.mean().item(), values.std().item()
    statistics = {"min": values.min().item(), "max": values.max().item(), "mean": mean, "std": std, "median": median}
    statistics |= {"percentile_00_5": low, "percentile_99_5": high}
    model = make_threshold_model(channels=["CT"], threshold=(low + 1 - mean) / std, ct_statistics=statistics)
    familiar = Familiar.around([describe((ct[None].clip(low, high) - mean) / std, 1) for ct, _ in scans])
    return Predictor(replace(model, familiar=familiar if has_feature_range else None), device="cpu")


@pytest.mark.parametrize("structure_hu", [700, 1000, 1500])
def test_a_model_of_a_dense_structure_takes_hounsfield_units_and_no_other_scale(structure_hu):
    predictor = make_ct_predictor(structure_hu, 0)
    ct, structure = make_ct(20, structure_hu)
    assert dice(predictor.predict_arrays([ct], (1, 1, 1))[0], structure) > 0.95
    for cause, scan in {
        r"plus about 1024.*trained on Hounsfield units\.": ct + 1024,
        "such as 0 to 1": (ct + 1024) / 4096,
        "0 to 255": (ct.clip(-125, 275) + 125) * 255 / 400,
    }.items():
        with pytest.raises(InputError, match=cause):
            predictor.predict_arrays([scan], (1, 1, 1))


@pytest.mark.parametrize("structure_hu", [60, 700, 1000])
def test_a_model_that_trained_on_shifted_values_takes_only_those(structure_hu):
    predictor = make_ct_predictor(structure_hu, 1024)
    ct, structure = make_ct(20, structure_hu)
    [mask] = predictor.predict_arrays([ct + 1024], (1, 1, 1))
    assert mask[structure].mean() > 0.95
    with pytest.raises(InputError, match="holds Hounsfield units, and the model trained on Hounsfield units plus"):
        predictor.predict_arrays([ct], (1, 1, 1))


@pytest.mark.parametrize("offset", [0, 1024])
def test_a_stored_model_without_a_feature_range_takes_the_scale_that_it_trained_on(offset):
    predictor = make_ct_predictor(700, offset, has_feature_range=False)
    ct, structure = make_ct(20, 700)
    assert dice(predictor.predict_arrays([ct + offset], (1, 1, 1))[0], structure) > 0.95

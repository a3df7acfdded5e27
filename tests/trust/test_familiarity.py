import numpy as np
import pytest
from scipy import ndimage

from nnunet_ext.trust.familiarity import Familiar, describe, why_unfamiliar


def normalised(values):
    return ((values - values.mean()) / (values.std() or 1))[None].astype(np.float32)


def scan(random):
    """Smooth, mostly dark, and a little noisy."""
    shape = (random.integers(3, 9), random.integers(60, 90), 70)
    smooth = normalised(ndimage.gaussian_filter(random.normal(size=shape), (0, 3, 3)))[0]
    return normalised(np.exp(smooth * random.uniform(0.4, 0.7)) + random.normal(0, 0.05, shape))


ODD = {
    "blank": lambda random: normalised(np.full((4, 70, 70), 7.0)),
    "noise": lambda random: normalised(random.normal(size=(4, 70, 70))),
    "inverted": lambda random: -scan(random),
}


@pytest.mark.parametrize("training_cases", [8, 100])
def test_new_cases_of_the_same_kind_are_familiar_and_others_are_not(training_cases):
    random = np.random.default_rng(0)
    familiar = Familiar.around([describe(scan(random), 1) for _ in range(training_cases)])
    assert sum(bool(why_unfamiliar(describe(scan(random), 1), familiar)) for _ in range(100)) <= 5
    for make in ODD.values():
        assert "unlike the training data" in why_unfamiliar(describe(make(random), 1), familiar)


@pytest.mark.parametrize("kind", ["blank", "noise"])
def test_blanks_and_noise_show_without_any_training_data(kind):
    random = np.random.default_rng(0)
    assert kind in why_unfamiliar(describe(ODD[kind](random), 1), None)
    assert why_unfamiliar(describe(scan(random), 1), None) is None


def test_a_plain_colour_is_blank_despite_rounding():
    plain = 0.7 + np.random.default_rng(0).normal(0, 1e-7, (3, 1, 64, 64)).astype(np.float32)
    assert why_unfamiliar(describe(plain, 3), None) == "the image is blank"


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 700), (300, 3, 2)])
def test_any_shape_can_be_described(shape):
    assert np.isfinite(describe(np.random.default_rng(0).normal(size=(3, *shape)), 2)).all()

import numpy as np
import pytest

from nnunet_ext.imaging.ct_values import Scale, scale_of_scan, scale_of_structures


def ct(air=0.5, tissue=40, bone=0.03, padding=0.0, pad=-2000):
    """Hounsfield units, with these shares of air, of bone from marrow to cortex, and of a scanner's padding."""
    generator = np.random.default_rng(0)
    kinds = generator.choice(4, 20_000, p=[air, bone, padding, 1 - air - bone - padding])
    values = np.choose(kinds, [-1000, generator.uniform(100, 1700, kinds.shape), 0, tissue])
    return np.where(kinds == 2, pad, np.rint(values + generator.normal(0, 12, kinds.shape)).clip(-1024))


@pytest.mark.parametrize(
    "options",
    [{}, {"air": 0.8}, {"air": 0.95, "bone": 0.01}, {"air": 0}, {"air": 0.2, "tissue": -90}]
    + [{"padding": 0.2, "pad": pad} for pad in (-1024, -2000, -2048, -3024)],
)
def test_shifted_values_are_recognised_and_hounsfield_units_never_are(options):
    assert scale_of_scan(ct(**options)) in (Scale.HOUNSFIELD, None)
    assert scale_of_scan(ct(**options) + 1024) is Scale.SHIFTED


@pytest.mark.parametrize("options", [{"bone": 0, "tissue": 110}, {"bone": 0.9}, {"bone": 0, "tissue": 400}])
def test_a_tight_crop_of_liver_bone_or_a_vessel_is_taken_as_it_is(options):
    assert scale_of_scan(ct(air=0, **options)) is None


def test_scaled_and_windowed_values_are_recognised():
    window = (ct().clip(-125, 275) + 125) / 400
    assert scale_of_scan(window) is scale_of_scan((ct() - ct().mean()) / ct().std()) is Scale.RESCALED
    assert scale_of_scan(np.uint8(255 * window)) is Scale.WINDOWED


def test_pet_with_a_cts_normalisation_isnt_taken_for_ct():
    assert scale_of_structures({"min": -0.3, "max": 95, "median": 5, "percentile_00_5": 1}) is None
    assert scale_of_structures({"min": 10, "max": 195, "median": 90, "percentile_00_5": 30}) is Scale.HOUNSFIELD

"""Tells from a CT's values whether they are Hounsfield units (HU), in which air is -1000 and water is 0."""

from collections.abc import Mapping
from enum import Enum

import numpy as np

_SAMPLES = 200_000
_NARROWEST_RANGE = 20
"""Noise alone spreads HU further, even within one organ. Values from 0 to 1, and standardised ones, stay below."""
SHIFT = 1024
"""What the values of `Scale.SHIFTED` have more than HU."""
_NEAR = 150
"""Fat and soft tissue lie this near to water."""
_LEAST_TISSUE = 0.02
"""A head in a wide field of view fills little more."""
_MOST_NEGATIVE = 0.005
_LEAST_CLIPPED = 0.05
_BELOW_SHIFTED_TISSUE = 800
_MAX_CT_VALUE = 4095
"""Of the 12 bits that CT scanners store. PET in Bq/ml goes far higher."""


class Scale(Enum):
    """What a CT's values are. Each value completes the sentence "It holds ..."."""

    HOUNSFIELD = "Hounsfield units"
    SHIFTED = "Hounsfield units plus about 1024, as when a DICOM file's rescale intercept wasn't applied"
    RESCALED = "values that were scaled to a narrow range, such as 0 to 1"
    WINDOWED = "values that were cut to a window and scaled to 0 to 255"


def scale_of_scan(pixels: np.ndarray) -> Scale | None:
    """None if the values don't tell, as for a blank image or a tight crop of soft tissue."""
    low, high = float(pixels.min()), float(pixels.max())
    if low == high:
        return None
    if high - low < _NARROWEST_RANGE:
        return Scale.RESCALED
    values = pixels.flat[np.random.default_rng(0).integers(pixels.size, size=min(pixels.size, _SAMPLES))]

    def share(centre: float, half_width: float) -> float:
        return float(np.mean(np.abs(values - float(centre)) <= half_width))

    if (low, high) == (0, 255) and share(0, 0) > _LEAST_CLIPPED:
        return Scale.WINDOWED
    air_or_lung = (values > -1035) & (values < -200)
    if np.mean(air_or_lung & (values > low)) > _MOST_NEGATIVE:  # the lowest value may be a scanner's padding, shifted
        return Scale.HOUNSFIELD
    # Shifted tissue is a peak with little below it. Bone reaches as high, but spreads over all values down to marrow.
    tissue = share(SHIFT, _NEAR)
    if tissue > max(_LEAST_TISSUE, 3 * share(SHIFT - 3 * _NEAR, _NEAR), np.mean(values > SHIFT / 2) / 2):
        return Scale.SHIFTED
    return Scale.HOUNSFIELD if np.mean(air_or_lung) > _MOST_NEGATIVE else None


def scale_of_structures(statistics: Mapping[str, float]) -> Scale | None:
    """Of a data set, by nnU-Net's statistics of the values inside its labelled structures. None if they don't tell.

    Where `is_offset_ambiguous`, this is only the more likely scale.
    """
    low, high = statistics["min"], statistics["max"]
    if high - low < _NARROWEST_RANGE and max(-low, high) < _NARROWEST_RANGE:
        return Scale.RESCALED
    if statistics["percentile_00_5"] > _BELOW_SHIFTED_TISSUE and abs(statistics["median"] - SHIFT) < _NEAR:
        return Scale.SHIFTED
    # PET is often given the CT's normalisation too. Its uptake values are small and, but for ringing, positive.
    like_tissue = statistics["median"] > _NARROWEST_RANGE and high < _BELOW_SHIFTED_TISSUE
    return Scale.HOUNSFIELD if low < -_NARROWEST_RANGE or like_tissue or is_offset_ambiguous(statistics) else None


def is_offset_ambiguous(statistics: Mapping[str, float]) -> bool:
    """Return whether structures with these `statistics` may be dense ones in HU, such as bone, or any shifted ones."""
    is_positive = statistics["min"] >= -_NARROWEST_RANGE
    return is_positive and statistics["max"] >= _BELOW_SHIFTED_TISSUE and statistics["median"] <= _MAX_CT_VALUE

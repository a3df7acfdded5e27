"""What one mask shows of a data set's classes: its flat areas, specks and rims."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.masks import COLOUR, COLOUR_TOLERANCE, Mask, as_colours, brightness, distances, tally


@dataclass(frozen=True)
class Survey:
    """What one mask shows of the data set's classes."""

    path: Path
    codes: np.ndarray
    """Every code in the mask."""
    solid: dict[int, int]
    """The codes that fill a 3x3 patch somewhere, with the number of such patches."""
    specks: frozenset[int] = frozenset()
    """Codes of thin or tiny things."""
    rims: frozenset[int] = frozenset()
    """Codes found only as a thin step between a darker and a brighter one."""
    soft: bool = False
    """Compressed or anti-aliased, which invents values in regions under 3 pixels wide."""
    exact: bool = False
    """A volume, or a picture of more than 8 bits: each of its values counts."""
    lossy: bool = False
    palette: dict[int, int] = field(default_factory=dict)


def exact_survey(mask: Mask, path: Path) -> Survey:
    """Of a mask in which each value counts."""
    counts = tally(mask.codes)
    return Survey(path, np.array(list(counts)), counts, exact=True)


def survey(mask: Mask, path: Path) -> Survey:
    exact = exact_survey(mask, path)
    codes = exact.codes
    top = brightness(codes).max()
    if mask.lossy and 0 < top < COLOUR_TOLERANCE:
        raise InputError(f"{path}: a JPEG mask with values up to {top}, which compression has mixed. Use PNG.")
    if mask.geometry is not None or top > 255 or codes.min() < 0:
        return exact

    solid = tally(mask.codes[1:-1, 1:-1][_flat(mask)])
    if mask.lossy:
        return Survey(path, codes, solid, soft=True, lossy=True)
    thin = [code for code in codes.tolist() if code not in solid]
    rims = _rims(mask.codes, thin) if thin else frozenset()
    blends = [
        code
        for code in rims
        if brightness(code) >= COLOUR_TOLERANCE and distances(code, [0, *solid]).min() > COLOUR_TOLERANCE / 2
    ]
    soft = bool(blends) and len(rims) >= 3 and len(thin) > len(solid)
    return Survey(path, codes, solid, frozenset(thin) - rims, rims, soft, palette=mask.palette)


def _flat(mask: Mask) -> np.ndarray:
    """Which inner pixels are the centres of 3x3 patches of one code or, in a JPEG, of nearly one colour."""
    planes = [mask.codes]
    if mask.lossy and mask.codes.max() >= COLOUR:
        planes = list(np.moveaxis(as_colours(mask.codes).astype(np.uint8), -1, 0))

    def over_patches(extreme: np.ufunc, plane: np.ndarray) -> np.ndarray:
        rows = extreme(extreme(plane[:-2], plane[1:-1]), plane[2:])
        return extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])

    spread = COLOUR_TOLERANCE // 2 if mask.lossy else 0
    return np.all([over_patches(np.maximum, p) - over_patches(np.minimum, p) <= spread for p in planes], axis=0)


def _rims(codes: np.ndarray, thin: list[int]) -> frozenset[int]:
    """Those thin codes whose pixels mostly have both a darker and a brighter neighbour, in some channel."""
    places = np.flatnonzero(np.isin(codes, thin))
    rows, columns = np.unravel_index(places[:: 1 + len(places) // 200_000], codes.shape)  # a sample bounds the memory
    steps = np.arange(-1, 2)
    around = codes[
        (rows[:, None, None] + steps[:, None]).clip(0, codes.shape[0] - 1),
        (columns[:, None, None] + steps).clip(0, codes.shape[1] - 1),
    ]
    difference = as_colours(around) - as_colours(around[:, 1:2, 1:2])
    between = ((difference.min((1, 2)) < 0) & (difference.max((1, 2)) > 0)).any(-1)
    distinct, which = np.unique(around[:, 1, 1], return_inverse=True)
    return frozenset(distinct[2 * np.bincount(which, between) > np.bincount(which)].tolist())

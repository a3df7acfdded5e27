"""EXIF orientation tags, and masks that lack the tag of their photograph.

Some drawing programs show a photograph upright, as its tag says, and others show its pixels as they are stored. The
mask that they save has no tag either way.
"""

from typing import Literal, get_args

import numpy as np

from nnunet_ext.errors import InputError

DrawnOn = Literal["upright", "stored"]
"""How a photograph was shown while its mask was drawn."""

_EXCHANGES_AXES = (5, 6, 7, 8)
_FLIPS_ROWS = (3, 4, 7, 8)
_FLIPS_COLUMNS = (2, 3, 6, 7)
_INVERSES = {6: 8, 8: 6}  # every other turn undoes itself


def upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    """A picture's pixels, (H, W, ...), as a viewer shows them."""
    if orientation in _EXCHANGES_AXES:
        stored = stored.swapaxes(0, 1)
    if orientation in _FLIPS_ROWS:
        stored = stored[::-1]
    if orientation in _FLIPS_COLUMNS:
        stored = stored[:, ::-1]
    return stored


def as_stored(shown: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `upright`."""
    return upright(shown, _INVERSES.get(orientation, orientation))


def check_drawn_on(drawn_on: DrawnOn | None) -> DrawnOn | None:
    """Refuse any other value of the argument `masks_drawn_on`."""
    if drawn_on not in (None, *get_args(DrawnOn)):
        raise InputError(f'masks_drawn_on must be "upright" or "stored", got {drawn_on!r}.')
    return drawn_on

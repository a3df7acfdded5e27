"""Images in memory as cases to predict, and what comes back for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.image import Geometry
from nnunet_ext.imaging.nnunet_io import from_nnunet, in_stored_order
from nnunet_ext.inference.tasks import Result
from nnunet_ext.trust.assessment import COLUMNS


@dataclass(frozen=True)
class Prediction:
    mask: np.ndarray
    """The label values, in the image's own size and order."""
    table: pd.DataFrame
    """A row for each label, with the columns of `predictions.csv`. `case` is the image's number."""
    probabilities: np.ndarray | None
    """If they were asked for: (K, *mask.shape), with a map for each label value from 0, or for each region."""

    @classmethod
    def of(cls, number: int, result: Result, *, is_picture: bool) -> "Prediction":
        table = pd.DataFrame([{"case": number, **row} for row in result.rows], columns=["case", *COLUMNS])
        maps = result.probabilities
        if is_picture:
            return cls(result.labels[0], table, None if maps is None else maps[:, 0])
        if maps is not None:
            maps = np.stack([in_stored_order(own, result.properties) for own in maps])
        return cls(from_nnunet(result.labels, result.properties).pixels, table, maps)


def geometry_of_arrays(spacing: Sequence[float] | None, direction: Sequence[float] | None) -> Geometry:
    if spacing is None or len(spacing) != 3 or not min(spacing) > 0:
        raise InputError(f"This model takes volumes, which need a spacing such as (5, 0.8, 0.8), got {spacing}.")
    geometry = Geometry.aligned([float(size) for size in spacing[::-1]])
    if direction is None:
        return geometry
    if np.size(direction) != 9 or not np.isclose(abs(np.linalg.det(np.reshape(direction, (3, 3)))), 1, atol=0.01):
        raise InputError(f"direction needs the nine numbers of three unit vectors at right angles, got {direction}.")
    return replace(geometry, direction=tuple(np.ravel(direction).tolist()))

"""A private part of nnU-Net's predictor."""

from collections.abc import Sequence
from typing import Any

from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor


def tile_windows(predictor: nnUNetPredictor, shape: Sequence[int]) -> list[tuple[Any, ...]]:
    """Where nnU-Net places its tiles in an image (C, *shape). The same masks need the same tiles."""
    return predictor._internal_get_sliding_window_slicers(shape)

"""Converts stored pixel values to those of the modality, such as Hounsfield units. Display settings don't apply."""

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.libraries import frame_tags, pydicom


def apply_modality_transform(stored: np.ndarray, dataset: pydicom.Dataset, frame: int) -> np.ndarray:
    """Return a frame's float32 values, by the Modality LUT or else by the frame's own slope and intercept."""
    if dataset.get("ModalityLUTSequence"):
        return pydicom.pixels.apply_modality_lut(stored.astype(np.int32), dataset).astype(np.float32)
    values = stored.astype(np.float32)
    if stored.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError("holds NaN or infinite values.")
    scale = frame_tags(dataset, frame, "PixelValueTransformationSequence")
    values *= float(scale.get("RescaleSlope") or 1)
    values += float(scale.get("RescaleIntercept") or 0)
    return values


def compute_value_range(dataset: pydicom.Dataset, frame: int) -> tuple[float, float]:
    """Return the two ends of the range that `apply_modality_transform` can give, by the file's bit depth."""
    if dataset.get("ModalityLUTSequence"):
        return 0, 2 ** dataset.ModalityLUTSequence[0].LUTDescriptor[2] - 1
    lowest = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
    first, last = apply_modality_transform(np.array([lowest, lowest + 2**dataset.BitsStored - 1]), dataset, frame)
    return float(first), float(last)

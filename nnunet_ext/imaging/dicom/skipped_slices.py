"""Interpolates a structure that was contoured on only every second, third or n-th slice."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy.ndimage import distance_transform_edt

from nnunet_ext.errors import InputError

MAX_GAP_MM = 30
"""Contours that are further apart belong to separate parts of a structure."""
_MAX_USUAL_STRIDE, _MAX_USUAL_GAP_MM = 3, 15
"""Contours that are further apart than both may also be thin parts at regular distances, like intervertebral discs."""
_MAX_STRIDE_RATIO = 1.5
"""Manual contouring varies its stride, as from 2 slices to 3."""
_MIN_CONTINUOUS_DICE = 0.7
"""Between contours of one part that are a few slices apart. Separate lesions taper and are offset."""


def find_stride(slices: np.ndarray, spacing: Sequence[float]) -> int:
    """Return the largest step that two consecutive gaps show to be skipped slices, or 1 if there is none.

    Args:
        slices: The boolean mask, with the contoured planes along its first axis.
        spacing: In millimeters, for each axis of `slices`.
    """
    isolated = _find_isolated_indices(slices)
    stride = 1
    for (first, middle), (start, last) in pairwise(_find_gaps(slices, spacing)):
        if middle != start:
            continue
        shorter, longer = sorted((middle - first, last - middle))
        dice = min(_compute_dice(slices[middle], slices[index]) for index in (first, last))
        if longer > _MAX_STRIDE_RATIO * shorter:
            if dice > 0 and isolated >= {first, last}:  # the longer gap is then rejected as ambiguous
                stride = max(stride, shorter)
        elif isolated.isdisjoint({first, last}):  # it may be a lesion of one slice between two larger ones
            if dice >= _MIN_CONTINUOUS_DICE and longer <= _MAX_USUAL_STRIDE:
                stride = max(stride, longer)
        elif dice > 0 or shorter == longer:
            stride = max(stride, longer)
    return stride


def interpolate_skipped_slices(
    slices: np.ndarray, spacing: Sequence[float], find_file_stride: Callable[[], int]
) -> None:
    """Fill the skipped slices in place, by linear interpolation of the contours' signed distances.

    Args:
        slices: The boolean mask, with the contoured planes along its first axis.
        spacing: In millimeters, for each axis of `slices`.
        find_file_stride: Returns the stride of the file's other structures. It decides for a structure that has too
            few slices to show its own.

    Raises:
        InputError: If slices were skipped, and a gap may be either skipped slices or the space between two parts.
    """
    isolated = _find_isolated_indices(slices)
    gaps = _find_gaps(slices, spacing) if isolated else []
    if not gaps:
        return
    stride = find_stride(slices, spacing)
    if stride == 1 and np.diff(np.flatnonzero(slices.any(axis=(1, 2)))).min() > 1:
        stride = find_file_stride()
    if stride == 1:
        return
    for lower, upper in gaps:
        step = upper - lower
        is_continuous = step <= stride and _compute_dice(slices[lower], slices[upper]) >= _MIN_CONTINUOUS_DICE
        if isolated.isdisjoint({lower, upper}) and not is_continuous:
            continue
        is_unusual = step > _MAX_USUAL_STRIDE and step * spacing[0] > _MAX_USUAL_GAP_MM
        box = _find_bounding_box(slices[lower] | slices[upper])
        below, above = (_compute_signed_distances(slices[index][box], spacing[1:]) for index in (lower, upper))
        for index in range(lower + 1, upper):
            slices[index][box] = below * (upper - index) + above * (index - lower) > 0
            if is_unusual or step > _MAX_STRIDE_RATIO * stride or not slices[index].any():
                raise InputError(
                    f"is contoured on one slice in {stride}, and its contours on slices {lower + 1} and {upper + 1} "
                    "may belong to one part or to two. Interpolate it in the contouring program, and export it again."
                )


def _find_gaps(slices: np.ndarray, spacing: Sequence[float]) -> list[tuple[int, int]]:
    """Return the slice indices below and above each run of empty slices that may have been skipped.

    Their contours are no further apart in the plane than across it.
    """
    gaps = []
    for lower, upper in pairwise(np.flatnonzero(slices.any(axis=(1, 2))).tolist()):
        gap_mm = (upper - lower) * spacing[0]
        if upper - lower > 1 and gap_mm <= MAX_GAP_MM:
            box = _find_bounding_box(slices[lower] | slices[upper])
            if distance_transform_edt(~slices[lower][box], spacing[1:])[slices[upper][box]].min() <= gap_mm:
                gaps.append((lower, upper))
    return gaps


def _find_isolated_indices(slices: np.ndarray) -> set[int]:
    """Return the indices of the contoured slices that have no contoured neighbor."""
    indices = np.flatnonzero(slices.any(axis=(1, 2))).tolist()
    return set(indices) - {index + step for index in indices for step in (-1, 1)}


def _compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second)))


def _find_bounding_box(mask: np.ndarray) -> tuple[slice, slice]:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def _compute_signed_distances(mask: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return each pixel's distance to the nearest pixel of the other value: positive inside, negative outside."""
    padded = np.pad(mask, 1)
    return (distance_transform_edt(padded, spacing) - distance_transform_edt(~padded, spacing))[1:-1, 1:-1]

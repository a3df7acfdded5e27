"""Splits a series that has several slices at each position into its volumes.

The slices are a (position, volume) array of indices, and splitting reorders each row. A tag can split the array if its
values have the same ranks in every row. The tag with the strongest evidence goes first, and then each part is split.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.grid import SAME_POSITION, heights_of
from nnunet_ext.imaging.dicom.headers import Slice
from nnunet_ext.imaging.dicom.volume_tags import VOLUME_TAGS

_CONTRASTS = [index for index, tag in enumerate(VOLUME_TAGS) if tag.is_contrast]
_TIMES = [index for index, tag in enumerate(VOLUME_TAGS) if tag.is_time]
_INSTANCE_NUMBER = [tag.keyword for tag in VOLUME_TAGS].index("InstanceNumber")
_CLOCKS = [
    index
    for index, tag in enumerate(VOLUME_TAGS)
    if tag.keyword in ("TriggerTime", "FrameReferenceTime", "AcquisitionDateTime")
]
_FRAME_INDEX = len(VOLUME_TAGS)
_COUNTERS = [_INSTANCE_NUMBER, _FRAME_INDEX]
_PRIORITY = [*_CONTRASTS, *(index for index in range(_FRAME_INDEX + 1) if index not in _CONTRASTS)]


def group_by_position(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Return the parallel `slices` at each position, from the lowest position."""
    heights = heights_of([each.plane for each in slices])
    order = np.argsort(heights, kind="stable")
    starts = np.flatnonzero(np.diff(heights[order]) >= SAME_POSITION) + 1
    return [[slices[index] for index in indices] for indices in np.split(order, starts)]


def split_volumes(positions: Sequence[Sequence[Slice]]) -> list[list[Slice]]:
    """Return each volume's slices, from the result of `group_by_position`.

    Raises:
        InputError: If a volume is incomplete, or the tags don't determine the volume of each slice.
    """
    counts = sorted({len(position) for position in positions})
    if len(counts) > 1:
        raise InputError(
            f"has several slices at one position: {counts[-1]} at some positions and {counts[0]} at others. "
            "Some slices are missing or doubled. Export the series again."
        )
    slices = [each for position in positions for each in position]
    if counts == [1]:
        return [slices]

    codes = np.array([_encode(values) for values in zip(*((*each.tags, each.frame) for each in slices), strict=True)])
    rows = np.arange(len(slices)).reshape(len(positions), -1)
    volumes = np.array(list(_split_rows(rows, codes)))
    for tag in _CONTRASTS:
        if np.ptp(codes[tag][rows], axis=1).any() and np.ptp(codes[tag][volumes], axis=1).any():
            raise InputError(
                f"has several slices at one position, and the positions differ in their values of "
                f"{VOLUME_TAGS[tag].keyword}. Some slices are missing or doubled. Export the series again."
            )
    _validate_instance_order(volumes, rows, codes)
    return sorted(([slices[index] for index in volume] for volume in volumes), key=lambda volume: volume[0].tags)


def _validate_instance_order(volumes: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> None:
    """Raise `InputError` if InstanceNumber counts through other volumes, and only a clock time supports `volumes`.

    Such a time can mislead: it restarts at midnight, and a rotating slice order gives each position the same values.
    """
    numbers = codes[_INSTANCE_NUMBER]
    numbered = np.take_along_axis(rows, np.argsort(numbers[rows], axis=1), axis=1).T
    is_counted_by_volume = (np.sort(numbers[numbered]) == np.arange(rows.size).reshape(numbered.shape)).all()
    if not is_counted_by_volume or sorted(numbered.tolist()) == sorted(volumes.tolist()):
        return
    other_codes = np.delete(codes, _CLOCKS + _COUNTERS, axis=0)
    is_mixed, is_mixed_by_number = (np.ptp(other_codes[:, each], axis=2).any(axis=1) for each in (volumes, numbered))
    if not (is_mixed_by_number & ~is_mixed).any():
        raise InputError(
            "has several slices at one position, and their times and InstanceNumber sort them into different volumes. "
            "Export each volume as a series."
        )


def _encode(values: Sequence[object]) -> list[int]:
    """Replace each value by its index among the sorted distinct values."""
    code_by_value = {value: code for code, value in enumerate(sorted(set(values)))}  # type: ignore[type-var]
    return [code_by_value[value] for value in values]


def _split_rows(rows: np.ndarray, codes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the slice indices of each volume in `rows`. `codes` has the shape (tag, slice)."""
    if rows.shape[1] == 1:
        yield rows[:, 0]
        return
    values = codes[_select_tag(codes[:, rows])][rows]
    order = np.argsort(values, axis=1, kind="stable")
    starts = np.flatnonzero(np.diff(values[0, order[0]])) + 1
    for part in np.split(np.take_along_axis(rows, order, axis=1), starts, axis=1):
        yield from _split_rows(part, codes)


def _select_tag(codes: np.ndarray) -> int:
    """Return the index of the tag to split by. `codes` has the shape (tag, position, volume)."""
    sorted_codes = np.sort(codes, axis=2)
    steps = np.diff(sorted_codes, axis=2) > 0
    candidates = [tag for tag in _PRIORITY if steps[tag].any() and (steps[tag] == steps[tag, 0]).all()]

    for tag in candidates:  # every position has the same values
        if tag not in _COUNTERS and (sorted_codes[tag] == sorted_codes[tag, 0]).all():
            return tag
    for tag in candidates:  # the values vary by slice, but the volumes' ranges are disjoint
        is_disjoint = sorted_codes[tag].max(axis=0)[:-1] < sorted_codes[tag].min(axis=0)[1:]
        if tag in _TIMES + _COUNTERS and is_disjoint[steps[tag, 0]].all():
            return tag

    if times := [tag for tag in candidates if tag in _TIMES]:  # only their order at each position is left
        coarsest = min(times, key=lambda tag: steps[tag, 0].sum())
        ranks = _rank_rows(codes[coarsest])
        for tag in times:
            other_ranks = _rank_rows(codes[tag])
            if len(np.unique(other_ranks * ranks.shape[1] + ranks)) > other_ranks.max() + 1 == ranks.max() + 1:
                raise InputError(
                    f"has several slices at one position, and {VOLUME_TAGS[coarsest].keyword} and "
                    f"{VOLUME_TAGS[tag].keyword} sort them into different volumes. Export each volume as a series."
                )
        return coarsest
    for tag in candidates:  # numbered position by position
        if tag in _COUNTERS and (np.diff(sorted_codes[tag], axis=1) == 1).all():
            return tag
    raise InputError(
        "has several slices at one position, and neither their time, contrast nor InstanceNumber sorts them into "
        "volumes. Remove the doubled slices, or export each volume as a series."
    )


def _rank_rows(values: np.ndarray) -> np.ndarray:
    """Return the dense rank of each value in its row."""
    return np.array([np.unique(row, return_inverse=True)[1] for row in values])

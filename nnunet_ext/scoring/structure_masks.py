"""A binary mask for each structure, so that structures can overlap. Each is cropped to its bounding box."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import ndimage

from nnunet_ext.imaging.classes import IGNORE
from nnunet_ext.workspace.labels import Structures

Box = tuple[slice, ...]


@dataclass(frozen=True)
class CroppedMask:
    """A binary mask that is stored only within a box of its image."""

    box: Box
    array: np.ndarray
    """In the shape of `box`. It may be a view of a label map, whose structures then share its memory."""
    values: Sequence[int] = (1,)
    """The values of `array` that belong to the mask."""

    @property
    def voxels(self) -> np.ndarray:
        """A new boolean array in the shape of `box`."""
        return _select_values(self.array, self.values)

    @cached_property
    def voxel_count(self) -> int:
        return int(np.count_nonzero(self.voxels))

    def crop_to(self, box: Box) -> np.ndarray:
        """Return a new array with the mask's values in any other `box` of the image."""
        result = np.zeros(get_box_shape(box), dtype=bool)
        source, target = [], []
        for old, new in zip(self.box, box, strict=True):
            start, stop = max(old.start, new.start), min(old.stop, new.stop)
            if start >= stop:
                return result
            source.append(slice(start - old.start, stop - old.start))
            target.append(slice(start - new.start, stop - new.start))
        result[tuple(target)] = _select_values(self.array[tuple(source)], self.values)
        return result


StructureMasks = dict[str, CroppedMask]
"""By structure name. An empty structure has no entry."""


def get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def merge_boxes(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all `boxes`."""
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in zip(*boxes, strict=True)
    )


def add_ignore_label(structures: Structures, ignore_label: int | None) -> Structures:
    """Return `structures` with `ignore_label`, if there is one, as the structure `IGNORE`."""
    return structures if ignore_label is None else {**structures, IGNORE: [ignore_label]}


def split_label_map(label_map: np.ndarray, structures: Structures) -> StructureMasks:
    """Return a mask for each of `structures` that has a voxel in `label_map`."""
    full_box = tuple(slice(0, length) for length in label_map.shape)
    boxes = dict(enumerate([full_box, *ndimage.find_objects(label_map)]))  # a region may include the value 0
    masks = {}
    for name, values in structures.items():
        if value_boxes := [boxes[value] for value in values if boxes.get(value)]:
            box = merge_boxes(value_boxes)
            masks[name] = CroppedMask(box, label_map[box], values)
    return masks


def _select_values(label_map: np.ndarray, values: Sequence[int]) -> np.ndarray:
    return np.logical_or.reduce([label_map == value for value in values])


def restore_overlaps(exclusive: StructureMasks, overlapping: StructureMasks, *, only_nested: bool) -> StructureMasks:
    """Add to each structure of a label map the voxels that smaller structures hide.

    A label map stores only the smallest structure of a voxel, so it doesn't say whether a tumor is also liver.
    `overlapping` decides that. A voxel of a smaller structure is added to a larger one if `overlapping` has both there
    or, where `overlapping` lacks the smaller one, if that is nested: more than half of it lies in the larger one.

    Args:
        exclusive: The structures of a label map.
        overlapping: Those of the mask that it is scored against.
        only_nested: Add no voxels of a structure that isn't nested, and no structure that `exclusive` lacks.
    """
    restored = dict(exclusive)
    names = sorted(overlapping, key=lambda name: overlapping[name].voxel_count)
    for smaller_name, larger_name in combinations(names, 2):
        if smaller_name not in exclusive or (only_nested and larger_name not in exclusive):
            continue
        smaller, larger = overlapping[smaller_name], overlapping[larger_name]
        overlap_count = np.count_nonzero(smaller.voxels & larger.crop_to(smaller.box))
        is_nested = 2 * overlap_count > smaller.voxel_count
        if is_nested or (overlap_count and not only_nested):
            visible = [restored[larger_name]] if larger_name in restored else []  # it may be hidden completely
            box = merge_boxes(mask.box for mask in (exclusive[smaller_name], *visible))
            hidden = exclusive[smaller_name].crop_to(box) & np.where(
                smaller.crop_to(box), larger.crop_to(box), is_nested
            )
            voxels = visible[0].crop_to(box) | hidden if visible else hidden
            if voxels.any():
                restored[larger_name] = CroppedMask(box, voxels)
    return restored

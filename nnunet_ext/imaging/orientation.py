"""A scan can be stored in 48 orders: any axis first, and each in either direction. A network knows only one of them.

A `Layout` names that one. Which turn leads to it depends only on where a scan's voxels lie, and not on their order.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations, product

import numpy as np
from scipy.spatial.transform import Rotation

from nnunet_ext.imaging.image import Geometry, Grid, Image

_TOWARDS, _AWAY = "LPS", "RAI"
"""The letters of axes that run towards the patient's left, back and head, and of those that run the other way."""
_READER = "VolumeIO_"
_THICK = 1.9
"""Slices at about twice their pixels' size or more are thick. Not 2 itself, which real scans have, less rounding."""
_OBLIQUE = math.cos(math.radians(21))
"""Slices that are tilted further from all three planes of the body are oblique. Again, no round number."""
_NUDGE = Rotation.from_rotvec([0.0011, 0.0017, 0.0029]).as_matrix()
"""A slight rotation that breaks ties, as for a scan at exactly 45 degrees, by far more than headers' rounding."""


@dataclass(frozen=True)
class Turn:
    """From one storage order to another. No voxel moves in space."""

    sources: tuple[int, ...]
    """For the new x, y and z, the number of the old axis."""
    signs: tuple[int, ...]
    """-1 where the new axis runs against the old one."""

    @property
    def changes_nothing(self) -> bool:
        return list(self.sources) == sorted(self.sources) and -1 not in self.signs

    def axes(self, geometry: Geometry) -> np.ndarray:
        return geometry.axes[:, self.sources] * self.signs

    def apply(self, pixels: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Geometry]:
        """A view of (Z, Y, X) pixels in the new order, and its geometry."""
        if self.changes_nothing:
            return pixels, geometry
        by_xyz = pixels.T.transpose(self.sources)
        spacing = np.take(geometry.spacing, self.sources)
        axes = self.axes(geometry)
        flipped = np.less(self.signs, 0)
        origin = geometry.origin - axes @ (flipped * spacing * np.subtract(by_xyz.shape, 1))
        turned = Geometry.from_arrays(spacing, origin, axes)
        return np.flip(by_xyz, tuple(np.flatnonzero(flipped))).T, turned


@dataclass(frozen=True)
class Layout:
    """The storage order of a data set, and so of the models that train on it."""

    letters: str
    """Where x, y and z point, such as `LPS`."""
    slice_axis: int = 2
    """The axis along which thick slices are stacked."""
    mixed_planes: bool = False
    """The scans' slices lie in several planes of the body, as those of the heart do. Each then keeps its own."""

    @classmethod
    def of(cls, grids: Sequence[Grid]) -> "Layout":
        """The commonest storage order among some scans."""
        letters = [_letters(grid.geometry) for grid in grids]
        [(commonest, _)] = Counter(letters).most_common(1)
        planes = Counter[int]()
        for grid, own_letters in zip(grids, letters, strict=True):
            thick = _thick_axis(grid)
            if thick is not None and len(own_letters) == len(commonest):
                body_axis = _body_axis(own_letters[thick])
                planes[list(map(_body_axis, commonest)).index(body_axis)] += 1
        return cls(commonest, planes.most_common(1)[0][0] if planes else 2, len(planes) > 1)

    @property
    def name(self) -> str:
        """Such as `LPS_z`. Data sets and models store it."""
        return f"{self.letters}_{'xyz'[self.slice_axis]}{'_mixed' if self.mixed_planes else ''}"

    @classmethod
    def named(cls, name: str) -> "Layout | None":
        """The layout with this `name`, if there is one."""
        parts = re.fullmatch(r"([LPSRAI]{2,3})_([xyz])(_mixed)?", name)
        if not parts or sorted(map(_body_axis, parts[1])) != list(range(len(parts[1]))):
            return None
        return cls(parts[1], "xyz".index(parts[2]), bool(parts[3]))

    @property
    def reader(self) -> str:
        """The name under which nnU-Net finds our reader for this layout."""
        return f"{_READER}{self.name}"

    @classmethod
    def of_reader(cls, reader: str) -> "Layout | None":
        """None for a reader that isn't ours."""
        return cls.named(reader.removeprefix(_READER)) if reader.startswith(_READER) else None

    def turn_for(self, grid: Grid) -> Turn:
        """The turn that brings a scan as near to this order as it can come."""
        dimensions = len(grid.shape)
        if dimensions != len(self.letters):
            return _turns(dimensions)[0]
        wanted = np.zeros((dimensions, dimensions))
        for axis, letter in enumerate(self.letters):
            wanted[_body_axis(letter), axis] = 1 if letter in _TOWARDS else -1
        # Never a mirror image, which would swap left and right.
        handedness = np.linalg.det(wanted)
        turns = [turn for turn in _turns(dimensions) if np.linalg.det(turn.axes(grid.geometry)) * handedness > 0]
        own_slices = self._own_slice_axis(grid)
        if own_slices is not None:
            turns = [turn for turn in turns if turn.sources[self.slice_axis] == own_slices]
        return _nearest(turns, grid.geometry, _nudged(wanted))

    def _own_slice_axis(self, grid: Grid) -> int | None:
        """The axis of slices that must stay whole. A cut across thick oblique ones is unlike any training image."""
        thick = _thick_axis(grid)
        if thick is None:
            return None
        oblique = np.abs(grid.geometry.axes[:, thick]).max() < _OBLIQUE
        return thick if oblique or self.mixed_planes or 1 in grid.shape else None


def in_layout(image: Image, layout: Layout | None) -> Image:
    """A volume in the layout's storage order. A picture, or anything without a layout, stays as it is."""
    if layout is None or image.geometry is None:
        return image
    pixels, geometry = layout.turn_for(Grid(image.shape, image.geometry)).apply(image.pixels, image.geometry)
    return replace(image, pixels=pixels, geometry=geometry)


def in_order_of(pixels: np.ndarray, geometry: Geometry, other: Geometry) -> tuple[np.ndarray, Geometry]:
    """A volume's pixels and geometry, stored in the order that is nearest to that of `other`."""
    if len(geometry.spacing) != len(other.spacing):
        return pixels, geometry
    return find_nearest_turn(geometry, other).apply(pixels, geometry)


def find_nearest_turn(geometry: Geometry, target: Geometry) -> Turn:
    """Return the permutation and flips that bring the axes of `geometry` nearest to those of `target`."""
    return _nearest(_turns(len(geometry.spacing)), geometry, target.axes)


@cache
def _turns(dimensions: int) -> list[Turn]:
    """All of them, starting with the one that changes nothing."""
    orders = permutations(range(dimensions))
    return [Turn(sources, signs) for sources in orders for signs in product((1, -1), repeat=dimensions)]


def _nearest(turns: Sequence[Turn], geometry: Geometry, wanted_axes: np.ndarray) -> Turn:
    return max(turns, key=lambda turn: (turn.axes(geometry) * wanted_axes).sum())


def _nudged(axes: np.ndarray) -> np.ndarray:
    return _NUDGE[: len(axes), : len(axes)] @ axes


def _letters(geometry: Geometry) -> str:
    dimensions = len(geometry.spacing)
    turn = _nearest(_turns(dimensions), geometry, _nudged(np.eye(dimensions)))
    letters = [""] * dimensions
    for body_axis, (source, sign) in enumerate(zip(turn.sources, turn.signs, strict=True)):
        letters[source] = (_TOWARDS if sign > 0 else _AWAY)[body_axis]
    return "".join(letters)


def _body_axis(letter: str) -> int:
    return (_TOWARDS + _AWAY).index(letter) % 3


def _thick_axis(grid: Grid) -> int | None:
    """The axis along which thick slices are stacked, or a lone slice would be."""
    if len(grid.shape) != 3:
        return None
    if grid.shape.count(1) == 1:
        return grid.shape[::-1].index(1)
    _, middle, largest = sorted(grid.geometry.spacing)
    return grid.geometry.spacing.index(largest) if largest > _THICK * middle else None

"""The voxel grid of a stack of slices, and the way between its indices and the patient's coordinates."""

import math
from collections.abc import Sequence

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.headers import Plane
from nnunet_ext.imaging.image import Geometry, Grid, check_volume_size

TOLERANCE = 0.25
"""How far, in voxels, a slice or a contour may lie from its place on a grid. Headers round their positions, and a
missing slice moves its neighbour by a third of a voxel or more."""
SAME_POSITION = 0.005
"""Slices that are fewer millimetres apart are taken to be at one position."""


def to_indices(points: np.ndarray, grid: Grid) -> np.ndarray:
    """Points in the patient, (N, 3), as the grid's fractional (x, y, z) indices."""
    geometry = grid.geometry
    return (points - geometry.origin) @ np.linalg.inv(geometry.axes * geometry.spacing).T


def axes_of(plane: Plane) -> np.ndarray:
    """The directions of a plane's rows, columns and normal, as a matrix's rows, at right angles despite rounding."""
    along_row, down_column = np.reshape(plane.orientation, (2, 3))
    left, _, right = np.linalg.svd([along_row, down_column, np.cross(along_row, down_column)])
    return left @ right


def heights_of(planes: Sequence[Plane]) -> np.ndarray:
    """How far along their normal some parallel planes lie."""
    return np.array([plane.position for plane in planes]) @ axes_of(planes[0])[2]


def regular_grid(first: Plane, shape: tuple[int, ...], gap: float) -> Grid:
    """The grid whose lowest slice is `first`, and whose slices lie `gap` millimetres apart.

    Raises:
        InputError: If it has more than `MAX_VOXELS` voxels.
    """
    check_volume_size(shape)
    return Grid(shape, Geometry((*first.spacing, gap), first.position, tuple(axes_of(first).T.ravel().tolist())))


def stack(planes: Sequence[Plane], shape: tuple[int, int]) -> Grid:
    """The grid of a series' slices.

    Args:
        planes: Parallel ones at distinct positions, in the order of their heights.
        shape: Of each slice.

    Raises:
        InputError: If they lie on no grid, with the cause.
    """
    heights = heights_of(planes)
    gaps = np.diff(heights)
    gap = float(gaps.mean()) if len(gaps) else planes[0].thickness
    grid = regular_grid(planes[0], (len(planes), *shape), gap)

    indices = to_indices(np.array([plane.position for plane in planes]), grid)
    if np.abs(indices[:, 2] - np.arange(len(planes))).max() > TOLERANCE:
        widest = int(gaps.argmax())
        raise InputError(
            f"the slices aren't evenly spaced: the gap after slice {widest + 1} of {len(planes)} is "
            f"{gaps[widest]:.4g} mm, and others are {gaps.min():.4g} mm. If a slice is missing, export the series "
            "again. If the scanner varied the spacing, resample it, as dcm2niix does."
        )
    drifts = np.hypot(*(indices[:, :2] * planes[0].spacing).T)
    if np.abs(indices[:, :2]).max() > TOLERANCE:
        angle = math.degrees(math.atan2(drifts.max(), heights[drifts.argmax()] - heights[0]))
        raise InputError(
            f"the gantry was tilted by {angle:.1f} degrees, so the slices are sheared against each other. "
            "Resample the series, as dcm2niix does."
        )
    return grid

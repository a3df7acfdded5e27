"""Converts one structure's contours on one slice to pixels. Points are (x, y), with integers at pixel centers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_ext.imaging.dicom.polygons import fill

_CENTER_TOLERANCE = 0.02
"""In pixels: the error of a vertex whose coordinates were rounded to 0.01 mm."""


@dataclass(frozen=True)
class _Interior:
    """The pixels strictly inside one contour, cropped to their bounding box."""

    start: np.ndarray
    """The first row and column of the bounding box."""
    pixels: np.ndarray

    def crop(self, array: np.ndarray, array_start: np.ndarray | int = 0) -> np.ndarray:
        """Return a view of the bounding box in `array`, whose first row and column are `array_start`."""
        top, left = self.start - array_start
        return array[top : top + self.pixels.shape[0], left : left + self.pixels.shape[1]]


def rasterize_contours(polygons: Sequence[np.ndarray], shape: tuple[int, ...], *, xor: bool = False) -> np.ndarray:
    """Return the boolean mask of `polygons`.

    A contour inside another is a hole, and contours that cross are united. An edge between two pixel centers includes
    the pixels on it, also in a hole's contour: DICOM counts a contour's path as part of the structure (PS3.3
    C.8.8.6.3), and rt-utils traces boundary pixels.

    Args:
        polygons: The vertices of each contour, (N, 2).
        shape: The slice's row and column count.
        xor: The contours have the type CLOSEDPLANAR_XOR, so every overlap is excluded.
    """
    boundary = np.zeros(shape, dtype=bool)
    interiors: dict[tuple[bytes, bool], tuple[float, _Interior]] = {}
    for polygon in polygons:
        boundary_pixels = _find_boundary_pixels(polygon, shape)
        boundary[boundary_pixels] = True
        if interior := _fill_interior(polygon, boundary_pixels, shape):
            x, y = (polygon - polygon[0]).T
            signed_area = float(x @ np.roll(y, 1) - y @ np.roll(x, 1))
            # A duplicate would be a hole in itself. A ring that is one pixel thick has the same vertices in both of
            # its contours, but in opposite directions.
            vertices = np.unique(polygon @ [1, 1j]).tobytes()
            interiors[vertices, signed_area > 0 and len(boundary_pixels[0]) > 0] = abs(signed_area), interior

    largest_first = [interior for _, interior in sorted(interiors.values(), key=lambda entry: -entry[0])]
    mask = np.zeros(shape, dtype=bool)
    for interior in largest_first:
        interior.crop(mask)[interior.pixels] ^= True
    has_overlap = np.count_nonzero(mask) < sum(np.count_nonzero(interior.pixels) for interior in largest_first)
    return (_subtract_holes(largest_first, shape) if has_overlap and not xor else mask) | boundary


def _find_boundary_pixels(polygon: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the pixel centers on those edges that start and end at a pixel center."""
    centers = np.rint(polygon)
    is_center = ((np.abs(polygon - centers) <= _CENTER_TOLERANCE) & (np.abs(centers) <= 2 * max(shape))).all(axis=1)
    is_selected = is_center & np.roll(is_center, -1)
    starts = centers[is_selected].astype(int)
    vectors = np.roll(centers, -1, axis=0)[is_selected].astype(int) - starts
    step_counts = np.gcd(*vectors.T).clip(min=1)
    edges = np.repeat(np.arange(len(starts)), step_counts + 1)
    step_indices = np.arange(len(edges)) - np.searchsorted(edges, edges)
    points = (starts[edges] + vectors[edges] // step_counts[edges, None] * step_indices[:, None])[:, ::-1]
    rows, columns = points[((points >= 0) & (points < shape)).all(axis=1)].T
    return rows, columns


def _fill_interior(
    polygon: np.ndarray, boundary_pixels: tuple[np.ndarray, np.ndarray], shape: tuple[int, ...]
) -> _Interior | None:
    """Return None if no pixel center lies strictly inside `polygon`."""
    start = np.floor(polygon.min(axis=0))[::-1].clip(0, shape).astype(int)
    stop = (np.ceil(polygon.max(axis=0))[::-1] + 1).clip(0, shape).astype(int)
    pixels = fill(polygon - start[::-1], tuple(stop - start))
    pixels[boundary_pixels[0] - start[0], boundary_pixels[1] - start[1]] = False
    rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
    if not len(rows):
        return None
    return _Interior(
        start + np.array([rows[0], columns[0]]), pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    )


def _subtract_holes(largest_first: Sequence[_Interior], shape: tuple[int, ...]) -> np.ndarray:
    """Return the union of the outermost interiors, each without the interiors that are nested directly in it."""
    starts = np.array([interior.start for interior in largest_first])
    stops = starts + [interior.pixels.shape for interior in largest_first]
    depths: list[int] = []
    parents: list[list[int]] = []
    for index, interior in enumerate(largest_first):
        candidates = np.flatnonzero(((starts[:index] <= starts[index]) & (stops[:index] >= stops[index])).all(axis=1))
        ancestors = [
            other
            for other in candidates.tolist()
            if interior.crop(largest_first[other].pixels, starts[other])[interior.pixels].all()
        ]
        depths.append(max((depths[other] + 1 for other in ancestors), default=0))
        parents.append([other for other in ancestors if depths[other] == depths[index] - 1])

    mask = np.zeros(shape, dtype=bool)
    regions = [interior.pixels.copy() for interior in largest_first]
    for index, interior in reversed(list(enumerate(largest_first))):
        for parent in parents[index]:
            interior.crop(regions[parent], starts[parent])[regions[index]] = False
        if not parents[index]:
            interior.crop(mask)[regions[index]] = True
    return mask

"""From polygons to pixels and back. Points are (x, y), and a pixel's centre has whole coordinates."""

from collections.abc import Sequence

import contourpy
import numpy as np

_LEVEL = 0.75
"""Above a half, so that pixels which touch only at a corner are outlined apart."""


def fill(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside a polygon: those with an odd number of its edges to their left.

    scikit-image would test every pixel against every edge.
    """
    (x0, y0), (x1, y1) = polygon.T, np.roll(polygon, -1, axis=0).T
    top, bottom = np.ceil([y0.min(), y0.max()]).clip(0, shape[0]).astype(int)
    heights = np.arange(top, bottom)[:, None]
    rows, edges = np.nonzero((y0 <= heights) != (y1 <= heights))
    crossings = x0[edges] + (top + rows - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    switches = np.zeros((len(heights), shape[1] + 1), dtype=bool)
    np.logical_xor.at(switches, (rows, np.ceil(crossings).clip(0, shape[1]).astype(int)), True)
    inside = np.zeros(shape, dtype=bool)
    inside[top:bottom] = np.logical_xor.accumulate(switches, axis=1)[:, :-1]
    return inside


def outline(inside: np.ndarray) -> list[np.ndarray]:
    """A polygon for each connected part of a slice, along the edges of its pixels, so that its area is exact.

    A hole is joined to its part's outline by a cut of no width, DICOM's keyhole. Programs disagree on whether a contour
    inside another is a hole, and they all read a keyhole alike.
    """
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    if not len(rows):
        return []
    framed = np.pad(inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    generator = contourpy.contour_generator(z=framed, fill_type=contourpy.FillType.OuterOffset)
    polygons = []
    for points, offsets in zip(*generator.filled(_LEVEL, np.inf), strict=True):
        rings = [_pixel_corners(ring) for ring in np.split(points, offsets[1:-1])]
        corners = _without_straight_runs(_join_holes(rings))
        polygons.append(corners + np.array([columns[0], rows[0]]) - 0.5)
    return polygons


def _pixel_corners(ring: np.ndarray) -> np.ndarray:
    """Each step of a closed contour line passes one corner of four pixels. Returns the pixel to its upper left."""
    return np.floor((ring[:-1] + ring[1:]) / 2).astype(int)


def _join_holes(rings: Sequence[np.ndarray]) -> np.ndarray:
    """One path along the first ring, with a detour around each of the others.

    Each detour starts at the corner straight above its hole's top left one. That lies on the outline or on a higher
    hole, so no cut crosses a ring, and all rings are reached.
    """
    if len(rings) == 1:
        return rings[0]
    corners = np.concatenate(rings)
    ends = np.cumsum([len(ring) for ring in rings])
    starts = np.concatenate([[0], ends[:-1]])
    following = np.arange(1, len(corners) + 1)
    following[ends - 1] = starts

    down_the_columns = np.lexsort((corners[:, 1], corners[:, 0]))
    above = np.empty_like(down_the_columns)
    above[down_the_columns[1:]] = down_the_columns[:-1]

    # A cut is walked down and up again, so the corners at its ends are visited twice. Each gets a twin for that.
    visited = list(range(len(corners)))
    next_visit = following.tolist()
    for start, hole in zip(starts[1:], rings[1:], strict=True):
        bottom = int(start + np.lexsort((hole[:, 0], hole[:, 1]))[0])
        top = int(above[bottom])
        top_twin, bottom_twin = len(visited), len(visited) + 1
        visited += [top, bottom]
        next_visit += [next_visit[top], next_visit[bottom]]
        next_visit[top], next_visit[bottom] = bottom_twin, top_twin

    path = [0]
    while next_visit[path[-1]] != 0:
        path.append(next_visit[path[-1]])
    return corners[np.take(visited, path)]


def _without_straight_runs(corners: np.ndarray) -> np.ndarray:
    """Keep only the corners at which a closed path turns."""
    leaving = np.sign(np.roll(corners, -1, axis=0) - corners)
    return corners[(leaving != np.roll(leaving, 1, axis=0)).any(axis=1)]

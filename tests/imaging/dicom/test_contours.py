"""How the contours of an RTSTRUCT become voxels."""

import numpy as np
import pytest
from dicom_files import (
    DIRECTIONS,
    ORIGIN,
    SPACING,
    edit,
    make_box_polygon,
    series_tags,
    write_contours,
    write_polygons,
)

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.masks import read_structures
from nnunet_ext.imaging.image import Geometry, Grid

SHAPE = (15, 24, 64)


def rasterize(path, directions=DIRECTIONS["axial"]):
    """Return the mask of the file's first structure."""
    grid = Grid(SHAPE, Geometry(tuple(SPACING), tuple(ORIGIN), tuple(directions.T.ravel())))
    return read_structures([path], grid)[0].draw()


def rasterize_boxes(root, *boxes):
    return rasterize(write_contours(root / "rs", {"organ": boxes}, series_tags()))


def fill_boxes(*boxes):
    mask = np.zeros(SHAPE, bool)
    for index, top, bottom, left, right in boxes:
        mask[index, top : bottom + 1, left : right + 1] = True
    return mask


def make_diamond(x, y, radius):
    """Return the contour through the centers of a diamond's boundary pixels on slice 1, as OpenCV traces it."""
    return [(x, y - radius, 1), (x + radius, y, 1), (x, y + radius, 1), (x - radius, y, 1)]


@pytest.mark.parametrize("kind", DIRECTIONS)
def test_contours_through_pixel_centers_include_the_boundary_pixels(root, kind):
    polygons = [
        *(make_diamond(10, 10, 8), make_diamond(10, 10, 5)[::-1], make_diamond(10, 10, 1)),  # a ring and an island
        *(make_diamond(30, 5, 2), make_diamond(30, 5, 2)[::-1]),  # a ring that is one pixel thick
        [(40, 2, 1), (45, 2, 1), (45, 6, 1), (40, 6, 1)],
        [(50, 3, 1), (50, 9, 1)],
        [(63, 23, 1)],
    ]
    path = write_polygons(root / "rs", {"organ": polygons}, series_tags(), DIRECTIONS[kind])
    expected = fill_boxes((1, 2, 6, 40, 45), (1, 3, 9, 50, 50), (1, 23, 23, 63, 63))
    y, x = np.indices(SHAPE[1:])
    expected[1] |= np.isin(abs(x - 10) + abs(y - 10), [0, 1, 5, 6, 7, 8]) | (abs(x - 30) + abs(y - 5) == 2)
    assert np.array_equal(rasterize(path, DIRECTIONS[kind]), expected)


def test_crossing_contours_keep_their_overlap(root):
    boxes = (1, 2, 9, 2, 9), (1, 6, 14, 6, 14)
    assert np.array_equal(rasterize_boxes(root, *boxes), fill_boxes(*boxes))


def test_holes_and_islands_remain_among_crossing_contours(root):
    outer, holes, island = (
        [(1, 1, 20, 1, 30), (1, 5, 22, 28, 40)],
        [(1, 3, 10, 3, 10), (1, 8, 15, 8, 15)],
        (1, 4, 5, 4, 5),
    )
    expected = fill_boxes(*outer) & ~fill_boxes(*holes) | fill_boxes(island)
    assert np.array_equal(rasterize_boxes(root, island, *holes, *outer), expected)


def test_xor_contours_exclude_their_overlap(root):
    first, second = (1, 2, 9, 2, 9), (1, 6, 14, 6, 14)
    polygons = {"organ": [make_box_polygon(*first), make_box_polygon(*second)]}
    path = write_polygons(root / "rs", polygons, series_tags(), geometric_type="CLOSEDPLANAR_XOR")
    assert np.array_equal(rasterize(path), fill_boxes(first) ^ fill_boxes(second))


def test_a_duplicate_contour_with_another_start_or_direction_is_no_hole(root):
    polygon = make_box_polygon(1, 2, 9, 2, 9)
    for duplicate in np.roll(polygon, 1, axis=0), polygon[::-1]:
        path = write_polygons(root / "rs", {"organ": [polygon, duplicate]}, series_tags())
        assert np.array_equal(rasterize(path), fill_boxes((1, 2, 9, 2, 9)))


@pytest.mark.parametrize("indices", [(1, 3, 5), (2, 5, 8, 11), (0, 2, 5, 7), (1, 2, 4, 6, 7, 8)])
def test_skipped_slices_are_interpolated(root, indices):
    expected = fill_boxes(*((index, 4, 12, 8, 30) for index in range(indices[0], indices[-1] + 1)))
    assert np.array_equal(rasterize_boxes(root, *((index, 4, 12, 8, 30) for index in indices)), expected)


def test_interpolation_follows_a_changing_shape(root):
    boxes = [(index, 0, 23, 30 - index, 32 + index) for index in range(1, 6)]
    mask = rasterize_boxes(root, *boxes[::2])
    assert np.array_equal(mask, fill_boxes(*boxes))


def test_a_small_structure_takes_the_stride_of_the_others(root):
    boxes = {"node": [(index, 1, 2, 1, 6) for index in (4, 6)], "body": [(index, 0, 9, 0, 9) for index in (2, 4, 6, 8)]}
    mask = rasterize(write_contours(root / "rs", boxes, series_tags()))
    assert np.array_equal(mask, fill_boxes(*((index, 1, 2, 1, 6) for index in (4, 5, 6))))


@pytest.mark.parametrize(
    "boxes",
    [
        [(index, 4, 12, 8, 30) for index in (1, 2, 4, 5, 7, 8)],
        [(index, 4, 12, 8, 30) for index in (1, 3)],
        [(1, 1, 2, 1, 4), (3, 20, 22, 50, 55), (5, 1, 2, 1, 4)],
        [*((index, 4, 8, 8, 20) for index in (1, 2, 3, 9, 10, 11)), (6, 7, 9, 18, 24)],
        [*((index, 4, 8, 8, 20) for index in (1, 2, 3, 9, 10, 11)), (6, 4, 8, 26, 32)],
        [(index, 4, 12, 8, 30) for index in (0, 1, 7, 13, 14)],
        [(1, 4, 6, 8, 14), (5, 4, 6, 20, 26), (10, 8, 10, 8, 14)],
    ],
    ids=["vertebrae", "two lesions", "distant lesions", "between lesions", "beside lesions", "discs", "offset"],
)
def test_separate_parts_stay_separate(root, boxes):
    assert np.array_equal(rasterize_boxes(root, *boxes), fill_boxes(*boxes))


@pytest.mark.parametrize("indices", [(1, 3, 5, 6, 8, 9, 11), (1, 2, 4, 6, 7)])
def test_skipped_slices_between_adjacent_contours_are_interpolated(root, indices):
    expected = fill_boxes(*((index, 4, 12, 8, 30) for index in range(indices[0], indices[-1] + 1)))
    assert np.array_equal(rasterize_boxes(root, *((index, 4, 12, 8, 30) for index in indices)), expected)


def test_irregularly_skipped_slices_are_rejected(root):
    with pytest.raises(InputError, match=r"'organ' is contoured on one slice in 2.*slices 4 and 8"):
        rasterize_boxes(root, *((index, 4, 12, 8, 30) for index in (1, 3, 7, 9, 13)))


def test_single_slices_at_long_regular_distances_are_rejected(root):
    with pytest.raises(InputError, match=r"slices 1 and 8 may belong to one part or to two"):
        rasterize_boxes(root, *((index, 4, 12, 8, 30) for index in (0, 7, 14)))


def test_a_traced_label_map_is_not_interpolated(root):
    boxes = [(index, 4, 12, 8, 30) for index in (1, 3, 5)]
    path = write_contours(root / "rs", {"organ": boxes}, series_tags())
    edit(path, ManufacturerModelName="nnunet-ext")
    assert np.array_equal(rasterize(path), fill_boxes(*boxes))


def test_a_gap_that_may_separate_two_parts_is_rejected(root):
    with pytest.raises(InputError, match=r"'organ' is contoured on one slice in 2.*slices 5 and 11"):
        rasterize_boxes(root, *((index, 4, 12, 8, 30) for index in (0, 2, 4, 10, 12)))

import numpy as np
from skimage.measure import grid_points_in_poly

from nnunet_ext.imaging.dicom.polygons import fill, outline


def test_polygons_fill_as_in_scikit_image():
    generator = np.random.default_rng(0)
    for _ in range(50):
        polygon = generator.uniform(-5, 35, (generator.integers(3, 12), 2))
        assert np.array_equal(fill(polygon, (24, 30)), grid_points_in_poly((24, 30), polygon[:, ::-1]))


def test_outlines_cover_each_pixel_once_and_have_its_area():
    """So holes and islands survive, whether a program adds contours up or takes a nested one for a hole."""
    generator = np.random.default_rng(0)
    for _ in range(100):
        inside = generator.random((13, 17)) < generator.uniform(0.2, 0.97)
        polygons = outline(inside)
        assert np.array_equal(sum(fill(polygon, inside.shape).astype(int) for polygon in polygons), inside)
        areas = [abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in map(np.transpose, polygons)]
        assert sum(areas) == inside.sum()


def test_a_rectangle_has_four_corners():
    inside = np.zeros((6, 9), bool)
    inside[1:4, 2:9] = True
    (polygon,) = outline(inside)
    assert sorted(polygon.tolist()) == [[1.5, 0.5], [1.5, 3.5], [8.5, 0.5], [8.5, 3.5]]

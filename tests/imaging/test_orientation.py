import math
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import convert_from_simpleitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nnunet_ext.imaging.image import Geometry, Grid, Image
from nnunet_ext.imaging.nnunet_io import from_nnunet, to_nnunet
from nnunet_ext.imaging.orientation import Layout, in_layout

ORDERS = ["".join(letters) for axes in permutations(["LR", "PA", "SI"]) for letters in product(*axes)]
ANGLES = st.one_of(st.sampled_from([0, 20, 30, 45, 60, 90]), st.integers(-180, 180))


def scan(angles=(0, 0, 0), spacing=(1, 1, 5), shape=(3, 4, 5)):
    axes = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    return Image(
        np.arange(math.prod(shape), dtype=np.int16).reshape(shape), Geometry(spacing, (7, 8, 9), tuple(axes.ravel()))
    )


def stored_as(image, letters):
    """By SimpleITK, with the rounding of a NIfTI header."""
    volume = sitk.GetImageFromArray(image.pixels)
    volume.SetSpacing(image.geometry.spacing)
    volume.SetOrigin(image.geometry.origin)
    volume.SetDirection(image.geometry.direction)
    turned = convert_from_simpleitk(sitk.DICOMOrient(volume, letters))
    return replace(
        turned, geometry=replace(turned.geometry, direction=tuple(np.float32(turned.geometry.direction).tolist()))
    )


@settings(max_examples=15)
@given(
    st.tuples(ANGLES, ANGLES, ANGLES),
    st.sampled_from([(1, 1, 1), (1, 1, 2), (0.7, 1.1, 5), (8, 1, 1)]),
    st.builds(Layout, st.sampled_from(ORDERS), st.integers(0, 2), st.booleans()),
)
def test_all_48_orders_give_one_array_and_get_their_masks_back(angles, spacing, layout):
    original = scan(angles, spacing)
    expected, expected_properties = to_nnunet([original], layout)
    for letters in ORDERS:
        stored = stored_as(original, letters)
        pixels, properties = to_nnunet([stored], layout)
        assert np.array_equal(pixels, expected) and properties["spacing"] == expected_properties["spacing"]
        assert Geometry(**properties["sitk_stuff"]).difference(Geometry(**expected_properties["sitk_stuff"])) is None
        mask = from_nnunet(pixels[0], properties)
        assert np.array_equal(mask.pixels, stored.pixels) and mask.geometry == stored.geometry


@pytest.mark.parametrize("letters", ORDERS[::5])
def test_a_data_set_in_one_order_keeps_it_and_others_are_turned_as_by_simpleitk(letters):
    stored = stored_as(scan((5, -8, 12)), letters)
    layout = Layout.of([Grid(stored.shape, stored.geometry)])
    assert layout.letters == letters and Layout.of_reader(layout.reader) == layout
    assert in_layout(stored, layout).pixels is stored.pixels
    turned = in_layout(scan((5, -8, 12)), layout)
    assert np.array_equal(turned.pixels, stored.pixels) and turned.geometry.difference(stored.geometry) is None


def test_a_double_oblique_stack_keeps_its_slices_but_a_coronal_one_is_cut_as_the_training_data_was():
    short_axis, coronal = scan((60, 40, 30)), scan((90, 0, 0))
    assert np.abs(short_axis.geometry.axes[:, 2]).argmax() != 2
    turned = in_layout(short_axis, Layout("LPS"))
    assert {frozenset(plane.ravel()) for plane in turned.pixels} == {
        frozenset(plane.ravel()) for plane in short_axis.pixels
    }
    assert in_layout(coronal, Layout("LPS")).geometry.spacing == (1, 5, 1)


def test_where_the_scans_lie_in_several_planes_each_keeps_its_slices():
    scans = [scan(), scan(), scan((85, 0, 0)), scan((0, 80, 0))]
    layout = Layout.of([Grid(image.shape, image.geometry) for image in scans])
    assert [in_layout(image, layout).geometry.spacing for image in scans] == [(1, 1, 5)] * 4


def test_a_lone_slice_stays_one_slice():
    assert in_layout(scan((90, 0, 0), (1, 1, 1), (1, 4, 5)), Layout("LPS")).shape[0] == 1

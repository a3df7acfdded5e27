import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nnunet_ext.imaging.class_finding import choose_classes
from nnunet_ext.imaging.classes import Classes, class_codes
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import write_image
from nnunet_ext.imaging.mask_survey import survey
from nnunet_ext.imaging.masks import read_mask

COLOURS = st.tuples(*[st.integers(0, 255)] * 3).filter(any)
TRUTHS = arrays(np.uint8, (3, 4), elements=st.integers(0, 3)).map(lambda blocks: blocks.repeat(4, 0).repeat(4, 1))


def decoded(path, labels):
    mask = read_mask(path)
    classes, problems = choose_classes([survey(mask, path)], class_codes(labels))
    assert not problems
    return classes.decode(mask.codes)


@given(TRUTHS, st.sets(st.integers(1, 255), min_size=3, max_size=3), st.sampled_from([".png", ".tif"]))
def test_declared_values_become_labels_in_ascending_order(root, truth, values, ending):
    values = sorted(values)
    write_image(Image(np.uint8([0, *values])[truth]), root / f"mask{ending}")
    assert np.array_equal(decoded(root / f"mask{ending}", dict(zip("abc", values, strict=True))), truth)


@given(TRUTHS, st.lists(COLOURS.filter(lambda colour: len(set(colour)) > 1), min_size=3, max_size=3, unique=True))
def test_declared_colours_become_labels_in_the_order_given(root, truth, colours):
    write_image(Image(np.uint8([(0, 0, 0), *colours])[truth]), root / "mask.png")
    labels = {name: ",".join(map(str, colour)) for name, colour in zip("abc", colours, strict=True)}
    assert np.array_equal(decoded(root / "mask.png", labels), truth)


@given(arrays(np.uint8, (6, 7)))
def test_a_binary_mask_is_split_at_half_its_range_whatever_its_edges(codes):
    labels = Classes(["background", "lesion"], {0: 0, 255: 1}).decode(codes)
    assert np.array_equal(labels, codes > (0 if set(codes.ravel()) == {0, 1} else 127))

import json

import numpy as np
import PIL.Image
import pytest

from nnunet_ext.imaging.class_finding import choose_classes
from nnunet_ext.imaging.classes import class_codes
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import write_image
from nnunet_ext.imaging.mask_survey import survey
from nnunet_ext.imaging.masks import read_mask
from nnunet_ext.imaging.originals import Originals

TRUTH = np.uint8([[0, 1], [2, 0]]).repeat(4, 0).repeat(4, 1)


def stored_description(path, labels=None):
    surveys = [survey(read_mask(path), path)]
    classes, _ = choose_classes(surveys, labels and class_codes(labels))
    names = {name: value for value, name in enumerate(classes.names)}
    return json.loads(json.dumps({"labels": names, "original_labels": Originals.of_codes(classes, surveys).stored}))


@pytest.mark.parametrize(
    ("table", "palette", "labels"),
    [
        (np.uint8([0, 1, 4]), None, None),
        (np.uint8([0, 128, 255]), None, {"cup": "100-150", "disc": "200-255"}),
        (np.uint16([0, 500, 60000]), None, None),
        (np.uint8([[255] * 3, [255, 0, 0], [0, 0, 255]]), None, {"background": "white", "a": "red", "b": "blue"}),
        (np.uint8([0, 1, 3]), [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0], None),
    ],
)
def test_label_values_become_the_users_mask_again(root, table, palette, labels):
    original = PIL.Image.fromarray(table[TRUTH])
    if palette:
        original.putpalette(palette)
    original.save(root / "original.png")
    originals = Originals.in_description(stored_description(root / "original.png", labels))
    write_image(originals.restore(Image(TRUTH)), root / "restored.png")
    restored = PIL.Image.open(root / "restored.png")
    assert np.array_equal(restored, original) and np.array_equal(restored.convert("RGB"), original.convert("RGB"))


def test_classes_may_be_renamed_afterwards_but_not_renumbered(root):
    write_image(Image(np.uint8([0, 3, 7])[TRUTH]), root / "mask.png")
    description = stored_description(root / "mask.png")
    renamed = description | {"labels": {"background": 0, "liver": 1, "tumour": 2}}
    assert Originals.in_description(renamed).codes == {"background": [0], "liver": [3], "tumour": [7]}
    for labels in {"background": 0, "label_7": 1, "label_3": 2}, {"background": 0, "both": [1, 2], "label_7": [2]}:
        assert Originals.in_description(description | {"labels": labels}) is None

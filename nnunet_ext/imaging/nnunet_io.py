"""Volumes as nnU-Net takes and returns them, and the reader through which its own commands get our handling of them.

A data set names that reader in its `dataset.json`, as `VolumeIO_` and its layout, and its models store the name.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from nnunetv2.imageio.base_reader_writer import BaseReaderWriter

from nnunet_ext._utils.storage import replacing
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.alignment import align_image
from nnunet_ext.imaging.formats import stem
from nnunet_ext.imaging.image import Geometry, Image, grid_difference
from nnunet_ext.imaging.io import read_image, reading, silence_readers, write_image
from nnunet_ext.imaging.masks import whole_numbers
from nnunet_ext.imaging.orientation import Layout, in_layout, in_order_of
from nnunet_ext.imaging.volumes import read_grid

_STORED_AS = "nnunet_ext_stored_as"
_FLAT_SPACING = 999
"""How nnU-Net marks the axis that a 2D image lacks: with a spacing so many times the largest."""


def to_nnunet(channels: Sequence[Image], layout: Layout | None) -> tuple[np.ndarray, dict[str, Any]]:
    """A case's volumes as one (C, Z, Y, X) array in the layout's order, with nnU-Net's properties of it."""
    aligned = [channels[0], *(align_image(image, channels[0]) for image in channels[1:])]
    turned = [in_layout(image, layout) for image in aligned]
    for number, image in enumerate(turned):
        if difference := grid_difference(image, turned[0]):
            raise InputError(f"channel {number} has another geometry than channel 0: {difference}.")
    stored, geometry = channels[0].geometry, turned[0].geometry
    assert stored is not None and geometry is not None
    pixels = np.stack([image.pixels for image in turned], dtype=np.float32, casting="unsafe")
    spacing = list(geometry.spacing[::-1])
    if len(spacing) == 2:
        pixels, spacing = pixels[:, None], [_FLAT_SPACING * max(spacing), *spacing]
    # In plain types, since nnU-Net pickles these. Its own writers read the `_stuff`.
    return np.ascontiguousarray(pixels), {
        "spacing": spacing,
        "sitk_stuff": {"spacing": geometry.spacing, "origin": geometry.origin, "direction": geometry.direction},
        "nibabel_stuff": {"original_affine": geometry.affine},
        _STORED_AS: asdict(stored),
    }


def from_nnunet(labels: np.ndarray, properties: Mapping[str, Any]) -> Image:
    """A (Z, Y, X) mask for what `to_nnunet` gave, in the order and with the header of the case's first file."""
    labels = labels.astype(np.min_scalar_type(int(labels.max())), copy=False)
    return Image(in_stored_order(labels, properties), Geometry(**properties[_STORED_AS]))


def in_stored_order(values: np.ndarray, properties: Mapping[str, Any]) -> np.ndarray:
    """Any (Z, Y, X) array on the grid that `to_nnunet` gave, in the order of the case's first file."""
    geometry, stored = Geometry(**properties["sitk_stuff"]), Geometry(**properties[_STORED_AS])
    return in_order_of(values[0] if len(stored.spacing) == 2 else values, geometry, stored)[0]


def spacing_in_millimetres(properties: Mapping[str, Any], reader: str) -> list[float] | None:
    """From the properties that this reader or `to_nnunet` gave. A 2D image has two values, and a picture None."""
    spacing = [float(size) for size in properties["spacing"]]
    if math.isclose(spacing[0], _FLAT_SPACING * max(spacing[1:]), rel_tol=1e-6):
        spacing = spacing[1:]
    if _STORED_AS in properties:
        return spacing if properties[_STORED_AS]["calibrated"] else None
    ones_stand_for_none = len(spacing) == 2 or reader == "Tiff3DIO"
    return None if ones_stand_for_none and set(spacing) == {1} else spacing


def _check_lies_on_its_image(mask: Image, path: Path) -> None:
    """Each file is turned by its own header, and nnU-Net then pairs a training mask with its image by index."""
    case = stem(path.name)
    image_file = path.parent.parent / "imagesTr" / f"{case}_0000{path.name.removeprefix(case)}"
    if path.parent.name != "labelsTr" or not image_file.is_file() or mask.geometry is None:
        return
    image = read_grid(image_file)
    reoriented = Image(*in_order_of(mask.pixels, mask.geometry, image.geometry))
    difference = grid_difference(reoriented, image)
    if not difference and align_image(mask, image).pixels.strides != reoriented.pixels.strides:
        difference = "the NIfTI qform and sform give different orientations"
    if difference:
        raise InputError(f"doesn't lie on {image_file.name}: {difference}. Save it with its image's header.")


class _VolumeIO(BaseReaderWriter):
    layout: ClassVar[Layout]
    supported_file_endings: ClassVar = [".nii.gz", ".nrrd", ".mha"]

    def read_images(self, image_fnames: Sequence[str]) -> tuple[np.ndarray, dict[str, Any]]:
        silence_readers()
        channels = [read_image(Path(name)) for name in image_fnames]
        with reading(Path(image_fnames[0])):
            return to_nnunet(channels, self.layout)

    def read_seg(self, seg_fname: str) -> tuple[np.ndarray, dict[str, Any]]:
        silence_readers()
        path = Path(seg_fname)
        mask = read_image(path)
        with reading(path):
            _check_lies_on_its_image(mask, path)
            mask = replace(mask, pixels=whole_numbers(mask.pixels, mask.quantization_step))
            return to_nnunet([mask], self.layout)

    def write_seg(self, seg: np.ndarray, output_fname: str, properties: Mapping[str, Any]) -> None:
        with replacing(Path(output_fname)) as unfinished:
            write_image(from_nnunet(seg, properties), unfinished)


@cache
def __getattr__(name: str) -> type[BaseReaderWriter]:
    """The reader of this name. There is one for each layout, which nnU-Net's lookup and pickle both find here."""
    layout = Layout.of_reader(name)
    if layout is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return type(name, (_VolumeIO,), {"layout": layout, "__module__": __name__})

"""Gives a model its input as its training images were read, if their reader differed from the current one.

nnU-Net's readers ignore the units of NRRD and MetaImage headers. So did `convert` before it wrote
`READS_STORED_VALUES`, and it also applied display lookup tables and dropped a TIFF file's second or fourth sample.
"""

import math
from dataclasses import replace

from nnunet_ext.imaging.image import Geometry, Image
from nnunet_ext.imaging.originals import ORIGINAL_LABELS
from nnunet_ext.inference.model import Model
from nnunet_ext.workspace.labels import READS_STORED_VALUES


def match_training_values(image: Image, model: Model) -> Image:
    """Return `image`, from `read_image`, with the pixel values and the unit of the training data of `model`."""
    if model.dataset_json.get(READS_STORED_VALUES):
        return image
    if image.geometry:
        return replace(image, geometry=_select_unit(image.geometry, model))
    if ORIGINAL_LABELS not in model.dataset_json:  # `convert` didn't write the dataset
        return image
    if image.display_lut is not None and image.channels == 1:
        return replace(image, pixels=image.display_lut[image.pixels], display_lut=None)
    if image.channels in (2, 4) and model.files_per_case == 1:
        return replace(image, pixels=image.pixels[..., 0] if image.channels == 2 else image.pixels[..., :3])
    return image


def _select_unit(geometry: Geometry, model: Model) -> Geometry:
    """Return `geometry` in millimeters or in its header's unit, whichever is nearer to the spacing of `model`."""
    if not geometry.unit_lengths:
        return geometry
    model_spacing = min(model.configuration.spacing)
    candidates = geometry, geometry.convert_to_header_units()
    return min(candidates, key=lambda candidate: abs(math.log(min(candidate.spacing) / model_spacing)))

"""The fast recipe: ordinary settings for a short training, some of which are planned for the data set.

docs/fast-recipe.md gives the measurement behind each.
"""

import math
from collections.abc import Mapping
from typing import Any

from nnunet_ext.planning.plans import PARENT, read_configuration
from nnunet_ext.planning.thickness import thinnest_structure
from nnunet_ext.settings import RESET, Settings
from nnunet_ext.workspace.dataset import StoredDataset

_STEPS_PER_EPOCH = 100
_FOR_ALL = {
    "iterations_per_epoch": _STEPS_PER_EPOCH,
    "validation_iterations": 4,
    "optimizer": "muon",
    "warmup": 0.05,
    "schedule": "poly_by_step",
    "unet_width": 16,
    "unet_norm": "batch",
}
_FOR_VOLUMES = {"mirroring": False}  # anatomy lies one way, and learning the others takes steps

_EDGE_STEP = 32
"""Edges are multiples of this, so that no network pads them and the U-Net's strides divide them."""
_USUAL_EDGE = 128
_LARGEST_PATCH_EDGE = 256
_WHOLE_IMAGE_SIZES = (_USUAL_EDGE, 192, 256, 384, 512)
_SMALLEST_WHOLE_IMAGE_SIZE = 64
_FEWEST_PIXELS_ACROSS = 8
"""A picture is shrunk only so far that its thinnest kind of structure stays this thick."""

_USUAL_BATCH = 8
_PIXELS_PER_STEP = _USUAL_BATCH * _USUAL_EDGE**2
_SMALLEST_BATCH, _LARGEST_BATCH = 2, 32
_FEWEST_EPOCHS, _MOST_EPOCHS = 5, 100
_EPOCHS_PER_ROOT = 0.8
"""Of the steps in one pass over the data. It gives 200 cardiac MRI scans half an hour on one core."""


def fast_recipe(dataset: StoredDataset, plans: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's settings for a data set.

    Args:
        dataset: One that has been fingerprinted.
        plans: Its plans.
        changes: What the user sets beside the recipe. If that is a size or a patch, the rest is planned for it.
    """
    image = read_configuration(plans, PARENT)["median_image_size_in_voxels"]
    given = Settings().updated(changes)
    size = given.size
    slices_in_a_case = plans["original_median_shape_after_transp"][0]
    pictures = slices_in_a_case == 1
    if pictures and not {"size", "patch_size"} & changes.keys():
        size = whole_image_size(image, thinnest_structure(dataset, plans))
    if size:
        image = patch = (size, size)
        geometry = {"size": size, "test_time_mirroring": RESET}
    else:
        patch = given.patch_size or patch_for(image)
        geometry = {"patch_size": patch, "test_time_mirroring": False}  # overlapping tiles average views
    if not pictures:
        geometry |= _FOR_VOLUMES
    batch = batch_for(patch)
    all_pixels = dataset.planned_description()["numTraining"] * slices_in_a_case * math.prod(image)
    steps_to_see_all = all_pixels / (batch * math.prod(patch))
    return {**geometry, "batch_size": batch, "epochs": epochs_for(steps_to_see_all), **_FOR_ALL}


def whole_image_size(image: tuple[float, float], thickness: float) -> int | None:
    """The smallest size to which whole pictures can be resized, or None if they need patches at their own resolution.

    Args:
        image: The median height and width.
        thickness: Of the thinnest kind of structure, as a share of the picture's edge.
    """
    own_size = max(_SMALLEST_WHOLE_IMAGE_SIZE, _rounded_up(max(image)))
    if own_size <= _USUAL_EDGE:
        return own_size
    for size in _WHOLE_IMAGE_SIZES:
        if size <= own_size and size * thickness >= _FEWEST_PIXELS_ACROSS:
            return size
    return None


def patch_for(image: tuple[float, float]) -> tuple[int, int]:
    """Half the median image's edges, which keeps a structure's surroundings in view. A small image is taken whole."""
    height, width = (min(max(edge / 2, _USUAL_EDGE), _LARGEST_PATCH_EDGE, edge) for edge in image)
    return _rounded_up(height), _rounded_up(width)


def batch_for(patch: tuple[int, int]) -> int:
    """Small patches fill the usual step's pixels. Large ones may take twice as many before the batch is halved."""
    pixels = math.prod(patch)
    batch = min(max(_PIXELS_PER_STEP // pixels, _USUAL_BATCH), _LARGEST_BATCH)
    while batch * pixels > 2 * _PIXELS_PER_STEP and batch > _SMALLEST_BATCH:
        batch //= 2
    return batch


def epochs_for(steps_to_see_all: float) -> int:
    """Four times the data get twice the training: more of it needs more steps, but fewer passes."""
    return min(max(round(_EPOCHS_PER_ROOT * math.sqrt(steps_to_see_all)), _FEWEST_EPOCHS), _MOST_EPOCHS)


def _rounded_up(edge: float) -> int:
    return math.ceil(edge / _EDGE_STEP) * _EDGE_STEP

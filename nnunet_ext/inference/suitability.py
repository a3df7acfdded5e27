"""Refuses an image from which a model would make a wrong mask for a reason that shows beforehand."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.ct_values import SHIFT, Scale, is_offset_ambiguous, scale_of_scan, scale_of_structures
from nnunet_ext.imaging.image import MAX_VOXELS, MOST_SPACING_FACTOR
from nnunet_ext.inference.model import Model
from nnunet_ext.planning.whole_images import resizes_whole_images

_CONVERSIONS = {Scale.HOUNSFIELD: (Scale.SHIFTED, SHIFT), Scale.SHIFTED: (Scale.HOUNSFIELD, -SHIFT)}
"""For each of the two scales that differ only by an offset: the other one, and what to add to get it."""
_DECISIVE_RATIO = 4
"""Of a scan's distances from the training data with each offset. Above it, the nearer offset is that of the data."""


def check_suitable(model: Model, pixels: np.ndarray, spacing: Sequence[float]) -> None:
    """Raise `InputError` if the model can't take (C, Z, Y, X) pixels at this (z, y, x) spacing."""
    if len(pixels) != model.channels:
        raise InputError(f"has {len(pixels)} channels, and the model takes {model.channels}.")
    if not model.takes_pictures:
        _check_spacing(model, pixels.shape[1:], spacing)


def _check_spacing(model: Model, shape: Sequence[int], spacing: Sequence[float]) -> None:
    configuration = model.configuration
    if resizes_whole_images(configuration.configuration):
        return
    resampled_axes = model.plans.transpose_forward[-len(configuration.spacing) :]  # a 2D model keeps the slices
    own = np.take(spacing, resampled_axes)
    factors = own / configuration.spacing
    in_plane = factors[-2:]
    if in_plane.max() > MOST_SPACING_FACTOR or in_plane.min() < 1 / MOST_SPACING_FACTOR:
        cause = "Is its header in another unit than millimetres?"
    elif math.prod(shape) * factors.prod() > MAX_VOXELS:
        cause = f"Resampled, it would be past the limit of {MAX_VOXELS:,} voxels."
    else:
        return
    sizes = [" x ".join(f"{size:.3g}" for size in sizes) for sizes in (own, configuration.spacing)]
    raise InputError(f"its spacing is {sizes[0]} mm, and the model's is {sizes[1]} mm. {cause}")


def validate_ct_scale(
    model: Model, pixels: np.ndarray, features: np.ndarray, extract_features: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Raise `InputError` if a CT channel is on another scale than the training data.

    Only the normalizations that are checked here take values as they are. The others scale each image by its own.

    Args:
        model: The model.
        pixels: The image (C, Z, Y, X), before preprocessing.
        features: What `extract_features` returns for `pixels`.
        extract_features: Preprocesses an image like `pixels`, and returns the features that `model.familiar` bounds.
    """
    for channel, scheme in enumerate(model.configuration.normalization_schemes):
        if scheme not in ("AbdomenWindowNormalization", "CTNormalization"):
            continue
        statistics = model.plans.foreground_intensity_properties_per_channel.get(str(channel), {})
        scale = scale_of_scan(pixels[channel])
        if scale is Scale.WINDOWED and 0 <= statistics.get("min", -1) <= statistics["max"] <= 255:
            continue  # the training's values may have been windowed too
        expected = scale_of_structures(statistics) if scheme == "CTNormalization" else Scale.HOUNSFIELD
        is_certain = scheme != "CTNormalization" or not is_offset_ambiguous(statistics)
        if not is_certain and not model.familiar and (scale, expected) == (Scale.SHIFTED, Scale.HOUNSFIELD):
            continue  # it may have trained on shifted values, and would then have no valid input
        if not is_certain and model.familiar and scale in _CONVERSIONS:
            # The training images' features outweigh the presumption that dense structures are in HU.
            is_plausible = scale in (expected, Scale.SHIFTED)
            distance = model.familiar.compute_distance(features, channel)
            if is_plausible and not distance:
                continue
            other_scale, offset = _CONVERSIONS[scale]
            converted = pixels.astype(np.float32)
            converted[channel] += offset
            other_distance = model.familiar.compute_distance(extract_features(converted), channel)
            if distance > _DECISIVE_RATIO * other_distance:
                expected, is_certain = other_scale, True
            elif is_plausible or other_distance > _DECISIVE_RATIO * distance:
                continue
        if expected and scale and scale is not expected:
            verb = "trained" if is_certain else "probably trained"
            raise InputError(f"it holds {scale.value}, and the model {verb} on {expected.value}. Give it the same.")

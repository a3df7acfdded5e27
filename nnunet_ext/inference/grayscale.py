"""Converts a grayscale image that was saved in color, perhaps with colored annotations, for a model of one channel."""

import numpy as np
from scipy import ndimage

from nnunet_ext.errors import InputError

_RED_WEIGHT, _BLUE_WEIGHT = 0.299, 0.114
"""Of the luma in ITU-R BT.601, which JPEG and Pillow use. Green has the rest."""
_TOLERANCE = 0.05
"""As a fraction of the maximum value: how far compression moves a pixel from gray or from black."""
_MAX_COLORED_FRACTION = 0.1
"""Of the pixels that aren't black."""
_MAX_FILLED_FRACTION = 0.01
"""Of all pixels. It allows a vendor's logo, but no Doppler overlay and no colored specimen on a gray background."""
_MAX_LINE_WIDTH, _MAX_LINE_FRACTION = 10, 0.01
"""Of a line or a letter, blurred by JPEG: in pixels or, if that is more, as a fraction of the image's longer side."""


def convert_to_grayscale(pixels: np.ndarray) -> np.ndarray:
    """Return the luma (1, 1, H, W) of an RGB or opaque RGBA image (C, 1, H, W). Other `pixels` are returned unchanged.

    Raises:
        InputError: If more of the image is colored than calipers, text and a logo would be.
    """
    is_opaque_rgba = len(pixels) == 4 and pixels[3].min() == pixels[3].max()
    if len(pixels) != 3 and not is_opaque_rgba:
        return pixels
    rgb = pixels[:3].astype(np.float32)
    _validate_is_grayscale(rgb[:, 0])
    red, green, blue = rgb
    return (green + _RED_WEIGHT * (red - green) + _BLUE_WEIGHT * (blue - green))[None]  # exact for gray pixels


def _validate_is_grayscale(rgb: np.ndarray) -> None:
    brightness = rgb.max(axis=0)
    tolerance = _TOLERANCE * brightness.max()
    is_colored = brightness - rgb.min(axis=0) > tolerance
    non_black_count = int(np.count_nonzero(brightness > tolerance))
    colored_fraction = np.count_nonzero(is_colored) / max(1, non_black_count)
    width = max(_MAX_LINE_WIDTH, round(_MAX_LINE_FRACTION * max(is_colored.shape))) + 1
    is_filled = ndimage.maximum_filter(ndimage.minimum_filter(is_colored, width, mode="constant"), width)
    if colored_fraction > _MAX_COLORED_FRACTION or is_filled.mean() > _MAX_FILLED_FRACTION:
        raise InputError(
            f"is a color image ({is_colored.mean():.0%} of its pixels are colored, and not only by thin annotations), "
            "and the model takes grayscale images. Convert it to grayscale if it shows what the model trained on."
        )

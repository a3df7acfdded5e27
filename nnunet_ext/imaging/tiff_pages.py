"""What the tags of a TIFF page say about its stored values, for 2D images and stacks alike."""

import math

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from nnunet_ext.errors import InputError

_FAX_COMPRESSIONS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)


def has_inverted_bits(page: tifffile.TiffPage) -> bool:
    """Return whether the writer of a 1-bit WhiteIsZero page stored true as 0.

    tifffile tags every boolean array as WhiteIsZero, and stores it unchanged. Image libraries and editors invert the
    bits instead, so that true is displayed white. Only the writer's identity tells the two apart.

    Raises:
        InputError: If no tag identifies the writer.
    """
    if page.bitspersample != 1 or page.photometric != PHOTOMETRIC.MINISWHITE:
        return False
    if page.is_shaped or page.is_imagej or page.is_ome or "tifffile" in page.software:
        return False
    if page.software or page.compression in _FAX_COMPRESSIONS:
        return True
    raise InputError(
        "is a 1-bit WhiteIsZero TIFF file without a Software tag, so its foreground may be the value 1 or the color "
        "white (the value 0). Save it as PNG, with a white foreground."
    )


def get_alpha_index(page: tifffile.TiffPage) -> int | None:
    """Return the index of the sample that holds opacity, if any. Every other sample is a channel."""
    if not page.extrasamples:  # some writers of RGBA omit the ExtraSamples tag
        return 3 if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 else None
    for index, sample_type in enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples)):
        if sample_type != EXTRASAMPLE.UNSPECIFIED:
            return index
    return None


def compute_data_size(page: tifffile.TiffPage, shape: tuple[int, ...]) -> int:
    """Return the uncompressed size in bytes of an array of `shape` with the sample format of `page`."""
    return math.prod(shape) * int(np.max(page.bitspersample)) // 8

"""Recognises an image in a copy that has another number type, or that is mirrored or turned."""

import hashlib

import numpy as np

from nnunet_ext.imaging.image import Image

_VALUES_AT_ONCE = 1 << 20


def twin_digest(image: Image) -> str:
    """Equal for images with equal values, in any number type and in any order and direction of their axes.

    It digests the sum of every slice, row and column. Mirroring only reverses an axis's sums, and turning only
    exchanges two axes. The header and the order of a picture's colours don't count.
    """
    axes = []
    for sums in _sums_by_axis(image.pixels)[: len(image.shape)]:
        if len(sums) > 1:  # a volume of one slice is the twin of a picture
            forwards, backwards = (hashlib.sha256(run.tobytes()).digest() for run in (sums, sums[::-1]))
            axes.append(min(forwards, backwards))
    return hashlib.sha256(b"".join(sorted(axes))).hexdigest()


def _sums_by_axis(pixels: np.ndarray) -> list[np.ndarray]:
    """For each axis, the sum at each of its positions. Integers are added, so no order of adding rounds differently."""
    sums = [np.zeros(length, np.uint64) for length in pixels.shape]
    step = max(1, _VALUES_AT_ONCE // pixels[0].size)
    for start in range(0, len(pixels), step):
        block = pixels[start : start + step].astype(np.float32, order="C")
        block += 0  # turns -0.0 into 0.0
        bits = block.view(np.uint32)
        sums[0][start : start + step] = bits.reshape(len(bits), -1).sum(axis=1, dtype=np.uint64)
        plane = bits.sum(axis=0, dtype=np.uint64).reshape(pixels.shape[1], -1)
        sums[1] += plane.sum(axis=1)
        if pixels.ndim == 3:
            sums[2] += plane.sum(axis=0)
    return sums

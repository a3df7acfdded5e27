"""Labels drawn over an image, for people to look at."""

import numpy as np
import PIL.Image
from PIL import ImageColor

COLOURS = ("#56b4e9", "#f0e442", "#009e73", "#e69f00", "#cc79a7", "#0072b2", "#d55e00", "#ffffff")
"""Okabe and Ito's colour-blind-safe set."""
DOUBT_COLOUR = "#ff00ff"


def for_display(pixels: np.ndarray) -> np.ndarray:
    """A picture or slice as 8-bit RGB."""
    if pixels.dtype != np.uint8:
        low, high = np.percentile(pixels, (0.5, 99.5))
        pixels = (255 * ((pixels - low) / (high - low or 1)).clip(0, 1)).astype(np.uint8)
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def overlay(
    pixels: np.ndarray, labels: np.ndarray, longest_edge: int, doubtful: np.ndarray | None = None
) -> PIL.Image.Image:
    """Tint and outline each label, on a picture or on the fullest slice of a volume.

    `doubtful` is a mask of pixels to mark, on a picture or a single slice.
    """
    if labels.ndim == 3:
        fullest = np.count_nonzero(labels, axis=(1, 2)).argmax()
        pixels, labels = pixels[fullest], labels[fullest]
    step = max(1, max(labels.shape) // (2 * longest_edge))
    pixels, labels = pixels[::step, ::step], labels[::step, ::step]
    height, width = (max(1, edge * longest_edge // max(labels.shape)) for edge in labels.shape)
    shown = np.array(PIL.Image.fromarray(for_display(pixels)).resize((width, height)))
    labels = np.array(PIL.Image.fromarray(labels).resize((width, height), PIL.Image.Resampling.NEAREST))
    outline = np.any([labels != np.roll(labels, shift, axis) for shift in (1, -1) for axis in (0, 1)], axis=0)
    marked = labels > 0
    opacity = np.where(outline[marked], 1, 0.3)[:, None]
    colours = np.array([ImageColor.getrgb(colour) for colour in COLOURS])[(labels[marked] - 1) % len(COLOURS)]
    shown[marked] = shown[marked] * (1 - opacity) + colours * opacity
    if doubtful is not None:
        marks = PIL.Image.fromarray(doubtful[::step, ::step]).resize((width, height), PIL.Image.Resampling.NEAREST)
        shown[np.array(marks)] = ImageColor.getrgb(DOUBT_COLOUR)
    return PIL.Image.fromarray(shown)

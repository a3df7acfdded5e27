"""A mask as stored, before it is known which of its values are classes.

Every pixel becomes one integer *code*: its value if it is grey, or else its colour with `COLOUR` set.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.alignment import align_volume
from nnunet_ext.imaging.exif import DrawnOn, as_stored, upright
from nnunet_ext.imaging.image import Geometry, Image, OnGrid, grid_difference
from nnunet_ext.imaging.io import read_image, reading
from nnunet_ext.imaging.pictures import has_equal_channels

COLOUR = 1 << 24
COLOUR_TOLERANCE = 32
"""How far compression and resizing move the value of a flat area. CVC-ClinicDB's backgrounds reach 23."""
_ROUNDING = 1e-2
_PALETTE_SHIFT = 4
"""How far programs move black and white when they reduce a picture to a palette."""


@dataclass(frozen=True)
class Mask:
    codes: np.ndarray
    geometry: Geometry | None = None
    lossy: bool = False
    palette: dict[int, int] = field(default_factory=dict)
    """The palette index of each code, if the file has a palette."""
    orientation: int = 1
    """The EXIF tag by which it was turned upright."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def frame(self, number: int) -> "Mask":
        """One volume of a cine."""
        return replace(self, codes=self.codes[number])

    def stored_like(self, other: OnGrid) -> "Mask":
        """In the storage order of an image or another mask. Programs often save a mask in an order of their own.

        Raises:
            InputError: If the headers fit in two orientations. The message doesn't name the mask.
        """
        if self.geometry is None or other.geometry is None:
            return self
        if not self.geometry.calibrated and len(other.shape) == 3:  # it was drawn voxel by voxel
            return replace(self, geometry=replace(self.geometry, spacing=other.geometry.spacing))
        codes, geometry = align_volume(self.codes, self.geometry, other)
        return replace(self, codes=codes, geometry=geometry)


def colour_code(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR | red << 16 | green << 8 | blue


def as_colours(codes: int | np.ndarray) -> np.ndarray:
    """Codes (...) as RGB (..., 3)."""
    codes = np.asarray(codes, dtype=np.int32)[..., None]
    return np.where(codes >= COLOUR, codes >> np.array([16, 8, 0], dtype=np.int32) & 255, codes)


def brightness(codes: int | np.ndarray) -> np.ndarray:
    return as_colours(codes).max(-1)


def distances(codes: int | np.ndarray, others: Sequence[int]) -> np.ndarray:
    """From codes (...) to each of `others`: (..., len(others)). Between greys, the difference of their values."""
    difference = as_colours(codes)[..., None, :] - as_colours(np.array(others))
    return np.sqrt(np.square(difference, dtype=np.float32).mean(-1))


def code_text(code: int) -> str:
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def runs(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values and lengths of the runs of equal elements. Masks have few, so working on them is quick."""
    flat = array.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]])[: flat.size])
    return flat[starts], np.diff(starts, append=flat.size)


def tally(array: np.ndarray) -> dict[int, int]:
    """How often each value occurs."""
    values, lengths = runs(array)
    distinct, which = np.unique(values, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(which, lengths).astype(int).tolist(), strict=True))


def read_mask(path: Path, *, cine: bool = False) -> Mask:
    """Read a mask's codes. With `cine`, they may be (T, Z, Y, X)."""
    image = read_image(path, cine=cine)
    if image.display_lut is not None and image.display_lut.ndim == 2:  # so that --labels takes a color or a value
        image = replace(image, pixels=image.display_lut[image.pixels], indices=image.pixels)
    with reading(path):
        codes = _codes(image)
    if image.indices is None:
        return Mask(codes, image.geometry, image.lossy, orientation=image.orientation)
    used = np.unique(runs(codes.astype(np.int64) << 16 | image.indices)[0])
    palette = dict(zip((used >> 16).tolist(), (used & 0xFFFF).tolist(), strict=True))
    if len(palette) < len(used) and not codes.any():  # class numbers, saved without colours
        return Mask(image.indices, orientation=image.orientation)
    if len(palette) < len(used) and (image.alpha is None or image.alpha.min() == image.alpha.max()):
        if max(palette) >= COLOUR:  # class numbers, for some of which the palette has no color
            return Mask(image.indices, orientation=image.orientation)
        raise InputError(
            f"{path}: its palette gives several of the indices {sorted((used & 0xFFFF).tolist())} the same gray level, "
            "so they may be one class or several. Save it without a palette."
        )
    if _is_black_and_white(palette):
        codes = (codes > 127) * np.uint8(255)
        palette = {255 * (code > 127): index for code, index in palette.items()}
    return Mask(codes, palette=palette, orientation=image.orientation)


def _is_black_and_white(palette: dict[int, int]) -> bool:
    """Whether a palette's entries are the background and the foreground, such as the greys 3 and 253."""
    dark = [code for code in palette if code <= _PALETTE_SHIFT]
    light = [code for code in palette if 255 - _PALETTE_SHIFT <= code <= 255]
    is_grey_ramp = all(code == index for code, index in palette.items())
    return len(dark) == 1 and len(light) <= 1 and len(palette) == 1 + len(light) and not is_grey_ramp


def laid_on(mask: Mask, other: OnGrid, drawn_on: DrawnOn | None, partner: str = "its partner") -> Mask:
    """A mask in the storage order and orientation of its image or of another mask, whose grid it must have.

    Raises:
        InputError: If it fits in no way or in two. It calls `other` the `partner`, and doesn't name the mask.
    """
    mask = turned_like(mask.stored_like(other), other, drawn_on)
    if difference := grid_difference(mask, other):
        raise InputError(f"has another geometry than {partner}: {difference}.")
    return mask


def orientation_of(grid: OnGrid) -> int:
    """The EXIF tag by which a picture or its mask was turned upright."""
    return grid.orientation if isinstance(grid, Image | Mask) else 1


def turned_like(mask: Mask, other: OnGrid, drawn_on: DrawnOn | None) -> Mask:
    """A mask, laid on a picture or on another mask whose EXIF tag may differ from its own.

    Args:
        mask: As it was read.
        other: Upright, as it was read.
        drawn_on: What the user says that the mask was drawn on, if anything.

    Raises:
        InputError: If the mask may have been drawn on the stored pixels, and the user hasn't said. It names no file.
    """
    orientation = orientation_of(other)
    if mask.orientation == orientation or mask.geometry or drawn_on == "upright":
        return mask
    if_drawn_on_stored = upright(as_stored(mask.codes, mask.orientation), orientation)
    if drawn_on == "stored":
        return replace(mask, codes=if_drawn_on_stored, orientation=orientation)
    if if_drawn_on_stored.shape != other.shape or np.array_equal(if_drawn_on_stored, mask.codes):
        return mask
    fit = "either way" if mask.shape == other.shape else "only the pixels as they are stored"
    choice = option("--masks-drawn-on upright or --masks-drawn-on stored", 'masks_drawn_on="upright" or "stored"')
    raise InputError(
        f"its EXIF orientation is {mask.orientation} and that of its partner is {orientation}, so one was turned "
        f"or mirrored, and the mask fits {fit}. Say how your drawing program showed the photographs: {choice}."
    )


def whole_numbers(pixels: np.ndarray, quantization_step: float = 0.0) -> np.ndarray:
    """A mask's values in an integer type.

    A file that stores scaled integers holds the representable value nearest to each label, such as 1.976 for 2. That
    is at most half of `quantization_step` away, which identifies the label if the step is less than 1.
    """
    if pixels.dtype == bool:
        return pixels.astype(np.uint8)
    if pixels.dtype.kind != "f":
        return pixels
    whole = np.rint(pixels)
    tolerance = max(_ROUNDING, 0.501 * quantization_step if quantization_step < 1 else 0)
    if not np.abs(pixels - whole).max() <= tolerance:
        raise InputError("a mask whose values aren't whole numbers. Was it resampled with interpolation?")
    return whole.astype(np.int32)


def _codes(image: Image) -> np.ndarray:
    if image.is_multichannel:
        if not has_equal_channels(image.pixels):
            raise InputError(
                f"a mask with {image.channels} channels, none of which is tagged as alpha. Save one label map, or a "
                "file for each structure."
            )
        image = replace(image, pixels=image.pixels[..., 0])
    pixels = whole_numbers(image.pixels, image.quantization_step)
    if pixels.dtype == np.uint16 and image.channels == 3:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.max() > (255 if image.channels == 3 else COLOUR - 1):
        raise InputError(f"a mask with the value {pixels.max()}, which is neither a class nor a colour.")
    if image.alpha is not None:
        pixels = _over_black(pixels, image.alpha)
    if pixels.ndim == len(image.shape):
        return pixels
    red, green, blue = (pixels[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def _over_black(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Transparent is background, and a mask's most opaque pixel has its full colour."""
    most = int(alpha.max())
    if alpha.min() == most:  # unused, unless the whole mask is one transparent colour
        return np.zeros_like(pixels) if most == 0 and (pixels == pixels[0, 0]).all() else pixels
    if not pixels[alpha > 0].any():  # drawn in black
        pixels = np.full(alpha.shape, 255, dtype=np.uint8)
    elif not np.atleast_3d(pixels)[alpha == most].any(-1).all():
        raise InputError("has both transparent and black areas, so it is unclear whether black is a class.")
    opacity = alpha.astype(np.float32) / most
    return np.rint(pixels * (opacity[..., None] if pixels.ndim == 3 else opacity)).astype(pixels.dtype)

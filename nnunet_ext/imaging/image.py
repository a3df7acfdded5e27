"""A picture or a volume in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from nnunet_ext.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""It is its own inverse."""
MAX_VOXELS = 2_000_000_000
MAX_COMPRESSION_RATIO = 10_000
"""Deflate reaches 1032, and Zstandard about 6000 on an empty TIFF stack."""
_MIN_CHECKED_DATA_SIZE = 128 * 2**20
"""In bytes. WebP and CCITT compress an empty mask beyond any ratio, so smaller images are exempt."""
MOST_SPACING_FACTOR = 30
"""Scans of one kind differ in their pixels' size by less. A wrong unit makes 1000."""


@dataclass(frozen=True)
class Geometry:
    """Where a volume's voxels lie, in SimpleITK's (x, y, z) order and in DICOM's patient space (LPS)."""

    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    nifti_header: bytes | None = field(default=None, compare=False, repr=False)
    """The spatial fields of the file that this was read from. Its masks must keep both transforms, and any skew."""
    calibrated: bool = field(default=True, compare=False, repr=False)
    """False for a TIFF stack that doesn't give its voxels' size, whose spacing is then 1."""
    unit_lengths: tuple[float, ...] = field(default=(), compare=False, repr=False)
    """For an NRRD or MetaImage header with other units than millimeters: each spatial axis's unit, in millimeters.
    `spacing` and `origin` are already converted."""

    @property
    def axes(self) -> np.ndarray:
        """A matrix whose columns are the unit vectors of x, y and z."""
        return np.reshape(self.direction, (len(self.spacing), -1))

    @property
    def affine(self) -> np.ndarray:
        """From voxel indices to NIfTI's patient space (RAS), as a 4x4 matrix."""
        dimensions = len(self.spacing)
        affine = np.eye(4)
        affine[:dimensions, :dimensions] = self.axes * self.spacing
        affine[:dimensions, 3] = self.origin
        return LPS_TO_RAS @ affine

    @classmethod
    def from_arrays(cls, spacing: np.ndarray, origin: np.ndarray, axes: np.ndarray) -> "Geometry":
        return cls(tuple(spacing.tolist()), tuple(origin.tolist()), tuple(axes.ravel().tolist()))

    @classmethod
    def aligned(cls, spacing: Sequence[float]) -> "Geometry":
        """At the origin, with the axes of the patient's own space."""
        return cls(tuple(spacing), (0.0,) * len(spacing), tuple(np.eye(len(spacing)).ravel().tolist()))

    def scale_space(self, factors: Sequence[float]) -> "Geometry":
        """Return the geometry with the coordinates on each axis of space multiplied by `factors`."""
        steps = np.array(factors)[:, None] * self.axes * self.spacing
        spacing = np.linalg.norm(steps, axis=0)
        return Geometry.from_arrays(spacing, np.multiply(self.origin, factors), steps / spacing)

    def convert_to_header_units(self) -> "Geometry":
        """Return the numbers in the file's header, which is all that ITK and nnU-Net's readers see of it."""
        return self.scale_space([1 / length for length in self.unit_lengths]) if self.unit_lengths else self

    def difference(self, other: "Geometry") -> str | None:
        """What differs by more than headers' rounding, if anything."""
        tolerances = {"spacing": min(self.spacing) / 1000, "origin": min(self.spacing) / 20, "direction": 1e-3}
        for name, tolerance in tolerances.items():
            own, others = getattr(self, name), getattr(other, name)
            if not np.allclose(own, others, rtol=1e-4 if name == "spacing" else 0, atol=tolerance):
                return f"{name} {np.round(own, 4).tolist()}, not {np.round(others, 4).tolist()}"
        return None


@dataclass(frozen=True)
class Image:
    pixels: np.ndarray
    """A picture, upright: (H, W) if it is grey however it was stored, else (H, W, 3), or (H, W, C) for a
    multichannel TIFF file. A volume: (Z, Y, X). A cine, if one was asked for: (T, Z, Y, X)."""
    geometry: Geometry | None = None
    """None for a picture."""
    alpha: np.ndarray | None = None
    indices: np.ndarray | None = None
    """Of a palette picture, whose `pixels` are the colours."""
    lossy: bool = False
    orientation: int = 1
    """The EXIF tag by which a picture was turned upright. A predicted mask has that of its photograph."""
    display_lut: np.ndarray | None = None
    """The lookup table through which viewers show `pixels`: (N,) gray levels or (N, 3) colors. It isn't applied."""
    quantization_step: float = 0.0
    """The distance between representable values, if the file stores integers with a scale factor."""

    @property
    def channels(self) -> int:
        return self.pixels.shape[2] if self.geometry is None and self.pixels.ndim == 3 else 1

    @property
    def is_multichannel(self) -> bool:
        """Whether it has several channels that aren't red, green and blue."""
        return self.channels not in (1, 3)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape if self.geometry else self.pixels.shape[:2]

    @property
    def ending(self) -> str:
        """The format in which nnU-Net reads all of it. Its PNG reader cuts 16-bit colour to 8 bits."""
        if self.geometry:
            return ".nii.gz"
        fits_png = self.pixels.dtype == np.uint8 or (self.pixels.dtype == np.uint16 and self.channels == 1)
        return ".png" if fits_png else ".tif"

    def in_colour(self) -> "Image":
        return self if self.channels == 3 else replace(self, pixels=np.repeat(self.pixels[..., None], 3, axis=2))


class OnGrid(Protocol):
    """An image or a mask."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def geometry(self) -> Geometry | None: ...


def grid_difference(own: OnGrid, other: OnGrid) -> str | None:
    """Why the pixels of `own` don't lie on those of `other`, if they don't."""
    if (own.geometry is None) != (other.geometry is None):
        return "one is a picture, the other a volume"
    if own.shape != other.shape:
        return f"it has size {_size_text(own)}, not {_size_text(other)}"
    if own.geometry and other.geometry:
        return own.geometry.difference(other.geometry)
    return None


def _size_text(image: OnGrid) -> str:
    return "x".join(map(str, image.shape[::-1]))


class Grid(NamedTuple):
    """A volume without its voxels."""

    shape: tuple[int, ...]
    geometry: Geometry


def check_volume_size(size: Sequence[int], values_per_voxel: int = 1, *, cine: bool = False) -> None:
    """Refuse by its header a file that is too large, or that isn't one 2D or 3D image or, if allowed, a `cine`."""
    if len(size) not in ((2, 3, 4) if cine else (2, 3)) or values_per_voxel != 1:
        raise InputError(f"has size {tuple(size)} and {values_per_voxel} values per voxel. Expected a 2D or 3D image.")
    if math.prod(size) > MAX_VOXELS:
        raise InputError(f"has {math.prod(size):,} voxels, past the limit of {MAX_VOXELS:,}.")


def check_data_size(data_size: int, file_size: int) -> None:
    """Reject a header that declares `data_size` bytes of pixels which a file of `file_size` bytes can't hold.

    Decoders allocate the declared size before they read, and some fill in missing data without an error.
    """
    if data_size > max(_MIN_CHECKED_DATA_SIZE, MAX_COMPRESSION_RATIO * file_size):
        raise InputError(
            f"its header declares {data_size:,} bytes of pixels in a file of {file_size:,} bytes, which exceeds the "
            f"compression ratio limit of {MAX_COMPRESSION_RATIO:,}. It is truncated or corrupt: copy or save it again."
        )


def voxel_size(spacing: Sequence[float] | None) -> tuple[float, str]:
    """A voxel's size and its unit, from the spacing in millimetres, if that is known. A 2D image has areas."""
    if spacing is None:
        return 1.0, "px"
    return (math.prod(spacing) / 1000, "ml") if len(spacing) == 3 else (math.prod(spacing), "mm²")

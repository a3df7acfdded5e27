"""DICOM images that aren't slices of a volume, such as radiographs and ultrasound frames."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.cine import frame_name
from nnunet_ext.imaging.dicom.headers import Header, case_name
from nnunet_ext.imaging.dicom.libraries import pydicom, read_file
from nnunet_ext.imaging.dicom.values import apply_modality_transform, compute_value_range
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.pictures import MAX_PIXELS


@dataclass(frozen=True)
class Image2D:
    """One frame of a file. It has the attributes by which a `Series` becomes a case."""

    header: Header
    identifier: str
    """The file's SOPInstanceUID or, if that is empty or not unique, a digest of its content."""
    frame: int = 0

    @property
    def name(self) -> str:
        """The name of its case, and of its predicted mask."""
        return self.add_frame_suffix(case_name(self.header.patient, self.identifier))

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def add_frame_suffix(self, name: str) -> str:
        """Return `name`, with the frame's number if the file has several frames."""
        return frame_name(name, self.frame) if self.header.image_2d_count > 1 else name

    def read(self) -> Image:
        """Return the gray values, or RGB if the frame has color.

        These values have no physical unit, and vendors store the same radiograph with either polarity. MONOCHROME1 is
        therefore inverted, so that bone is bright in every image.
        """
        with reading(self.path):
            dataset = read_file(self.path, pixels=False)
            if dataset.Rows * dataset.Columns > MAX_PIXELS:
                raise InputError(f"has {dataset.Rows * dataset.Columns:,} pixels, past the limit of {MAX_PIXELS:,}.")
            # Given a path, pydicom reads only one frame of a clip, but it needs the preamble and can't inflate.
            is_seekable = dataset.preamble and not dataset.file_meta.TransferSyntaxUID.is_deflated
            source = self.path if self.header.image_2d_count > 1 and is_seekable else read_file(self.path)
            stored = pydicom.pixels.pixel_array(source, index=self.frame)
            if dataset.PhotometricInterpretation.startswith("MONOCHROME"):
                pixels = _convert_gray(stored, dataset, self.frame)
            else:
                pixels = _convert_color(stored, dataset)
            return Image(pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def _convert_gray(stored: np.ndarray, dataset: pydicom.Dataset, frame: int) -> np.ndarray:
    """Return unsigned integers of the stored width or of 16 bits if they hold the values, and otherwise float32."""
    values = apply_modality_transform(stored, dataset, frame)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = sum(compute_value_range(dataset, frame)) - values
    for dtype in (np.uint8, np.uint16) if stored.itemsize == 1 else (np.uint16,):
        if np.array_equal(integers := values.astype(dtype), values):
            return integers
    return values


def _convert_color(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """pydicom has converted YBR to RGB. A palette's entries have 16 bits, for a display of 8."""
    rgb = stored
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        palette = pydicom.pixels.apply_color_lut(np.arange(2**dataset.BitsStored, dtype=stored.dtype), dataset)[:, :3]
        rgb = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[stored]
    return rgb[..., 0] if (rgb == rgb[..., :1]).all() else rgb

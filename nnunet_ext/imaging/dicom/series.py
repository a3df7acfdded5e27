"""A series of slices as one volume.

The tags give the geometry and pydicom decodes the pixels. SimpleITK's series reader would stack uneven or tilted slices
as if they were regular, and takes one scale for all frames of a multi-frame file.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.grid import stack
from nnunet_ext.imaging.dicom.headers import Header, Slice, case_name
from nnunet_ext.imaging.dicom.libraries import pydicom, read_file
from nnunet_ext.imaging.dicom.values import apply_modality_transform
from nnunet_ext.imaging.image import Grid, Image
from nnunet_ext.imaging.io import reading


@dataclass(frozen=True)
class Series:
    header: Header
    """Of one of its files."""
    slices: Sequence[Slice]
    """Parallel, and in the order of their heights."""
    volume_number: int | None = None
    """From 1, if the DICOM series holds several volumes, such as the phases of a heartbeat."""
    split_error: str = ""
    """Why its slices can't be split into volumes, if they can't. It is raised when the series is used."""

    @property
    def name(self) -> str:
        """The name of its case, and of its predicted mask."""
        name = case_name(self.header.patient, self.header.series)
        return name if self.volume_number is None else f"{name}_v{self.volume_number:02d}"

    @property
    def path(self) -> Path:
        """The file of its first slice, by which a user can find it."""
        return self.slices[0].path

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(each.path for each in self.slices))

    @cached_property
    def grid(self) -> Grid:
        """Raises `InputError` if a slice is missing or doubled, the gantry was tilted, or the volume is too large."""
        try:
            if self.split_error:
                raise InputError(self.split_error)
            return stack([each.plane for each in self.slices], self.slices[0].shape)
        except InputError as error:
            raise InputError(f"{describe_series(self.header)}: {error}") from None

    def read(self) -> Image:
        """The volume in the scanner's units, such as Hounsfield's: int16 where that holds them, and else float32."""
        heights_in_file: dict[Path, dict[int, int]] = defaultdict(dict)
        for height, each in enumerate(self.slices):
            heights_in_file[each.path][each.frame] = height

        pixels = np.empty(self.grid.shape, dtype=np.int16)
        for path, heights in heights_in_file.items():
            with reading(path):
                dataset = read_file(path)
                frames = pydicom.pixels.iter_pixels(dataset, indices=list(heights))
                for (frame, height), stored in zip(heights.items(), frames, strict=True):
                    values = apply_modality_transform(stored, dataset, frame)
                    if pixels.dtype == np.int16 and not np.array_equal(values.astype(np.int16), values):
                        pixels = pixels.astype(np.float32)
                    pixels[height] = values
        return Image(pixels, self.grid.geometry)


def describe_series(header: Header) -> str:
    """Names a series in a message: by one of its files, its modality and its number."""
    words = filter(None, [header.modality, "series", header.series_number])
    return f"{header.path} ({' '.join(words)})"

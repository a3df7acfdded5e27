"""What the SEG and RTSTRUCT files that we write have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from PIL import ImageColor

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.libraries import pydicom, read_file
from nnunet_ext.imaging.dicom.series import Series
from nnunet_ext.imaging.overlay import COLOURS

PROGRAM = "nnunet-ext"
UTF_8 = "ISO_IR 192"
_LONG_STRING_BYTES = 64
_SERIES_NUMBER = 1000
"""High, so that viewers list the masks after the scanner's own series."""


@dataclass(frozen=True)
class Segment:
    """One structure of a predicted mask."""

    name: str
    values: Sequence[int]
    """Its label values: several if it is one of nnU-Net's regions, which may overlap."""

    def inside(self, labels: np.ndarray) -> np.ndarray:
        inside = labels == self.values[0]
        for value in self.values[1:]:
            inside |= labels == value
        return inside


def colour(number: int) -> tuple[int, ...]:
    """Red, green and blue of the segment with this number, from 1, as in our overlays."""
    return ImageColor.getrgb(COLOURS[(number - 1) % len(COLOURS)])


def long_string(text: str) -> str:
    """Text as DICOM's type LO allows it: short, and without a backslash, which separates values."""
    return text.replace("\\", "/").encode()[:_LONG_STRING_BYTES].decode(errors="ignore")


def source_header(series: Series) -> pydicom.Dataset:
    """The tags of the series' first file, with their text decoded, so that they can be written as UTF-8."""
    header = read_file(series.path, pixels=False)
    header.decode()
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID"):
        if not header.get(keyword):
            raise InputError(f"has no {keyword}, which a SEG or an RTSTRUCT must refer to. Write its mask as NIfTI.")
    return header


def new_series(algorithm: str) -> dict[str, Any]:
    """highdicom's arguments for a file that makes up a new series, and that says what made it."""
    return {
        "series_instance_uid": pydicom.uid.generate_uid(prefix=None),
        "sop_instance_uid": pydicom.uid.generate_uid(prefix=None),
        "series_number": _SERIES_NUMBER,
        "instance_number": 1,
        "series_description": long_string(f"Automatic segmentation: {algorithm}"),
        "manufacturer": PROGRAM,
        "manufacturer_model_name": PROGRAM,
        "software_versions": version(PROGRAM),
        "device_serial_number": "0",
        "specific_character_set": UTF_8,
    }


def item(**tags: Any) -> pydicom.Dataset:
    """An item of a sequence."""
    dataset = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset

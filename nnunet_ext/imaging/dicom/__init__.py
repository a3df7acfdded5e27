"""DICOM: image series, and the RTSTRUCT and SEG files that hold their masks.

`search` sorts files into series and masks, `series` reads a series, and `rtstruct` and `seg` read and write masks.
Those modules need the extra `dicom`. This one doesn't, so anything may ask it whether a file is DICOM.
"""

from pathlib import Path
from typing import Literal

from nnunet_ext.imaging.formats import READABLE, has_ending

MaskFormat = Literal["nifti", "seg", "rtstruct"]
"""What the mask of a series can be written as."""

_PREAMBLE_LENGTH = 128
_BARE_STARTS = (b"\x08\x00\x00\x00", b"\x08\x00\x05\x00", b"\x08\x00\x08\x00", b"\x08\x00\x12\x00", b"\x08\x00\x16\x00")
"""Older programs write no preamble. Their files start with one of the first tags of group 0008."""


def is_dicom(path: Path) -> bool:
    """Whether a file is DICOM, with any ending or none. A damaged `.dcm` file counts, so that it is reported."""
    if path.suffix.lower() == ".dcm":
        return True
    if has_ending(path, READABLE):
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_PREAMBLE_LENGTH + 4)
    except OSError:
        return False
    return start[_PREAMBLE_LENGTH:] == b"DICM" or start.startswith(_BARE_STARTS)

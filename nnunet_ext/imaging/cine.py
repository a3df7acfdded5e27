"""4D NIfTI files, such as cine MRI. Each frame is a volume of its own."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import NIFTI, has_ending
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.nifti import read_nifti_grid


def frame_count(path: Path) -> int | None:
    """None for any file but a 4D one. One that can't be read is reported when it is used."""
    if not has_ending(path, NIFTI):
        return None
    with suppress(InputError), reading(path):
        shape = read_nifti_grid(path, cine=True).shape
        if len(shape) == 4:
            return shape[0]
    return None


def labelled_frames(mask: np.ndarray) -> list[int]:
    """The frames of a (T, Z, Y, X) mask that aren't empty. People label a few frames, and leave the others."""
    return np.flatnonzero(mask.any(axis=(1, 2, 3))).tolist()


def frame_name(name: str, frame: int) -> str:
    """The name of the case that one frame makes. It counts from 1, as viewers do."""
    return f"{name}_frame{frame + 1:02d}"

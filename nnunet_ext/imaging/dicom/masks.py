"""Reads the named structures of RTSTRUCT and SEG files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import rtstruct, seg
from nnunet_ext.imaging.dicom.libraries import read_file
from nnunet_ext.imaging.image import Grid, OnGrid
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.structures import Structure, plain_name

_READERS = {"RTSTRUCT": rtstruct.structures_of, "SEG": seg.structures_of}


def read_structures(paths: Sequence[Path], grid: OnGrid | None) -> list[Structure]:
    """The structures of one series' masks. Drawing one that two files have is refused, as they may be two opinions.

    Args:
        paths: RTSTRUCT and SEG files. Some programs write a file for each structure.
        grid: What to draw them on: their series, or a copy of it in any storage order, or for a SEG its 2D image.
            Without one, only their names and numbers are kept in memory.
    """
    structures: list[tuple[Path, Structure]] = []
    files_with_name: dict[str, set[Path]] = {}
    path_by_uid: dict[str, Path] = {}
    conflict = ""
    for path in paths:
        uid, file_structures = _read(path, grid)
        if uid and path_by_uid.setdefault(uid, path) != path:  # `search` has removed the copies
            conflict = (
                f"{path_by_uid[uid]} and {path} have one SOPInstanceUID, but different contents. Keep one version."
            )
        for structure in file_structures:
            structures.append((path, structure))
            files_with_name.setdefault(plain_name(structure.name), set()).add(path)

    usable = []
    for path, structure in structures:
        others = files_with_name[plain_name(structure.name)] - {path}
        if conflict:
            structure = replace(structure, draw=_refusal(conflict))
        elif others:
            cause = f"{structure.name!r} of this series is in both {path} and {min(others)}. Keep one."
            structure = replace(structure, draw=_refusal(cause))
        usable.append(structure)
    return usable


def _read(path: Path, grid: OnGrid | None) -> tuple[str, list[Structure]]:
    """Return the file's SOPInstanceUID and its structures."""
    with reading(path):
        dataset = read_file(path, pixels=grid is not None)
        modality = dataset.get("Modality")
        if modality not in _READERS:
            raise InputError(f"is DICOM of the modality {modality!r}, and not an RTSTRUCT or a SEG.")
        if grid and grid.geometry and len(grid.shape) == 3:
            structures = _READERS[modality](dataset, Grid(grid.shape, grid.geometry))
        elif grid and grid.geometry is None and modality == "SEG":
            structures = seg.read_structures_2d(dataset, grid.shape)
        else:
            refuse = _refusal(f"this {modality} can be drawn only on a 3D volume.")
            structures = [replace(structure, draw=refuse) for structure in _READERS[modality](dataset, None)]
        return str(dataset.get("SOPInstanceUID") or ""), structures


def _refusal(cause: str) -> Callable[[], np.ndarray]:
    def draw() -> np.ndarray:
        raise InputError(cause)

    return draw

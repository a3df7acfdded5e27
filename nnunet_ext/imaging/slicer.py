"""3D Slicer's `.seg.nrrd`: label maps in layers, and a header that names each segment.

The format is described in Slicer's developer guide, under Modules, Segmentations.
"""

import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import NRRD, has_ending
from nnunet_ext.imaging.image import Grid, OnGrid, check_volume_size
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.structures import Structure
from nnunet_ext.imaging.volumes import read_header_grid, read_voxels

_INDEX_TOLERANCE = 0.05
"""In voxels: how far the rounding in headers moves a grid."""


def is_segmentation(path: Path) -> bool:
    """Whether a file is an NRRD with segments, under any name. One that can't be read is reported when it is used."""
    if not has_ending(path, NRRD):
        return False
    try:
        return _header(path).HasMetaDataKey("Segment0_Name")
    except InputError:
        return False


def grid_of(path: Path) -> Grid:
    """The file's own grid, which Slicer may have cropped to the segments."""
    with reading(path):
        return read_header_grid(_header(path))


def read_segments(path: Path, grid: OnGrid | None) -> list[Structure]:
    """The file's segments, to be drawn on `grid` or else on its own. Only the header is read until one is drawn."""
    header = _header(path)
    fields = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}

    @cache
    def layers() -> np.ndarray:
        check_volume_size(header.GetSize())
        return read_voxels(header).reshape(*header.GetSize()[::-1], -1)

    def draw(layer: int, value: int | None) -> np.ndarray:
        inside = layers()[..., layer] != 0 if value is None else layers()[..., layer] == value
        return inside if grid is None else _placed(inside, grid_of(path), grid)

    segments = []
    with reading(path):
        for index in sorted(int(key[7:-5]) for key in fields if re.fullmatch(r"Segment\d+_Name", key)):
            # Before version 4.11, each segment had a layer of its own, and no value.
            layer = int(fields.get(f"Segment{index}_Layer", index))
            value = int(fields[f"Segment{index}_LabelValue"]) if f"Segment{index}_LabelValue" in fields else None
            number = value if layer == 0 else None  # each further layer counts from 1 again
            name = fields[f"Segment{index}_Name"].encode(errors="surrogateescape").decode(errors="replace")
            segments.append(Structure(name, partial(draw, layer, value), number, may_be_placeholder=True))
    return segments


def _header(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    with reading(path):
        reader.ReadImageInformation()
    return reader


def _placed(inside: np.ndarray, own: Grid, target: OnGrid) -> np.ndarray:
    """A segment on a grid of the same voxels, which may be larger or smaller, or be stored in another order."""
    if target.geometry is None or not len(target.shape) == inside.ndim == 3:
        raise InputError("has another geometry than its partner: one is a volume, and the other isn't.")
    # Slicer ignores the units of the image's header, and writes the segmentation with the same numbers and no units.
    target_geometry = target.geometry if own.geometry.unit_lengths else target.geometry.convert_to_header_units()
    to_target = np.linalg.inv(target_geometry.affine) @ own.geometry.affine
    whole = np.rint(to_target).astype(int)
    drift = np.abs(to_target - whole) @ [*inside.shape[::-1], 1]
    steps, offset = whole[:-1, :-1], whole[:-1, -1]
    if drift.max() > _INDEX_TOLERANCE or not np.array_equal(steps @ steps.T, np.eye(inside.ndim)):
        raise InputError(
            "has another geometry than its partner: their voxels don't coincide. In Slicer, export the segmentation "
            "with the image as its reference volume."
        )
    if inside.shape == target.shape and np.array_equal(whole, np.eye(len(whole))):
        return inside
    places = (steps @ np.array(np.nonzero(inside)[::-1]) + offset[:, None])[::-1]
    if (places < 0).any() or (places >= np.array(target.shape)[:, None]).any():
        raise InputError("has a segment that reaches beyond its partner. Was it drawn on another scan?")
    placed = np.zeros(target.shape, dtype=bool)
    placed[tuple(places)] = True
    return placed

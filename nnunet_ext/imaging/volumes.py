"""Volumes on disk: NIfTI, NRRD, MHA and MHD."""

import errno
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from nnunet_ext.imaging.formats import NIFTI, NRRD, has_ending
from nnunet_ext.imaging.image import Geometry, Grid, Image, check_data_size, check_volume_size
from nnunet_ext.imaging.nifti import read_nifti, read_nifti_grid, write_nifti
from nnunet_ext.imaging.text_headers import add_unit_field, get_data_file_size, read_unit_lengths


def read_volume(path: Path, *, cine: bool = False) -> Image:
    """Read one 2D or 3D image with its geometry or, with `cine`, also a 4D NIfTI file."""
    if has_ending(path, NIFTI):
        return read_nifti(path, cine=cine)
    reader = _reader(path)
    return Image(read_voxels(reader), read_header_grid(reader).geometry)


def read_grid(path: Path) -> Grid:
    """Read only a volume's header."""
    if has_ending(path, NIFTI):
        return read_nifti_grid(path)
    return read_header_grid(_reader(path))


def write_volume(image: Image, path: Path) -> None:
    """Write an image that has a geometry, in the format of the path's ending."""
    assert image.geometry is not None
    if has_ending(path, NIFTI):
        write_nifti(image, path)
        return
    volume = sitk.GetImageFromArray(image.pixels, isVector=False)
    geometry = image.geometry.convert_to_header_units()  # ITK viewers overlay a mask on its image by these numbers
    volume.SetSpacing(geometry.spacing)
    volume.SetOrigin(geometry.origin)
    volume.SetDirection(geometry.direction)
    with checked_writing(path, image.pixels, lambda: read_volume(path).pixels):
        sitk.WriteImage(volume, str(path), useCompression=True, compressionLevel=1)
        if image.geometry.unit_lengths:
            add_unit_field(path, image.geometry.unit_lengths)


@contextmanager
def checked_writing(path: Path, pixels: np.ndarray, read_back: Callable[[], np.ndarray]) -> Iterator[None]:
    """For a writer that may not report a full disk, as SimpleITK's doesn't: raise unless the file has these pixels."""
    failure = OSError(errno.EIO, "Couldn't be written whole. Is the disk full?", str(path))
    try:
        yield
        written = read_back()
    except (RuntimeError, ValueError, EOFError) as error:
        raise failure from error
    if not np.array_equal(np.squeeze(written), np.squeeze(pixels), equal_nan=True):
        raise failure


def simpleitk_grid(volume: sitk.Image | sitk.ImageFileReader) -> Grid:
    return Grid(volume.GetSize()[::-1], Geometry(volume.GetSpacing(), volume.GetOrigin(), volume.GetDirection()))


def read_header_grid(reader: sitk.ImageFileReader) -> Grid:
    """Return the grid of the NRRD or MetaImage file whose header `reader` has read, in millimeters."""
    shape, geometry = simpleitk_grid(reader)
    if unit_lengths := read_unit_lengths(Path(reader.GetFileName()), len(shape)):
        geometry = replace(geometry.scale_space(unit_lengths), unit_lengths=unit_lengths)
    return Grid(shape, geometry)


def read_voxels(reader: sitk.ImageFileReader) -> np.ndarray:
    """Read the voxels of the NRRD or MetaImage file whose header `reader` has read."""
    value_size = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    data_size = math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * value_size
    check_data_size(data_size, get_data_file_size(Path(reader.GetFileName())))
    return sitk.GetArrayFromImage(reader.Execute())


def _reader(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if has_ending(path, NRRD) else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_volume_size(reader.GetSize(), reader.GetNumberOfComponents())
    return reader

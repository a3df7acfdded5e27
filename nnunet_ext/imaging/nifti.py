"""NIfTI-1 and NIfTI-2 files.

nibabel reads and writes them, because SimpleITK refuses skew and version 2, turns NaN into 0, fills a cut-off file with
zeros, keeps only one transform, and reports no full disk. The geometry is SimpleITK's all the same, as in nnU-Net.
"""

import gzip
import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal, cast

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import has_ending
from nnunet_ext.imaging.image import LPS_TO_RAS, Geometry, Grid, Image, check_volume_size

_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""By NIfTI's codes for metres and micrometres. Any other unit is taken for millimetres."""
_SCANNER = 1
"""The code of a transform that comes from the scanner, and not from a registration."""
_ROUNDING = 1e-3
_LEAST_VOLUME = 0.8
"""Of a voxel, as a share of an upright one's. A gantry's tilt of 30 degrees leaves 0.87."""
_SPATIAL_FIELDS = (
    *("pixdim", "xyzt_units", "toffset", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_COMPRESSION = 2
_CHUNK_SIZE = 1 << 22


def read_nifti(path: Path, *, cine: bool = False) -> Image:
    """With `cine`, a 4D file is read too. Its geometry is that of each frame."""
    with _opened(path, "rb") as file:
        header, grid = _read_header(file, cine=cine)
        stored = _read_stored_values(file, header)
        file.seek(0, os.SEEK_END)  # where gzip checks its checksum
    slope, intercept = header.get_slope_inter()
    pixels = apply_read_scaling(stored, slope, intercept).astype(_number_type(header), copy=False)
    step = abs(slope) if slope and stored.dtype.kind in "iu" else 0.0
    return Image(pixels.reshape(grid.shape), grid.geometry, quantization_step=step)


def read_nifti_grid(path: Path, *, cine: bool = False) -> Grid:
    with _opened(path, "rb") as file:
        return _read_header(file, cine=cine)[1]


def write_nifti(image: Image, path: Path) -> None:
    """With the transforms of the file that the image's geometry came from, if any, and nothing else of its header."""
    assert image.geometry is not None
    if image.geometry.nifti_header is None:
        header = _new_header(image.geometry, image.shape)
    else:
        header = _spatial_header(_parse(image.geometry.nifti_header))  # older pickled properties hold a full header
    header.set_data_dtype(image.pixels.dtype)
    kind = nibabel.Nifti2Image if isinstance(header, Nifti2Header) else nibabel.Nifti1Image
    with _opened(path, "wb") as file:
        kind(image.pixels.T.reshape(header.get_data_shape()), None, header).to_stream(cast(io.IOBase, file))


def has_qform(header_bytes: bytes) -> bool:
    return bool(_parse(header_bytes)["qform_code"])


def parse_transforms(header_bytes: bytes, default: Geometry) -> tuple[Geometry, Geometry]:
    """Return the geometry for a program that prefers the qform, and for one that prefers the sform, as nibabel does.

    Both are in the header's unit, and have their matrix's own spacing. `default` replaces a degenerate one.
    """
    header = _parse(header_bytes)
    axis_count = len(default.spacing)
    geometries = [default, default]
    getters = header.get_qform if header["qform_code"] else header.get_best_affine, header.get_best_affine
    for index, get_matrix in enumerate(getters):
        with suppress(ValueError, HeaderDataError):
            matrix = get_matrix()
            spacing = np.linalg.norm(matrix[:3, :axis_count], axis=0)
            geometries[index] = _build_geometry(matrix, spacing)
    return geometries[0], geometries[1]


def _read_stored_values(file: IO[bytes], header: Nifti1Header) -> np.ndarray:
    """Read the unscaled voxels in chunks, so that memory grows with the file's data and not with the declared size."""
    data_type = header.get_data_dtype()
    data_size = math.prod(header.get_data_shape()) * data_type.itemsize
    file.seek(header.get_data_offset())
    data = bytearray()
    while len(data) < data_size:
        chunk = file.read(min(_CHUNK_SIZE, data_size - len(data)))
        if not chunk:
            raise InputError("unreadable (it ends before its last voxel). Copy or download it again.")
        data += chunk
    return np.frombuffer(data, data_type)


@contextmanager
def _opened(path: Path, mode: Literal["rb", "wb"]) -> Iterator[IO[bytes]]:
    with path.open(mode) as file:
        if has_ending(path, r"\.gz"):
            # Without a name and a time, equal images make equal files.
            with gzip.GzipFile("", mode, _COMPRESSION, file, mtime=0) as unpacked:
                yield cast(IO[bytes], unpacked)
        else:
            yield file


def _parse(start: bytes) -> Nifti1Header:
    kind = Nifti2Header if Nifti2Header.may_contain_header(start) else Nifti1Header
    if not kind.may_contain_header(start):
        raise InputError("unreadable (it doesn't start with a NIfTI header).")
    return kind(start[: kind.sizeof_hdr])


def _read_header(file: IO[bytes], *, cine: bool) -> tuple[Nifti1Header, Grid]:
    header = _parse(file.read(Nifti2Header.sizeof_hdr))
    size = list(header.get_data_shape())
    while len(size) > 3 and size[-1] == 1:
        size.pop()
    number_type = header.get_data_dtype()
    check_volume_size(size, 2 if number_type.kind == "c" else len(number_type) or 1, cine=cine)
    return header, Grid(tuple(size[::-1]), _geometry(header, min(len(size), 3)))


def _number_type(header: Nifti1Header) -> np.dtype:
    stored = header.get_data_dtype().newbyteorder("=")
    scaled = header.get_slope_inter() not in ((None, None), (1, 0))
    return np.dtype(np.float32) if scaled and stored != np.float64 else stored


def _geometry(header: Nifti1Header, dimensions: int) -> Geometry:
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)  # the higher bits are the unit of time
    geometry = _build_geometry(_transform(header), header["pixdim"][1 : dimensions + 1].astype(float), unit)
    return replace(geometry, nifti_header=_spatial_header(header).binaryblock)


def _build_geometry(ras_transform: np.ndarray, spacing: np.ndarray, unit_length: float = 1.0) -> Geometry:
    axis_count = len(spacing)
    transform = LPS_TO_RAS @ ras_transform
    axes = _unit_columns(transform)
    if not abs(np.linalg.det(axes)) >= _LEAST_VOLUME:
        raise InputError("its header's axes are far from right angles. Resample it to an upright grid.")
    left, _, right = np.linalg.svd(axes[:axis_count, :axis_count])
    orthogonal_axes = left @ right  # the nearest ones
    return Geometry.from_arrays(unit_length * spacing, unit_length * transform[:axis_count, 3], orthogonal_axes)


def _transform(header: Nifti1Header) -> np.ndarray:
    """The one that SimpleITK takes: the sform if it is the only one, or is from the scanner and unskewed."""
    if not header["qform_code"]:
        return header.get_sform() if header["sform_code"] else LPS_TO_RAS
    if header["sform_code"] == _SCANNER:
        axes = _unit_columns(header.get_sform())
        if np.allclose(axes.T @ axes, np.eye(3), atol=_ROUNDING):
            return header.get_sform()
    return header.get_qform()


def _unit_columns(transform: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(transform[:3, :3], axis=0)
    return transform[:3, :3] / np.where(lengths > 0, lengths, 1)


def _new_header(geometry: Geometry, shape: Sequence[int]) -> Nifti1Header:
    header = Nifti1Header()
    header.set_data_shape(shape[::-1])
    header.set_qform(geometry.affine, _SCANNER)
    header.set_sform(geometry.affine, _SCANNER)
    header.set_xyzt_units("mm")
    return header


def _spatial_header(original: Nifti1Header) -> Nifti1Header:
    """The others of its fields may name the patient, or scale the values."""
    header = type(original)()
    header.set_data_shape(original.get_data_shape())
    for name in _SPATIAL_FIELDS:
        header[name] = original[name]
    return header

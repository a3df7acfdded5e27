"""TIFF files with several pages, as volumes. Their voxels' size is ImageJ's, OME's, or in nnU-Net's JSON file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem
from nnunet_ext.imaging.image import Geometry, Image, check_data_size, check_volume_size
from nnunet_ext.imaging.tiff_pages import compute_data_size, has_inverted_bits
from nnunet_ext.imaging.units import parse_length_unit

HOW_TO_CALIBRATE = 'Calibrate it in ImageJ, or put {"spacing": [z, y, x]} in a .json file of the same name.'


def is_stack(path: Path) -> bool:
    """Whether a TIFF file holds more than one picture, previews aside."""
    with tifffile.TiffFile(path) as file:
        return len(_pages(file)) > 1 or (file.imagej_metadata or {}).get("images", 1) > 1


def read_stack(path: Path) -> Image:
    """Read a stack's values as they are stored, whatever colours a viewer gives them."""
    with tifffile.TiffFile(path) as file:
        pages, series = _pages(file), file.series[0]
        if "C" in series.axes or "S" in series.axes or series.ndim > 3:
            raise InputError(f"is a stack with the axes {series.axes}. Save one grey stack for each channel or time.")
        if len({(page.shape, page.dtype) for page in pages}) > 1:
            raise InputError("has pages of different sizes or types. Save one picture per file.")
        is_one_series = len(file.series) == 1  # a program that appends page by page makes a series of each
        shape = series.shape if is_one_series else (len(pages), *pages[0].shape)
        check_volume_size(shape)
        check_data_size(compute_data_size(file.pages.first, shape), file.filehandle.size)
        if len(shape) != 3 or any(page is None for page in series):  # tifffile would fill these with zeros
            raise InputError(f"its metadata doesn't match its {len(pages)} pages. Copy or save it again.")
        pixels = series.asarray() if is_one_series else np.stack([page.asarray() for page in pages])
        if has_inverted_bits(file.pages.first):
            pixels = ~pixels
        spacing = _spacing_beside(path) or _ome_spacing(file) or _imagej_spacing(file)
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8)
    geometry = replace(Geometry.aligned(spacing or (1.0, 1.0, 1.0)), calibrated=spacing is not None)
    return Image(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), geometry)


def write_stack(image: Image, path: Path) -> None:
    """Write a volume as ImageJ does."""
    assert image.geometry is not None
    metadata: dict[str, str | float] = {"axes": "ZYX"}
    x, y, z = (1000 * size for size in image.geometry.spacing)
    resolution = None
    if image.geometry.calibrated:
        metadata |= {"unit": "um", "spacing": z}
        resolution = (1 / x, 1 / y)
    tifffile.imwrite(path, image.pixels, imagej=True, resolution=resolution, metadata=metadata, compression="zlib")


def _pages(file: tifffile.TiffFile) -> list[tifffile.TiffPage | tifffile.TiffFrame]:
    return [page for page in file.pages if not getattr(page, "is_reduced", False)]


def _spacing_beside(path: Path) -> list[float] | None:
    """nnU-Net keeps it in CASE.json, both for CASE.tif and for CASE_0000.tif."""
    for name in stem(path.name), re.sub(r"_\d{4}$", "", stem(path.name)):
        beside = path.with_name(f"{name}.json")
        if beside.is_file() and "spacing" in (content := read_json(beside)):
            if len(content["spacing"]) != 3 or not min(content["spacing"]) > 0:
                raise InputError(f"{beside.name} needs three positive numbers as its spacing.")
            return [float(size) for size in content["spacing"][::-1]]
    return None


def _ome_spacing(file: tifffile.TiffFile) -> list[float] | None:
    if not file.ome_metadata:
        return None
    image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
    if isinstance(image, list):
        raise InputError("holds several images. Save one per file.")
    pixels = image["Pixels"]
    if any(f"PhysicalSize{axis}" not in pixels for axis in "XYZ"):
        return None
    return [
        float(pixels[f"PhysicalSize{axis}"]) * _in_millimetres(pixels.get(f"PhysicalSize{axis}Unit", "um"))
        for axis in "XYZ"
    ]


def _imagej_spacing(file: tifffile.TiffFile) -> list[float] | None:
    metadata = file.imagej_metadata or {}
    unit = metadata.get("unit", "pixel")
    if unit in ("pixel", "pixels", "inch"):  # inches come from a printer's resolution
        return None
    per_x, per_y = file.pages.first.resolution
    return [
        _in_millimetres(unit) / per_x,
        _in_millimetres(metadata.get("yunit", unit)) / per_y,
        _in_millimetres(metadata.get("zunit", unit)) * abs(metadata.get("spacing", 1.0)),
    ]


def _in_millimetres(unit: str) -> float:
    return parse_length_unit(unit, HOW_TO_CALIBRATE)

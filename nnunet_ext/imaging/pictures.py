"""Pictures on disk: PNG, JPEG, BMP, TIFF, GIF, WebP and PPM."""

import math
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageFile
import tifffile
from PIL.ExifTags import Base as Tag
from PIL.PngImagePlugin import PngInfo

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.exif import upright
from nnunet_ext.imaging.formats import TIFF, has_ending
from nnunet_ext.imaging.image import Image, check_data_size
from nnunet_ext.imaging.tiff_pages import compute_data_size, get_alpha_index, has_inverted_bits

MAX_PIXELS = 150_000_000
_MAX_TIFF_SAMPLES = 4 * MAX_PIXELS
_INVERTING_LUT = np.arange(255, -1, -1, dtype=np.uint8)
_MAX_LUT_STEP = 8
"""The mean difference between adjacent entries of a continuous lookup table. A photograph's palette has larger ones."""
_TURNED_BY = "Turned upright by EXIF orientation"
"""A PNG text key. It marks an upright mask of a tagged photograph, and no viewer turns the mask a second time."""


def read_picture(path: Path) -> Image:
    """Read a 2D image's values, whatever lookup table displays them: upright, and with one channel if it is gray."""
    return _read_tiff(path) if has_ending(path, TIFF) else _read_with_pillow(path)


def count_grayscale_channels(path: Path) -> int:
    """Return the number of channels of a multichannel TIFF file, or 1 for any other image, including an RGB one."""
    if not has_ending(path, TIFF):
        return 1
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.samplesperpixel - (get_alpha_index(page) is not None) in (1, 3):
            return 1
    image = read_picture(path)  # only the pixels tell a fourth channel from padding
    return image.channels if image.is_multichannel else 1


def write_picture(image: Image, path: Path) -> None:
    """Write a PNG or a TIFF file, as the path's ending says."""
    if path.suffix == ".png" and (image.indices is not None or image.orientation != 1):
        _write_with_pillow(image, path)
    elif path.suffix == ".png":
        # On photographs this is twice as fast as the quickest level alone, and no larger.
        row_filter, strategy = imagecodecs.PNG.FILTER.UP, imagecodecs.PNG.STRATEGY.RLE
        pixels = np.ascontiguousarray(image.pixels)
        path.write_bytes(imagecodecs.png_encode(pixels, level=1, filter=row_filter, strategy=strategy))
    else:
        tifffile.imwrite(path, image.pixels, photometric="rgb" if image.channels == 3 else None, compression="zlib")


def _write_with_pillow(image: Image, path: Path) -> None:
    """Slower, but it writes palettes and text."""
    picture = PIL.Image.fromarray(image.pixels if image.indices is None else image.indices)
    if image.indices is not None:
        palette = np.zeros((256, 3), dtype=np.uint8)
        palette[image.indices] = image.in_colour().pixels
        picture.putpalette(palette.tobytes())
    text = PngInfo()
    if image.orientation != 1:
        text.add_text(_TURNED_BY, str(image.orientation))
    picture.save(path, pnginfo=text, compress_level=1)


def _read_with_pillow(path: Path) -> Image:
    try:
        picture = PIL.Image.open(path)
    except PIL.Image.DecompressionBombError:
        raise _too_large() from None
    with picture:
        if picture.width * picture.height > MAX_PIXELS:
            raise _too_large()
        bits_per_pixel = 1 if picture.mode == "1" else 8 * len(picture.getbands())
        check_data_size(picture.width * picture.height * bits_per_pixel // 8, path.stat().st_size)
        if picture.format != "MPO" and getattr(picture, "is_animated", False):  # an MPO's further frames are previews
            raise InputError("is an animation. Save one picture per file.")
        indices, display_lut = None, None
        if picture.format == "PNG" and picture.mode in ("RGB", "RGBA") and ";16" in str(picture.tile):
            pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow would keep 8 of the 16 bits
        elif picture.format == "PPM" and picture.mode != "1" and _has_other_range(picture):
            pixels = _read_netpbm(path, picture)
        elif picture.mode in ("P", "PA"):
            indices, pixels = np.asarray(picture.getchannel(0)), np.asarray(picture.convert("RGBA"))
            if _is_inverting_lut(np.reshape(picture.getpalette() or [], (-1, 3))):
                pixels, indices, display_lut = np.dstack([indices, pixels[..., 3]]), None, _INVERTING_LUT
        else:
            pixels = np.asarray(picture.convert("RGB") if picture.mode in ("CMYK", "YCbCr") else picture)
        orientation = picture.getexif().get(Tag.Orientation, 1)
        alpha_index = pixels.shape[2] - 1 if pixels.shape[2:] in ((2,), (4,)) else None
        image = _picture(pixels, indices, alpha_index, orientation)
        image = replace(image, lossy=_is_lossy(picture, path), display_lut=display_lut)
        if orientation == 1 and _TURNED_BY in picture.info:
            return replace(image, orientation=int(picture.info[_TURNED_BY]))
        return image


def _is_inverting_lut(palette: np.ndarray) -> bool:
    """Return whether an (N, 3) `palette` maps every index to the gray level 255 - index, as ImageJ's inverting LUT."""
    return len(palette) == len(_INVERTING_LUT) and bool((palette == _INVERTING_LUT[:, None]).all())


def _is_color_lut(palette: np.ndarray) -> bool:
    """Return whether an (N, 3) `palette` is a continuous color map, such as ImageJ's Green or Fire."""
    is_continuous = np.abs(np.diff(palette.astype(int), axis=0)).mean() < _MAX_LUT_STEP
    has_color = (palette != palette[:, :1]).any()
    return bool(is_continuous and has_color) and len(np.unique(palette, axis=0)) > 128


def _is_lossy(picture: PIL.Image.Image, path: Path) -> bool:
    if picture.format != "WEBP":
        return picture.format in ("JPEG", "MPO")
    with path.open("rb") as file:  # a chain of chunks, in which the lossy codec is called "VP8 "
        file.seek(12)
        while (head := file.read(8)) and not head.startswith(b"VP8 "):
            length = int.from_bytes(head[4:], "little")
            file.seek(length + length % 2, 1)
    return bool(head)


def _has_other_range(picture: PIL.ImageFile.ImageFile) -> bool:
    """Whether a PPM or PGM file's values end elsewhere than at 255, so that Pillow would rescale them."""
    return picture.mode == "I" or picture.tile[0][0] != "raw"


def _read_netpbm(path: Path, picture: PIL.ImageFile.ImageFile) -> np.ndarray:
    """The values as they are stored: a mask's classes 1 and 2 mustn't become 128 and 255."""
    shape = (picture.height, picture.width, len(picture.getbands()))
    codec, _, offset, arguments = picture.tile[0]
    deep = picture.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)
    content = path.read_bytes()[offset:]
    if codec == "ppm_plain":
        values = np.array(content.split(), dtype=np.uint16 if deep else np.uint8)
    else:
        values = np.frombuffer(content, dtype=">u2" if deep else np.uint8, count=math.prod(shape))
    return values.reshape(shape)


def _read_tiff(path: Path) -> Image:
    """With tifffile, since Pillow cuts 16-bit colour and fails on CVC-ClinicDB, whose colour frames are tagged grey."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        if page.imagelength * page.imagewidth > MAX_PIXELS:
            raise _too_large()
        check_data_size(compute_data_size(page, page.shape), file.filehandle.size)
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        lossy = "JPEG" in tifffile.COMPRESSION(page.compression).name
        if kind not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE") and not (kind == "YCBCR" and lossy):
            return _read_with_pillow(path)
        if page.imagedepth > 1:
            raise InputError(f"has shape {page.shape}. Expected a grey or colour picture.")
        if page.size > _MAX_TIFF_SAMPLES:
            raise InputError(f"has {page.size:,} values in its channels, past the limit of {_MAX_TIFF_SAMPLES:,}.")
        pixels, indices, display_lut, alpha_index = page.asarray(), None, None, get_alpha_index(page)
        if page.axes.startswith("S"):
            pixels = np.moveaxis(pixels, 0, -1)
        if kind == "PALETTE" and page.colormap is not None:
            palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
            if _is_inverting_lut(palette):
                display_lut = _INVERTING_LUT
            elif page.is_imagej and _is_color_lut(palette):
                display_lut = palette
            else:
                indices = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
                pixels = palette[indices]
        elif has_inverted_bits(page):
            pixels = ~pixels
        elif kind == "MINISWHITE" and pixels.dtype in (bool, np.uint8, np.uint16):
            levels = np.arange(2**page.bitspersample)[::-1]
            display_lut = _INVERTING_LUT if pixels.dtype == bool else levels.astype(pixels.dtype)
        elif kind == "RGB" and alpha_index is None and _has_padding_sample(pixels):
            pixels = pixels[..., :3]
        image = _picture(pixels, indices, alpha_index, int(page.tags.valueof("Orientation", 1)))
        return replace(image, lossy=lossy, display_lut=display_lut)


def _has_padding_sample(pixels: np.ndarray) -> bool:
    """Return whether RGB `pixels` have a fourth sample that is saturated everywhere, as in Pillow's mode RGBX."""
    return pixels.shape[2] == 4 and pixels.dtype.kind == "u" and pixels[..., 3].min() == np.iinfo(pixels.dtype).max


def _picture(pixels: np.ndarray, indices: np.ndarray | None, alpha_index: int | None, orientation: int) -> Image:
    if orientation not in range(1, 9):  # some cameras write 0
        orientation = 1
    if indices is not None:
        indices = upright(indices, orientation)
    if pixels.dtype == bool:
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    pixels = upright(pixels.astype(pixels.dtype.newbyteorder("="), copy=False), orientation)
    alpha = None
    if alpha_index is not None:
        alpha, is_last = pixels[..., alpha_index], alpha_index == pixels.shape[2] - 1
        pixels = pixels[..., :-1] if is_last else np.delete(pixels, alpha_index, axis=2)
    if pixels.shape[2:] in ((1,), (3,)) and has_equal_channels(pixels):
        pixels = pixels[..., 0]
    return Image(pixels, alpha=alpha, indices=indices, orientation=orientation)


def has_equal_channels(pixels: np.ndarray) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in range(1, pixels.shape[2]))


def _too_large() -> InputError:
    return InputError(f"is past the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it or cut it into tiles.")

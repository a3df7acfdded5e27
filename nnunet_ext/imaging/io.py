"""Reads pictures and volumes as people save them, and writes them as nnU-Net reads them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import SimpleITK as sitk

from nnunet_ext.errors import InputError, last_line
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.formats import TIFF, VOLUME, has_ending
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.pictures import read_picture, write_picture
from nnunet_ext.imaging.stacks import is_stack, read_stack, write_stack
from nnunet_ext.imaging.volumes import read_volume, write_volume


def silence_readers() -> None:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # on ACDC it warns at every read, and reads correctly
    logging.getLogger("nibabel.global").setLevel(logging.ERROR)  # about harmless flaws in headers, which it mends
    warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)  # we have a limit of our own
    # About untidy tags, and some of them quote the patient's name.
    warnings.filterwarnings("ignore", module=r"pydicom\.|highdicom\.")


def read_image(path: Path, *, cine: bool = False) -> Image:
    """Read a picture, a volume or, with `cine`, a 4D file. Raises `InputError`, naming the file and the cause.

    A DICOM series is given by its folder, or by its multi-frame file.
    """
    if path.is_dir() or is_dicom(path):
        from nnunet_ext.imaging.dicom.search import only_series  # it needs the extra

        return only_series(path).read()
    with reading(path):
        if has_ending(path, VOLUME):
            image = read_volume(path, cine=cine)
        elif has_ending(path, TIFF) and is_stack(path):
            image = read_stack(path)
        else:
            image = read_picture(path)
        if image.pixels.dtype.kind == "f" and not np.isfinite(image.pixels).all():
            raise InputError("holds NaN or infinite values.")
        return image


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure inside this block into an `InputError` that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except Exception as error:  # each decoder has errors of its own
        raise InputError(f"{path}: unreadable ({last_line(error)}).") from error


def write_image(image: Image, path: Path) -> None:
    """Write a picture or a volume, in the format of the path's ending."""
    if image.geometry and has_ending(path, TIFF):
        write_stack(image, path)
    elif image.geometry:
        write_volume(image, path)
    else:
        write_picture(image, path)

"""File endings, as regular expressions, and the names of cases that follow from them."""

import re
import unicodedata
from pathlib import Path

PICTURE = r"\.(?:png|jpe?g|jpe|jfif|bmp|tiff?|gif|webp|p[bgpn]m)"
NIFTI = r"\.nii(?:\.gz)?"
NRRD = r"\.nrrd"
SLICER = r"\.seg\.nrrd"
VOLUME = rf"(?:{NIFTI}|{SLICER}|{NRRD}|\.mh[ad])"
TIFF = r"\.tiff?"
READABLE = f"(?:{PICTURE}|{VOLUME})"
READABLE_NAMES = "PNG, JPEG, BMP, TIFF, GIF, WebP, PPM, NIfTI, NRRD, MHA or MHD"
DOCUMENT = (
    r"\.(?:txt|md|rst|rtf|pdf|docx?|odt|html?|csv|tsv|xlsx?|ods|json|xml|ya?ml|toml|ini|cfg|log|db|url|lnk|bak"
    r"|py|ipynb|m|r|sh|pkl|zip|7z|rar|tar|tgz|tar\.gz|md5|sha256|identifier)|^(?:readme|licen[cs]e|sha256sums|icon\r)"
)
"""What lies among images without being one. Any other file that we can't read is reported, so that no case is lost."""


def has_ending(path: Path, pattern: str) -> bool:
    return re.search(f"(?:{pattern})$", path.name, re.IGNORECASE) is not None


def stem(name: str) -> str:
    """A file's name without its image ending, with accents composed (macOS stores them apart)."""
    return unicodedata.normalize("NFC", re.sub(rf"(?:{READABLE}|\.dcm)$", "", name, flags=re.IGNORECASE))


def mask_name(path: Path, *, stack: bool = False) -> str:
    """The file name for the mask of an image: a volume's own, and a PNG file's for a picture.

    With `stack`, a TIFF file is taken for a volume.
    """
    if stack and has_ending(path, TIFF):
        return f"{path.stem}.tif"
    volume = re.search(f"{VOLUME}$", path.name, re.IGNORECASE)
    if volume is None:
        return f"{path.stem}.png"
    ending = volume[0].lower().replace(".mhd", ".mha")  # one file, which can be written whole or not at all
    return path.name[: volume.start()] + ending

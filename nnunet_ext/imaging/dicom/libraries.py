"""pydicom and highdicom, from the extra `dicom`, and the decoder that pydicom lacks.

Lossless JPEG is the commonest compression in hospitals' archives, and pydicom's usual plugin for it is under the GPL.
This module is a plugin too, in the form that pydicom documents, and decodes with imagecodecs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import imagecodecs

from nnunet_ext.errors import InputError, optional

if TYPE_CHECKING:
    import highdicom
    import pydicom
else:
    pydicom = optional("pydicom", "dicom")
    highdicom = optional("highdicom", "dicom")

__all__ = ["frame_tags", "highdicom", "pydicom", "read_file"]

_UNDEFINED_LENGTH = 0xFFFFFFFF
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    pydicom.uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    pydicom.uid.JPEGLossless: imagecodecs.jpeg8_decode,
    pydicom.uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    pydicom.uid.HTJ2K: imagecodecs.jpeg2k_decode,
    pydicom.uid.HTJ2KLossless: imagecodecs.jpeg2k_decode,
    pydicom.uid.HTJ2KLosslessRPCL: imagecodecs.jpeg2k_decode,
}


def read_file(path: Path, *, pixels: bool = True) -> pydicom.Dataset:
    """Parse a file, also one that has no preamble and so doesn't say how it is encoded."""
    dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    if ("SeriesInstanceUID" in dataset or "Modality" in dataset) and _is_cut_off(dataset):
        raise InputError("unreadable (it is cut off). Copy or export it again.")
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian  # for pixels, the same as explicit
    return dataset


def frame_tags(dataset: pydicom.Dataset, frame: int, group: str) -> pydicom.Dataset:
    """Where a frame's tags of one functional group are: with the frame, shared by all frames, or in the file itself."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        items = dataset.get(sequence)
        if items and items[index].get(group):
            return items[index].get(group)[0]
    return dataset


def _is_cut_off(dataset: pydicom.Dataset) -> bool:
    """pydicom takes what there is of a file's last element, so contours could go missing in silence."""
    last = dataset.get_item(list(dataset.keys())[-1], keep_deferred=True)
    if not isinstance(last, pydicom.dataelem.RawDataElement) or last.length == _UNDEFINED_LENGTH:
        return False
    return len(last.value or b"") < last.length


def is_available(uid: str) -> bool:
    """Tells pydicom which transfer syntaxes this plugin decodes."""
    return uid in _DECODERS


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    """Decodes one frame for pydicom, which then interprets its sign and its unused bits."""
    frame = _DECODERS[runner.transfer_syntax](encoded)
    return frame.astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in _DECODERS:
    pydicom.pixels.get_decoder(_syntax).add_plugin("nnunet_ext", (__name__, "decode_frame"))

"""Recognizes second copies of a file by their content. An edited or anonymized file may keep or lose its UID."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from nnunet_ext._utils.storage import file_digest
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.headers import MASK_MODALITIES, Header
from nnunet_ext.imaging.dicom.libraries import pydicom, read_file
from nnunet_ext.imaging.io import reading

_MASK_CONTENT = (
    *("ReferencedFrameOfReferenceSequence", "StructureSetROISequence", "ROIContourSequence"),
    *("ReferencedSeriesSequence", "SegmentSequence", "PerFrameFunctionalGroupsSequence", "PixelData"),
)


def remove_duplicates(headers: Sequence[Header], problems: list[str]) -> list[Header]:
    """Return the first of each set of files with equal content. Only files with equal tags are opened again.

    Args:
        headers: The files.
        problems: Receives a message for each file that can't be decoded.
    """

    def get_tags(header: Header) -> Hashable:
        slices = [(each.plane.position, None if header.uid else each.tags) for each in header.slices]
        return header.patient, header.series, header.uid, *slices

    def compute_file_digest(header: Header) -> Hashable:
        with reading(header.path):
            return file_digest(header.path)

    def compute_content_digest(header: Header) -> Hashable:
        return (
            _compute_mask_digest(header.path)
            if header.modality in MASK_MODALITIES
            else _compute_pixel_digest(header.path)
        )

    distinct = []
    for candidates in _group_headers(headers, get_tags, problems):
        # An archive may change a copy's header or compression.
        for get_digest in (compute_file_digest, compute_content_digest):
            if len(candidates) > 1:
                candidates = [group[0] for group in _group_headers(candidates, get_digest, problems)]
        distinct += candidates
    return distinct


def _group_headers(
    headers: Sequence[Header], get_key: Callable[[Header], Hashable], problems: list[str]
) -> list[list[Header]]:
    groups = defaultdict(list)
    for header in headers:
        try:
            groups[get_key(header)].append(header)
        except InputError as error:
            problems.append(str(error))
    return list(groups.values())


def _compute_mask_digest(path: Path) -> str:
    with reading(path):
        dataset = read_file(path)
        content = pydicom.Dataset({dataset[key].tag: dataset[key] for key in _MASK_CONTENT if key in dataset})
        return hashlib.sha256(content.to_json().encode()).hexdigest()


def _compute_pixel_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with reading(path):
        for frame in pydicom.pixels.iter_pixels(read_file(path)):
            digest.update(frame.tobytes())
    return digest.hexdigest()

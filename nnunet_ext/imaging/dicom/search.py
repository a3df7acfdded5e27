"""Sorts DICOM files into volumes, 2D images and masks by their tags, whatever their names and folders."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from nnunet_ext._utils.storage import file_digest
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.dicom.duplicates import remove_duplicates
from nnunet_ext.imaging.dicom.headers import (
    MASK_MODALITIES,
    SCREENSHOT,
    Header,
    Slice,
    name_anonymous_patient,
    read_header,
)
from nnunet_ext.imaging.dicom.images_2d import Image2D
from nnunet_ext.imaging.dicom.series import Series, describe_series
from nnunet_ext.imaging.dicom.volume_splitting import group_by_position, split_volumes
from nnunet_ext.imaging.finding import list_files
from nnunet_ext.imaging.io import silence_readers

Scan = Series | Image2D
"""The image of one case."""

_SAME_PLANE = 1e-3
"""Scanners vary the last digits of the directions and the pixel spacing from slice to slice."""
_SECONDS_BEFORE_PROGRESS = 1


@dataclass
class Contents:
    """What some DICOM files hold."""

    series: list[Series] = field(default_factory=list)
    images_2d: list[Image2D] = field(default_factory=list)
    masks: list[Header] = field(default_factory=list)
    """The RTSTRUCT and SEG files."""
    left_out: list[str] = field(default_factory=list)
    """A sentence for each series of localisers, reports, plans and the like."""
    problems: list[str] = field(default_factory=list)
    """Damaged files."""

    @property
    def scans(self) -> list[Scan]:
        return [*self.series, *self.images_2d]


def search(files: Sequence[Path], *, progress: bool = True) -> Contents:
    """Sort DICOM files by their headers. A second copy of a file is passed over."""
    silence_readers()
    contents = Contents()
    headers = []
    for path in tqdm(files, "Sorting DICOM", unit="file", disable=not progress, delay=_SECONDS_BEFORE_PROGRESS):
        try:
            headers.append(read_header(path))
        except InputError as error:
            contents.problems.append(str(error))

    masks = [header for header in headers if header.modality in MASK_MODALITIES]
    contents.masks = remove_duplicates(masks, contents.problems)
    _add_images_2d([header for header in headers if header.image_2d_count], contents)
    by_series: dict[tuple[str, str, str], list[Header]] = defaultdict(list)
    for header in _identify_series([header for header in headers if header.slices or header.left_out]):
        if header.series:
            by_series[header.patient, header.series, header.left_out].append(header)
    for (_, _, left_out), members in sorted(by_series.items()):
        if left_out:
            contents.left_out.append(f"{describe_series(members[0])}: left out, as {left_out}.")
        elif members := remove_duplicates(members, contents.problems):
            _add_series(members, contents)
    return contents


def only_series(path: Path) -> Scan:
    """Return the one volume in a directory or file or, if it has no volume, its one 2D image.

    Raises:
        InputError: If there are several, or none.
    """
    files = list(list_files(path)) if path.is_dir() else [path]
    contents = search([file for file in files if is_dicom(file)], progress=False)
    if contents.problems:
        raise InputError(contents.problems[0])
    scans = contents.series or contents.images_2d
    if len(scans) != 1:
        kind = "volume" if contents.series else "volume or 2D image"
        raise InputError(f"{path}: should hold one DICOM {kind}, but holds {len(scans)}.")
    return scans[0]


class SeriesIndex:
    """Finds the volume or 2D image on which a mask was drawn."""

    def __init__(self, scans: Sequence[Scan]) -> None:
        self._by_uid: dict[str, list[Scan]] = defaultdict(list)
        self._by_frame_of_reference: dict[tuple[str, str], list[Scan]] = defaultdict(list)
        self._without_uid: dict[str, list[Scan]] = defaultdict(list)
        for scan in scans:
            self._by_uid[scan.header.series].append(scan)
            if isinstance(scan, Series) and scan.header.has_series_uid:
                self._by_frame_of_reference[scan.header.patient, scan.header.frame_of_reference].append(scan)
            elif not scan.header.has_series_uid:
                self._without_uid[_get_patient_id(scan.header)].append(scan)

    def source_of(self, mask: Header) -> Scan:
        """Return the series that the mask names or, if it names none, the patient's only one in the same coordinates.

        Raises:
            InputError: Unless exactly one volume or 2D image fits.
        """
        candidates = [scan for uid in mask.source_series for scan in self._by_uid.get(uid, [])]
        if not mask.source_series:
            candidates = self._by_frame_of_reference.get((mask.patient, mask.frame_of_reference), [])
        candidates = candidates or self._find_without_uid(mask)
        if not candidates:
            raise InputError(f"{mask.path}: a mask without an image. The series that it was drawn on isn't here.")
        if len(candidates) == 1 and isinstance(candidates[0], Series):
            return candidates[0]
        referenced = [scan for scan in candidates if not mask.source_images.isdisjoint(_get_image_uids(scan))]
        if len(candidates) == 1 and not (mask.source_images and candidates[0].header.uid):
            referenced = candidates
        if len(referenced) == 1:
            return referenced[0]
        if isinstance(candidates[0], Image2D):
            raise InputError(
                f"{mask.path}: refers to {len(referenced)} of the 2D images and frames here, and must refer to one. "
                "Export a mask for each."
            )
        raise InputError(
            f"{mask.path}: doesn't say on which of {len(candidates)} volumes it was drawn. Remove the other volumes."
        )

    def _find_without_uid(self, mask: Header) -> list[Scan]:
        """Return those of the patient's scans without a SeriesInstanceUID that share the deepest directory with it."""
        by_depth = defaultdict(list)
        for scan in self._without_uid.get(_get_patient_id(mask), []):
            if len({scan.header.frame_of_reference, mask.frame_of_reference} - {""}) < 2:
                by_depth[len(set(scan.path.absolute().parents) & set(mask.path.absolute().parents))].append(scan)
        return by_depth[max(by_depth, default=0)]


def _get_patient_id(header: Header) -> str:
    return header.patient if header.has_patient_id else ""


def _get_image_uids(scan: Scan) -> list[str]:
    return [each.uid for each in scan.slices] if isinstance(scan, Series) else [scan.header.uid]


def _identify_series(headers: Sequence[Header]) -> list[Header]:
    """Give each series without a UID one from its files' content, so that its case name doesn't depend on its path."""
    identified, without_uid = [], defaultdict(list)
    for header in headers:
        if header.has_series_uid or header.left_out:
            identified.append(header)
        else:
            without_uid[header.patient, header.series].append(header)
    for (patient, _), members in without_uid.items():
        series = hashlib.sha256("".join(sorted({file_digest(header.path) for header in members})).encode()).hexdigest()
        identified += [
            replace(each, series=series, patient=patient or name_anonymous_patient(series)) for each in members
        ]
    return identified


def _add_images_2d(headers: Sequence[Header], contents: Contents) -> None:
    distinct = remove_duplicates(headers, contents.problems)
    uid_counts = Counter((header.patient, header.uid) for header in distinct)
    images: dict[tuple[str, str, int], Image2D] = {}
    for header in distinct:
        is_unique = header.uid and uid_counts[header.patient, header.uid] == 1
        identifier = header.uid if is_unique else file_digest(header.path)
        header = replace(header, patient=header.patient or name_anonymous_patient(identifier))
        for frame in range(header.image_2d_count):
            images.setdefault((header.patient, identifier, frame), Image2D(header, identifier, frame))
    contents.images_2d = [images[key] for key in sorted(images)]


def _add_series(headers: Sequence[Header], contents: Contents) -> None:
    """Add the volumes of one series' files."""
    headers, screenshots = _separate_screenshots(headers)
    contents.left_out += [f"{header.path}: left out, as {SCREENSHOT}." for header in screenshots]
    stacks = sorted(_parallel_stacks([each for header in headers for each in header.slices]), key=len, reverse=True)
    if len(stacks) > 1 and (len(stacks[0]) == 1 or len(stacks[1]) > 1):
        reason = "its slices have several directions or sizes, as a localiser's do"
        contents.left_out.append(f"{describe_series(headers[0])}: left out, since {reason}.")
        return
    for (single,) in stacks[1:]:  # a reformatted series often starts with a picture that shows where its slices lie
        contents.left_out.append(f"{single.path}: left out, as its direction or size isn't that of its series.")

    positions = group_by_position(stacks[0])
    header_by_path = {header.path: header for header in headers}
    first = header_by_path[positions[0][0].path]
    try:
        volumes = split_volumes(positions)
        series = [
            Series(header_by_path[volume[0].path], volume, number if len(volumes) > 1 else None)
            for number, volume in enumerate(volumes, 1)
        ]
    except InputError as error:
        series = [Series(first, [each for position in positions for each in position], split_error=str(error))]

    # Screenshots have a default position, or that of the slice which they show.
    is_repeated_image = first.is_secondary and len(positions) == 1 < len(positions[0])
    if is_repeated_image or (first.is_secondary_capture and not _is_volume(series[0])):
        contents.left_out.append(f"{describe_series(first)}: left out, as {SCREENSHOT} or an irregular stack of them.")
    else:
        contents.series += series


def _separate_screenshots(headers: Sequence[Header]) -> tuple[list[Header], list[Header]]:
    """Return a series' slices, and the screenshots that the scanner appended to them."""
    primary_shapes = {h.slices[0].shape for h in headers if not h.is_secondary and not h.is_secondary_capture}
    has_slices = not all(header.is_secondary_capture for header in headers)
    slices: list[Header] = []
    screenshots: list[Header] = []
    for header in headers:
        has_other_shape = primary_shapes and header.slices[0].shape not in primary_shapes
        (screenshots if has_other_shape or (has_slices and header.is_secondary_capture) else slices).append(header)
    return slices, screenshots


def _is_volume(series: Series) -> bool:
    try:
        return series.grid.shape[0] > 1
    except InputError:
        return False


def _parallel_stacks(slices: list[Slice]) -> list[list[Slice]]:
    """Group slices by their size, direction and pixel spacing."""
    layouts = np.array([(*each.shape, *each.plane.orientation, *each.plane.spacing) for each in slices])
    remaining = np.arange(len(slices))
    stacks = []
    while len(remaining):
        alike = np.abs(layouts[remaining] - layouts[remaining[0]]).max(axis=1) <= _SAME_PLANE
        stacks.append([slices[index] for index in remaining[alike]])
        remaining = remaining[~alike]
    return stacks

"""What one DICOM file is, and the few tags by which it is sorted. The patient's name is never among them."""

import hashlib
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.libraries import frame_tags, pydicom, read_file
from nnunet_ext.imaging.dicom.volume_tags import TagValue, read_volume_tags
from nnunet_ext.imaging.io import reading

MASK_MODALITIES = ("RTSTRUCT", "SEG")
SCREENSHOT = "a screenshot"
MAX_FRAMES = 1_000_000
_VOLUME_MODALITIES = ("CT", "MR", "PT", "NM")
"""An image of these without a position in the patient is a screenshot or a projection."""
_RADIOGRAPH_MODALITIES = ("CR", "DX")
_SCREENSHOT_TYPES = re.compile(r"SCREEN.?SAVE|SCREEN.?SHOT|DOSE.?(?:INFO|REPORT)|SUMMARY|\bPROT\b")
"""The values of ImageType by which vendors mark dose reports, protocols and other screenshots."""
_SERIES_KEYWORDS = (
    *("StudyInstanceUID", "FrameOfReferenceUID", "StudyDate", "StudyID", "Modality"),
    *("SeriesNumber", "SeriesDate", "SeriesTime", "SeriesDescription"),
)
_SERIES_UID = pydicom.tag.Tag("SeriesInstanceUID")
_DIGEST_LENGTH = 8
_ROUNDING_OF_DIRECTIONS = 0.01


@dataclass(frozen=True, slots=True)
class Plane:
    """Where a slice lies in the patient, in millimetres."""

    position: tuple[float, ...]
    """Of the first pixel's centre."""
    orientation: tuple[float, ...]
    """The direction along a row, and then that down a column."""
    spacing: tuple[float, ...]
    """Between columns, and between rows. DICOM's own order is the reverse."""
    thickness: float

    @property
    def steps(self) -> np.ndarray:
        """The moves to the next column and to the next row: (2, 3)."""
        return np.reshape(self.orientation, (2, 3)) * np.reshape(self.spacing, (2, 1))


@dataclass(frozen=True, slots=True)
class Slice:
    """A single-frame file, or one frame of a multi-frame file."""

    path: Path
    frame: int
    """Counted from 0."""
    uid: str
    """Of the file: its SOP Instance UID."""
    shape: tuple[int, int]
    plane: Plane
    tags: tuple[TagValue, ...]
    """The values of `VOLUME_TAGS`, which distinguish the slices that a series has at one position."""


@dataclass(frozen=True)
class Header:
    path: Path
    uid: str
    modality: str
    patient: str
    """The patient's id. Where anonymisation has emptied it, a stand-in that is the same throughout a study."""
    series: str
    """The SeriesInstanceUID or, without `has_series_uid`, a substitute that the files of a series share."""
    series_number: str
    frame_of_reference: str
    slices: tuple[Slice, ...] = ()
    source_series: frozenset[str] = frozenset()
    """Of a mask: the UIDs of the series that it says it was drawn on."""
    source_images: frozenset[str] = frozenset()
    """And those of their images."""
    left_out: str = ""
    """What the file is, if it is neither a mask, a 2D image nor part of a volume."""
    has_patient_id: bool = True
    has_series_uid: bool = True
    image_2d_count: int = 0
    """The frame count of an image that has no `slices`, such as a radiograph or an ultrasound clip."""
    is_secondary: bool = False
    """ImageType says that it was created after the examination."""
    is_secondary_capture: bool = False
    """It has the SOP class of screenshots, which some converters use for volumes too."""


def read_header(path: Path) -> Header:
    """Read a file's tags, but not its pixels. Raises `InputError` for a damaged file."""
    with reading(path):
        dataset = read_file(path, pixels=False)
        if dataset.file_meta.get("MediaStorageSOPClassUID") == pydicom.uid.MediaStorageDirectoryStorage:
            return Header(path, "", "DICOMDIR", "", "", "", "", left_out="an index of files")
        # Anonymizers empty or remove the UID. A truncated file lacks the tags after it too.
        has_later_tags = "Rows" in dataset or ("Modality" in dataset and max(dataset.keys()) > _SERIES_UID)
        if "SeriesInstanceUID" not in dataset and not has_later_tags:
            raise InputError("unreadable (it names no series). Copy or export it again.")
        header = _read_identity(dataset, path)
        if header.modality in MASK_MODALITIES:
            return header
        if left_out := _why_left_out(dataset):
            return replace(header, left_out=left_out)
        if _why_no_slice(dataset):
            return replace(header, image_2d_count=frame_count(dataset))
        return replace(header, slices=_slices(dataset, path))


def case_name(patient: str, series: str) -> str:
    """What a series is called: the same wherever its files lie, since folders are often named after the patient."""
    safe_patient = re.sub(r"[^\w-]", "-", patient)
    return f"{safe_patient}_{digest(series)}"


def name_anonymous_patient(study: str) -> str:
    """Return the substitute for an empty PatientID, from any identifier of the `study`."""
    return f"study-{digest(study)}"


def digest(uid: str | None) -> str:
    """A few letters that stand for a UID."""
    return hashlib.sha256(str(uid).encode()).hexdigest()[:_DIGEST_LENGTH]


def read_plane(dataset: pydicom.Dataset, frame: int) -> Plane | None:
    """Where a frame lies, or None if the file doesn't say."""
    position = frame_tags(dataset, frame, "PlanePositionSequence").get("ImagePositionPatient")
    orientation = frame_tags(dataset, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    measures = frame_tags(dataset, frame, "PixelMeasuresSequence")
    spacing = measures.get("PixelSpacing")
    if not (position and orientation and spacing):
        return None
    thickness = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 0))
    plane = Plane(_floats(position), _floats(orientation), _floats(spacing)[::-1], thickness or 1.0)
    return plane if _is_possible(plane) else None


def frame_count(dataset: pydicom.Dataset) -> int:
    count = int(dataset.get("NumberOfFrames") or 1)
    if count > MAX_FRAMES:
        raise InputError(f"has {count:,} frames, past the limit of {MAX_FRAMES:,}.")
    return count


def _read_identity(dataset: pydicom.Dataset, path: Path) -> Header:
    """Return the header's fields that don't describe pixels, with substitutes for emptied identifiers."""
    modality = str(dataset.get("Modality", ""))
    frame_of_reference = dataset.get("FrameOfReferenceUID")
    source_series = source_images = frozenset[str]()
    if modality in MASK_MODALITIES:
        source_series, source_images = _references(dataset)
        for item in dataset.get("ReferencedFrameOfReferenceSequence", []):
            frame_of_reference = item.get("FrameOfReferenceUID")
    series_uid = str(dataset.get("SeriesInstanceUID") or "")
    patient_id = str(dataset.get("PatientID") or "").strip()
    study = dataset.get("StudyInstanceUID") or frame_of_reference or min(source_series, default=series_uid)
    return Header(
        path=path,
        uid=str(dataset.get("SOPInstanceUID") or ""),
        modality=modality,
        patient=patient_id or (name_anonymous_patient(study) if study else ""),
        series=series_uid or repr([str(path.parent), *(str(dataset.get(key)) for key in _SERIES_KEYWORDS)]),
        series_number=str(dataset.get("SeriesNumber") or ""),
        frame_of_reference=str(frame_of_reference or ""),
        source_series=source_series,
        source_images=source_images,
        has_patient_id=bool(patient_id),
        has_series_uid=bool(series_uid),
        is_secondary="SECONDARY" in (dataset.get("ImageType") or ""),
        is_secondary_capture="Secondary Capture" in _get_class_name(dataset),
    )


def _get_class_name(dataset: pydicom.Dataset) -> str:
    return pydicom.uid.UID(dataset.get("SOPClassUID") or "").name


def _is_possible(plane: Plane) -> bool:
    """Screenshots and dose reports may have these tags filled with zeros."""
    if (len(plane.position), len(plane.orientation), len(plane.spacing)) != (3, 6, 2):
        return False
    directions = np.reshape(plane.orientation, (2, 3))
    at_right_angles = np.abs(directions @ directions.T - np.eye(2)).max() <= _ROUNDING_OF_DIRECTIONS
    return at_right_angles and all(map(math.isfinite, plane.position)) and all(size > 0 for size in plane.spacing)


def _why_left_out(dataset: pydicom.Dataset) -> str:
    """Return what the file is, unless it is part of a volume or a 2D image."""
    kind = _get_class_name(dataset)
    if "BitsAllocated" not in dataset and "Image Storage" in kind:
        raise InputError("unreadable (it ends before its pixels). Copy or export it again.")
    if "Rows" not in dataset or dataset.get("Modality") == "RTDOSE":
        return f"no image ({kind.removesuffix(' Storage')})"
    image_type = str(dataset.get("ImageType") or "")
    if "LOCALIZER" in image_type:
        return "a localiser"
    if "MOSAIC" in image_type:
        return "a mosaic of slices, which dcm2niix can unpack"
    if _SCREENSHOT_TYPES.search(image_type):
        return SCREENSHOT
    return _why_no_slice(dataset) if dataset.get("Modality") in _VOLUME_MODALITIES else ""


def _why_no_slice(dataset: pydicom.Dataset) -> str:
    """Return what the image is, unless it is part of a volume."""
    if dataset.get("Modality") in _RADIOGRAPH_MODALITIES:
        return "a radiograph"
    if not dataset.PhotometricInterpretation.startswith("MONOCHROME"):
        return "a colour picture"
    frames_have_places = frame_count(dataset) == 1 or "PerFrameFunctionalGroupsSequence" in dataset
    if not frames_have_places or read_plane(dataset, 0) is None:
        return "a picture without a position in the patient"
    return ""


def _slices(dataset: pydicom.Dataset, path: Path) -> tuple[Slice, ...]:
    slices = []
    uid, shape = str(dataset.get("SOPInstanceUID") or ""), (dataset.Rows, dataset.Columns)
    for frame in range(frame_count(dataset)):
        plane = read_plane(dataset, frame)
        if plane is None:
            raise InputError(f"frame {frame + 1} has no position in the patient.")
        slices.append(Slice(path, frame, uid, shape, plane, read_volume_tags(dataset, frame)))
    return tuple(slices)


def _references(dataset: pydicom.Dataset) -> tuple[frozenset[str], frozenset[str]]:
    """The UIDs of the series and of the images that a SEG or an RTSTRUCT was drawn on."""
    series = list(dataset.get("ReferencedSeriesSequence", []))
    for frame in dataset.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame.get("RTReferencedStudySequence", []):
            series += study.get("RTReferencedSeriesSequence", [])
    series_uids, image_uids = set(), set()
    for item in series:
        series_uids.add(str(item.get("SeriesInstanceUID", "")))
        for image in item.get("ContourImageSequence") or item.get("ReferencedInstanceSequence") or []:
            image_uids.add(str(image.get("ReferencedSOPInstanceUID", "")))
    return frozenset(series_uids - {""}), frozenset(image_uids - {""})


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values))

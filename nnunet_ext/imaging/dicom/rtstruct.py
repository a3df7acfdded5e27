"""RT Structure Sets: each structure as polygons on the slices of a series.

highdicom has no class for them, and rt-utils fails on contours that don't name their slices, as IBSI's don't.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.derived import PROGRAM, Segment, colour, item, long_string, new_series, source_header
from nnunet_ext.imaging.dicom.grid import TOLERANCE, to_indices
from nnunet_ext.imaging.dicom.headers import Slice
from nnunet_ext.imaging.dicom.libraries import highdicom, pydicom
from nnunet_ext.imaging.dicom.polygons import outline
from nnunet_ext.imaging.dicom.rasterization import rasterize_contours
from nnunet_ext.imaging.dicom.series import Series
from nnunet_ext.imaging.dicom.skipped_slices import find_stride, interpolate_skipped_slices
from nnunet_ext.imaging.image import Grid
from nnunet_ext.imaging.structures import Structure

_CONTOUR_DATA = pydicom.tag.Tag("ContourData")
_LABEL_MAP_TRACERS = (PROGRAM, "rt-utils")
"""Values of ManufacturerModelName. These programs trace every slice of a mask, so a slice without contours is empty."""
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
"""Detached Study Management, by which an RTSTRUCT customarily refers to its study."""


def structures_of(dataset: pydicom.Dataset, grid: Grid | None) -> list[Structure]:
    """Return an RTSTRUCT's structures, which can be rasterized if there is a `grid`.

    Without a `grid`, ROIs that have no closed contour are omitted, so that reference points and the unused entries of a
    template don't become classes. In a file of `predict`, an empty ROI is a result and stays.
    """
    if "ROIContourSequence" not in dataset:
        raise InputError("unreadable (it ends before its contours). Copy or export it again.")
    rois = {roi.ReferencedROINumber: roi for roi in dataset.ROIContourSequence}
    program = str(dataset.get("ManufacturerModelName"))

    @cache
    def find_file_stride() -> int:
        assert grid is not None
        stride = 1
        for roi in rois.values():
            with suppress(InputError):  # reported if that ROI is selected
                stride = max(stride, find_stride(*_orient_slices(*_rasterize_roi(roi, grid), grid)))
        return stride

    def rasterize(name: str, roi: pydicom.Dataset) -> np.ndarray:
        assert grid is not None
        try:
            mask, axis = _rasterize_roi(roi, grid)
            if program not in _LABEL_MAP_TRACERS:
                interpolate_skipped_slices(*_orient_slices(mask, axis, grid), find_file_stride)
        except InputError as error:
            raise InputError(f"{name!r} {error}") from None
        return mask

    structures = []
    for entry in dataset.StructureSetROISequence:
        name, roi = str(entry.get("ROIName") or f"ROI {entry.ROINumber}"), rois.get(entry.ROINumber, item())
        if grid is not None or program == PROGRAM or any(_iterate_closed_contours(roi)):
            structures.append(Structure(name, partial(rasterize, name, roi), may_be_placeholder=program != PROGRAM))
    return structures


def write_rtstruct(labels: np.ndarray, segments: Sequence[Segment], series: Series, algorithm: str, path: Path) -> None:
    """Write a mask as an RTSTRUCT of its series' study.

    Args:
        labels: Label values on the series' grid, (Z, Y, X).
        segments: The structures. An empty one is listed, without contours.
        series: What the mask was predicted from.
        algorithm: The model's name.
        path: The file to write.
    """
    source = source_header(series)
    # Implicit, because a contour in the explicit syntax can't be longer than 64 kB.
    result = highdicom.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=pydicom.uid.RTStructureSetStorage,
        modality="RTSTRUCT",
        transfer_syntax_uid=pydicom.uid.ImplicitVRLittleEndian,
        **new_series(algorithm),
    )
    result.copy_patient_and_study_information(source)
    result.OperatorsName = ""
    result.StructureSetLabel = "Automatic"
    result.StructureSetName = long_string(algorithm)
    result.StructureSetDate = result.InstanceCreationDate
    result.StructureSetTime = result.InstanceCreationTime
    result.ApprovalStatus = "UNAPPROVED"
    result.FrameOfReferenceUID = source.FrameOfReferenceUID
    result.PositionReferenceIndicator = source.get("PositionReferenceIndicator")
    images = [_image_reference(each, source) for each in series.slices]
    result.ReferencedFrameOfReferenceSequence = [_series_reference(source, images)]

    result.StructureSetROISequence, result.ROIContourSequence, result.RTROIObservationsSequence = [], [], []
    for number, segment in enumerate(segments, 1):
        result.StructureSetROISequence.append(
            item(
                ROINumber=number,
                ROIName=long_string(segment.name),
                ReferencedFrameOfReferenceUID=source.FrameOfReferenceUID,
                ROIGenerationAlgorithm="AUTOMATIC",
                ROIGenerationDescription=long_string(algorithm),
            )
        )
        result.RTROIObservationsSequence.append(
            item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
        )
        roi = item(ReferencedROINumber=number, ROIDisplayColor=list(colour(number)))
        contours = _contours(segment.inside(labels), series, images)
        if contours:
            roi.ContourSequence = contours
        result.ROIContourSequence.append(roi)
    result.save_as(path)


def _rasterize_roi(roi: pydicom.Dataset, grid: Grid) -> tuple[np.ndarray, int]:
    """Return the mask of the contoured slices, and the axis that is normal to them.

    That axis isn't the first if `grid` is that of a reoriented copy of the series.
    """
    closed_contours = list(_iterate_closed_contours(roi))
    contours = [to_indices(_parse_points(contour), grid)[:, ::-1] for contour in closed_contours]
    is_flat = np.reshape([np.ptp(points, axis=0) <= 2 * TOLERANCE for points in contours], (-1, 3))
    flat_counts = is_flat.sum(axis=0)  # a contour of one row of pixels is flat along two axes

    polygons_by_slice: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)
    for points, flat_axes in zip(contours, is_flat, strict=True):
        axis = int((flat_axes * flat_counts).argmax())
        index = round(points[:, axis].mean())
        if not 0 <= index < grid.shape[axis] or np.abs(points[:, axis] - index).max() > TOLERANCE:
            raise InputError("has a contour that lies on no slice of the image. Is a slice missing at its end?")
        polygons_by_slice[axis, index].append(np.delete(points, axis, axis=1)[:, ::-1])

    mask = np.zeros(grid.shape, dtype=bool)
    xor = any(contour.ContourGeometricType == "CLOSEDPLANAR_XOR" for contour in closed_contours)
    for (axis, index), polygons in polygons_by_slice.items():
        slices = np.moveaxis(mask, axis, 0)
        slices[index] |= rasterize_contours(polygons, slices.shape[1:], xor=xor)
    return mask, int(flat_counts.argmax())


def _orient_slices(mask: np.ndarray, axis: int, grid: Grid) -> tuple[np.ndarray, list[float]]:
    """Return a view of `mask` with `axis` first, and its spacing in that order."""
    spacing = list(grid.geometry.spacing[::-1])
    return np.moveaxis(mask, axis, 0), [spacing.pop(axis), *spacing]


def _iterate_closed_contours(roi: pydicom.Dataset) -> Iterator[pydicom.Dataset]:
    """Yield the contours that enclose an area, unlike points and open lines."""
    for contour in roi.get("ContourSequence", []):
        points = contour.get_item(_CONTOUR_DATA)
        if contour.ContourGeometricType.startswith("CLOSED") and points is not None and points.value:
            yield contour


def _parse_points(contour: pydicom.Dataset) -> np.ndarray:
    """Return the contour's points, (N, 3). pydicom would create an object for every number."""
    return np.array(contour.get_item(_CONTOUR_DATA).value.rstrip(b"\0").split(b"\\"), dtype=float).reshape(-1, 3)


def _contours(inside: np.ndarray, series: Series, images: Sequence[pydicom.Dataset]) -> list[pydicom.Dataset]:
    contours = []
    for height in np.flatnonzero(inside.any(axis=(1, 2))).tolist():
        plane = series.slices[height].plane  # its own position, which planning systems compare with the contour's
        for polygon in outline(inside[height]):
            contour = item(
                ContourImageSequence=[images[height]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(polygon),
            )
            _write_points(contour, polygon @ plane.steps + plane.position)
            contours.append(contour)
    return contours


def _write_points(contour: pydicom.Dataset, points: np.ndarray) -> None:
    """Formats the text itself, since pydicom would make an object of every number."""
    text = "\\".join(map(str, points.round(6).ravel().tolist())).encode()
    text += b" " * (len(text) % 2)
    contour[_CONTOUR_DATA] = pydicom.dataelem.RawDataElement(_CONTOUR_DATA, "DS", len(text), text, 0, True, True)
    contour.set_original_encoding(True, True, pydicom.charset.default_encoding)  # or it is parsed before it is written


def _image_reference(image: Slice, source: pydicom.Dataset) -> pydicom.Dataset:
    reference = item(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=image.uid)
    if "PerFrameFunctionalGroupsSequence" in source:
        reference.ReferencedFrameNumber = image.frame + 1
    return reference


def _series_reference(source: pydicom.Dataset, images: Sequence[pydicom.Dataset]) -> pydicom.Dataset:
    series = item(SeriesInstanceUID=source.SeriesInstanceUID, ContourImageSequence=images)
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=source.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    return item(FrameOfReferenceUID=source.FrameOfReferenceUID, RTReferencedStudySequence=[study])

"""DICOM Segmentation objects: each structure as frames of pixels."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.dicom.derived import PROGRAM, Segment, colour, item, long_string, new_series, source_header
from nnunet_ext.imaging.dicom.grid import SAME_POSITION, TOLERANCE, heights_of, regular_grid, to_indices
from nnunet_ext.imaging.dicom.headers import Plane, frame_count, read_plane
from nnunet_ext.imaging.dicom.libraries import frame_tags, highdicom, pydicom, read_file
from nnunet_ext.imaging.dicom.series import Series
from nnunet_ext.imaging.image import Grid, check_volume_size
from nnunet_ext.imaging.structures import Structure

_TISSUE = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
"""A segment needs a coded type, and a label's name doesn't tell which. This is also 3D Slicer's default."""
_ARTIFICIAL_INTELLIGENCE = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
_TAGS_THAT_HIGHDICOM_NEEDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
"""It refuses a series in which anonymisation has removed one of these, or has put in something like `00000000`."""


def structures_of(dataset: pydicom.Dataset, grid: Grid | None) -> list[Structure]:
    """A SEG's segments, which can be drawn if there is a `grid`. Of a fractional one, the voxels of a half or more."""
    return _list_segments(dataset, partial(_draw, grid=grid))


def read_structures_2d(dataset: pydicom.Dataset, shape: tuple[int, ...]) -> list[Structure]:
    """Return the segments of a SEG of one 2D image, whose row and column count are `shape`."""
    return _list_segments(dataset, partial(_rasterize_2d, shape=shape))


def _list_segments(
    dataset: pydicom.Dataset, rasterize: Callable[[pydicom.Dataset, int, Sequence[int]], np.ndarray]
) -> list[Structure]:
    """`rasterize` takes the dataset, a segment's number and its frame indices."""
    frames: dict[int, list[int]] = defaultdict(list)
    is_label_map = dataset.SegmentationType == "LABELMAP"
    if not is_label_map:
        for frame in range(frame_count(dataset)):
            frames[frame_tags(dataset, frame, "SegmentIdentificationSequence").ReferencedSegmentNumber].append(frame)
    may_be_placeholder = dataset.get("ManufacturerModelName") != PROGRAM  # an empty prediction is a result
    structures = []
    for segment in dataset.SegmentSequence:
        number = segment.SegmentNumber
        if is_label_map and number == dataset.get("PixelPaddingValue", 0):
            continue
        own = range(frame_count(dataset)) if is_label_map else frames[number]
        name = str(segment.get("SegmentLabel") or f"Segment {number}")
        structures.append(Structure(name, partial(rasterize, dataset, number, own), number, may_be_placeholder))
    return structures


def common_grid(datasets: Sequence[pydicom.Dataset]) -> Grid:
    """A grid for SEG files without their series. They leave out empty slices, so it spans the frames of them all."""
    planes = [_plane(dataset, frame) for dataset in datasets for frame in range(frame_count(dataset))]
    heights = heights_of(planes)
    gaps = np.diff(np.sort(heights))
    gap = min([planes[0].thickness, *gaps[gaps >= SAME_POSITION]])
    steps = round(np.ptp(heights) / gap)
    if steps:
        gap = np.ptp(heights) / steps  # free of the rounding of single positions
    return regular_grid(planes[heights.argmin()], (steps + 1, datasets[0].Rows, datasets[0].Columns), float(gap))


def write_seg(labels: np.ndarray, segments: Sequence[Segment], series: Series, algorithm: str, path: Path) -> None:
    """Write a mask as a binary SEG of its series' study, the kind that every viewer reads.

    Args:
        labels: Label values on the series' grid, (Z, Y, X).
        segments: The structures. An empty one is listed, without frames.
        series: What the mask was predicted from.
        algorithm: The model's name.
        path: The file to write.
    """
    sources = _source_headers(series)
    identity = item()
    for keyword in _TAGS_THAT_HIGHDICOM_NEEDS:
        if keyword in sources[0]:
            identity.add(sources[0][keyword])
            del sources[0][keyword]
        setattr(sources[0], keyword, None)

    heights = np.flatnonzero(labels.any(axis=(1, 2))).tolist() or [0]  # a SEG must have a frame
    positions = []
    for height in heights:
        positions.append(highdicom.PlanePositionSequence("PATIENT", series.slices[height].plane.position))
    result = highdicom.seg.Segmentation(
        source_images=sources,
        pixel_array=_segment_array(labels[heights], segments),
        plane_positions=positions,
        segmentation_type="BINARY",
        segment_descriptions=[_description(number, each, algorithm) for number, each in enumerate(segments, 1)],
        content_label="AUTOMATIC",
        **new_series(algorithm),
    )
    result.update(identity)
    result.save_as(path)


def _draw(dataset: pydicom.Dataset, number: int, frames: Sequence[int], grid: Grid | None) -> np.ndarray:
    assert grid is not None
    inside = np.zeros(grid.shape, dtype=bool)
    for frame in frames:
        marked = _read_segment_frame(dataset, number, frame)
        rows, columns = np.divmod(np.flatnonzero(marked), marked.shape[1])
        if len(rows):
            inside[_voxels(rows, columns, _plane(dataset, frame), marked.shape, grid)] = True
    return inside


def _rasterize_2d(dataset: pydicom.Dataset, number: int, frames: Sequence[int], shape: tuple[int, ...]) -> np.ndarray:
    if len(frames) > 1 or (dataset.Rows, dataset.Columns) != shape:
        raise InputError(
            f"segment {number} has {len(frames)} frames of {dataset.Columns}x{dataset.Rows} pixels, but its image is "
            f"one frame of {shape[1]}x{shape[0]}."
        )
    return _read_segment_frame(dataset, number, frames[0]) if frames else np.zeros(shape, dtype=bool)


def _read_segment_frame(dataset: pydicom.Dataset, number: int, frame: int) -> np.ndarray:
    """Return the boolean mask of the segment `number` in `frame`."""
    pixels = _read_frame(dataset, frame)
    if dataset.SegmentationType == "LABELMAP":
        return pixels == number
    return pixels >= (dataset.get("MaximumFractionalValue") or 1) / 2


def _read_frame(dataset: pydicom.Dataset, frame: int) -> np.ndarray:
    """One frame's pixels. pydicom 3.0 fails on a frame of single bits that starts in the middle of a byte."""
    check_volume_size((dataset.Columns, dataset.Rows))
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        return pydicom.pixels.pixel_array(dataset, index=frame)
    size = dataset.Rows * dataset.Columns
    first_byte, skipped_bits = divmod(frame * size, 8)
    packed = np.frombuffer(dataset.PixelData, np.uint8, math.ceil((skipped_bits + size) / 8), first_byte)
    bits = np.unpackbits(packed, bitorder="little")[skipped_bits : skipped_bits + size]
    return bits.reshape(dataset.Rows, dataset.Columns)


def _voxels(
    rows: np.ndarray, columns: np.ndarray, plane: Plane, shape: tuple[int, ...], grid: Grid
) -> tuple[np.ndarray, ...]:
    """The grid's (z, y, x) indices of a frame's pixels. The frame may be cropped, flipped or turned against it."""
    start, next_column, next_row = to_indices(plane.position + np.vstack([np.zeros(3), plane.steps]), grid)
    exact = np.array([start, next_column - start, next_row - start])
    whole = np.rint(exact).astype(int)
    worst_error = np.array([1, shape[1], shape[0]]) @ np.abs(exact - whole)
    if worst_error.max() > TOLERANCE or (np.abs(whole[1:]).sum(axis=1) != 1).any():
        raise InputError("its frames don't lie on the image's voxels. Export it with the geometry of its series.")
    indices = (whole[0, :, None] + whole[1, :, None] * columns + whole[2, :, None] * rows)[::-1]
    if indices.min() < 0 or (indices.max(axis=1) >= grid.shape).any():
        raise InputError("a segment reaches beyond the image. Is a slice missing at its end?")
    return tuple(indices)


def _plane(dataset: pydicom.Dataset, frame: int) -> Plane:
    plane = read_plane(dataset, frame)
    if plane is None:
        raise InputError(f"frame {frame + 1} has no position in the patient.")
    return plane


def _source_headers(series: Series) -> list[pydicom.Dataset]:
    """The series' headers, with the one direction and spacing that highdicom wants of them all."""
    first = source_header(series)
    sources = [first, *(read_file(path, pixels=False) for path in series.files[1:])]
    orientation = frame_tags(first, series.slices[0].frame, "PlaneOrientationSequence")["ImageOrientationPatient"]
    measures = frame_tags(first, series.slices[0].frame, "PixelMeasuresSequence")
    gap = pydicom.valuerep.format_number_as_ds(series.grid.geometry.spacing[2])
    measures.SliceThickness = measures.get("SliceThickness") or gap
    measures.SpacingBetweenSlices = gap

    if "PerFrameFunctionalGroupsSequence" not in first:
        for source in sources:
            source.add(orientation)
    elif len(sources) > 1:
        instead = option("--format rtstruct", "mask_format='rtstruct'")
        raise InputError(f"is spread over several multi-frame files, which a SEG can't refer to. Use {instead}.")
    else:
        shared = first.SharedFunctionalGroupsSequence[0]
        shared.PlaneOrientationSequence = [item(ImageOrientationPatient=orientation.value)]
        shared.PixelMeasuresSequence = [measures]
    return sources


def _segment_array(labels: np.ndarray, segments: Sequence[Segment]) -> np.ndarray:
    """What highdicom takes: segment numbers (Z, Y, X) or, if segments share values, a channel for each."""
    values = [value for segment in segments for value in segment.values]
    if len(set(values)) < len(values):
        return np.stack([segment.inside(labels) for segment in segments], axis=-1)
    highest = max(int(labels.max()), *values)
    if [list(segment.values) for segment in segments] == [[value] for value in range(1, highest + 1)]:
        return labels
    numbers = np.zeros(highest + 1, dtype=np.min_scalar_type(len(segments)))
    for number, segment in enumerate(segments, 1):
        numbers[list(segment.values)] = number
    return numbers[labels]


def _description(number: int, segment: Segment, algorithm: str) -> highdicom.seg.SegmentDescription:
    return highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=long_string(segment.name),
        segmented_property_category=_TISSUE,
        segmented_property_type=_TISSUE,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name=long_string(algorithm), family=_ARTIFICIAL_INTELLIGENCE, version=version(PROGRAM), source=PROGRAM
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*colour(number)),
    )

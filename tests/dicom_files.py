"""Writes DICOM files tag by tag, without the code under test."""

import numpy as np
import pydicom
from pydicom.uid import (
    CTImageStorage,
    DigitalXRayImageStorageForPresentation,
    EnhancedCTImageStorage,
    ExplicitVRLittleEndian,
    RTStructureSetStorage,
    generate_uid,
)
from scipy.spatial.transform import Rotation

NAME = "Müller^Erika"
ORIGIN = np.array([-20.0, 10.0, -7.0])
SPACING = np.array([0.5, 2.0, 3.0])
# The directions of x, y and z, one in each row.
AXIAL = np.eye(3)
DIRECTIONS = {
    "axial": AXIAL,
    "sagittal": np.array([[0.0, 1, 0], [0, 0, -1], [-1, 0, 0]]),
    "feet first": np.diag([-1.0, 1, -1]),
    "oblique": Rotation.from_euler("xyz", [20, -15, 30], degrees=True).as_matrix(),
}


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def save(path, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset = item(**{"SOPInstanceUID": generate_uid(), **tags})
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def edit(path, **tags):
    """Change a file's tags. None removes one."""
    dataset = pydicom.dcmread(path)
    dataset.update(tags)
    for keyword in (keyword for keyword, value in tags.items() if value is None):
        del dataset[keyword]
    dataset.save_as(path)


def scan(seed=0, shape=(4, 12, 16)):
    """Hounsfield units."""
    return np.random.default_rng(seed).integers(-1000, 1000, shape, dtype=np.int16)


def series_tags(patient="P1"):
    """The tags that the files of a new series share with each other, and with the masks of that series."""
    return {
        "SpecificCharacterSet": "ISO_IR 100",
        "PatientID": patient,
        "PatientName": NAME,
        "StudyInstanceUID": generate_uid(),
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
    }


def numbers(values):
    return np.round(values, 6).ravel().tolist()


def _image_tags(shape):
    return {
        **{"Modality": "CT", "Rows": shape[1], "Columns": shape[2], "BitsAllocated": 16, "BitsStored": 16},
        **{"HighBit": 15, "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 0},
    }


def write_series(folder, pixels, directions=AXIAL, *, origin=ORIGIN, spacing=SPACING, **tags):
    """A file for each slice, under a name that says nothing. Returns the files, from the lowest slice."""
    shared = {
        **series_tags(),
        **_image_tags(pixels.shape),
        "SOPClassUID": CTImageStorage,
        "ImageOrientationPatient": numbers(directions[:2]),
        "PixelSpacing": numbers([spacing[1], spacing[0]]),
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
        **tags,
    }
    names = np.random.default_rng(len(list(folder.glob("*")))).choice(10**8, len(pixels), replace=False)
    files = []
    for height, name in enumerate(names):
        position = numbers(origin + height * spacing[2] * directions[2])
        stored = (pixels[height] + 1024).astype("<u2").tobytes()
        files.append(save(folder / f"IM{name}", ImagePositionPatient=position, PixelData=stored, **shared))
    return files


def write_multiframe(path, pixels, directions=AXIAL, **tags):
    """One enhanced file whose frames are out of order, and each have a direction and an intercept of their own."""
    order = np.random.default_rng(0).permutation(len(pixels))
    intercepts = -1024 - order
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=numbers(ORIGIN + height * SPACING[2] * directions[2]))],
            PlaneOrientationSequence=[item(ImageOrientationPatient=numbers(directions[:2]))],
            PixelValueTransformationSequence=[item(RescaleIntercept=int(intercept), RescaleSlope=1)],
        )
        for height, intercept in zip(order, intercepts, strict=True)
    ]
    return save(
        path,
        **{**series_tags(), **_image_tags(pixels.shape), **tags},
        SOPClassUID=EnhancedCTImageStorage,
        NumberOfFrames=len(pixels),
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=numbers(SPACING[1::-1]))])],
        PerFrameFunctionalGroupsSequence=frames,
        PixelData=(pixels[order] - intercepts[:, None, None]).astype("<u2").tobytes(),
    )


def write_image_2d(path, pixels, **tags):
    """Write a radiograph, or with `tags` another image without a position. `pixels` are the stored values."""
    is_rgb = pixels.shape[-1] == 3
    rows, columns = pixels.shape[-3:-1] if is_rgb else pixels.shape[-2:]
    bits = 8 * pixels.itemsize
    defaults = {
        **series_tags(),
        **_image_tags((1, rows, columns)),
        **{"SOPClassUID": DigitalXRayImageStorageForPresentation, "Modality": "DX", "PixelData": pixels.tobytes()},
        **{"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1},
    }
    if is_rgb:
        defaults |= {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    return save(path, **defaults | tags)


def make_box_polygon(height, top, bottom, left, right):
    """Return the (x, y, z) indices of the corners around a box of pixels."""
    xs, ys = (left - 0.5, right + 0.5), (top - 0.5, bottom + 0.5)
    return np.array([(xs[i], ys[j], height) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))])


def write_contours(path, boxes, tags, directions=AXIAL, *, referenced=True):
    """An RTSTRUCT on the series of `tags`. A box is: slice, first and last row, first and last column."""
    polygons = {name: [make_box_polygon(*box) for box in own] for name, own in boxes.items()}
    return write_polygons(path, polygons, tags, directions, referenced=referenced)


def write_polygons(path, polygons, tags, directions=AXIAL, *, referenced=True, geometric_type="CLOSED_PLANAR"):
    """Write an RTSTRUCT on the series of `tags`, from each structure's polygons of (x, y, z) indices."""

    def make_contour(polygon):
        return item(ContourGeometricType=geometric_type, ContourData=numbers(ORIGIN + polygon * SPACING @ directions))

    frame = item(FrameOfReferenceUID=tags["FrameOfReferenceUID"])
    if referenced:
        series = item(SeriesInstanceUID=tags["SeriesInstanceUID"])
        frame.RTReferencedStudySequence = [item(RTReferencedSeriesSequence=[series])]
    return save(
        path,
        **{**tags, "SeriesInstanceUID": generate_uid()},
        SOPClassUID=RTStructureSetStorage,
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, name in enumerate(polygons)],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=[make_contour(np.array(polygon)) for polygon in own])
            for number, own in enumerate(polygons.values())
        ],
    )

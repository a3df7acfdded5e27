"""A CT series read and its mask written, against SimpleITK and highdicom alone, and the search of many files.

Times are the processor's, without imports. Each turn has a process of its own, so that its peak memory is its own.
"""

import io
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from measuring import Measurement, report
from pydicom.sr.codedict import codes

from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.dicom.derived import Segment
from nnunet_ext.imaging.dicom.rtstruct import write_rtstruct
from nnunet_ext.imaging.dicom.search import Contents, search
from nnunet_ext.imaging.dicom.seg import write_seg
from nnunet_ext.imaging.finding import list_files

SHAPE = (300, 512, 512)
ORGANS = 8
TURNS = 5
FILE_COUNTS = (5_000, 50_000)
SLICES_OF_A_SMALL_SERIES = 200


def run(root: Path) -> None:
    write_series(root / "series", SHAPE)
    np.save(root / "labels.npy", organs())
    turns: dict[Callable, list[Measurement]] = {libraries_alone: [], our_seg: [], our_rtstruct: []}
    for _ in range(TURNS):
        for work, measurements in turns.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                measurements.append(process.submit(measure, work, root).result())
    medians = {work: sorted(measurements)[TURNS // 2] for work, measurements in turns.items()}
    report("512x512x300 series in, SEG out", medians[libraries_alone], medians[our_seg])
    report("512x512x300 series in, RTSTRUCT out", medians[libraries_alone], medians[our_rtstruct], "theirs is a SEG")

    written = 0
    for count in FILE_COUNTS:
        while written < count:
            write_series(root / "many", (SLICES_OF_A_SMALL_SERIES, 8, 8))
            written += SLICES_OF_A_SMALL_SERIES
        start = time.process_time()
        found = len(contents_of(root / "many").series)
        each = (time.process_time() - start) / count
        print(f"        {found} series found in one folder of {count:,} files: {1000 * each:.2f} ms a file", flush=True)


def measure(work: Callable[[Path, np.ndarray], None], root: Path) -> Measurement:
    labels = np.load(root / "labels.npy")
    start = time.process_time()
    work(root, labels)
    return Measurement(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)


def libraries_alone(root: Path, labels: np.ndarray) -> None:
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(root / "series")
    pixels = sitk.GetArrayFromImage(sitk.ReadImage(files))
    assert pixels.shape == labels.shape
    sources = [pydicom.dcmread(file, stop_before_pixels=True) for file in files]
    tissue = codes.SCT.Tissue
    segments = [
        highdicom.seg.SegmentDescription(n, f"organ {n}", tissue, tissue, "MANUAL") for n in range(1, ORGANS + 1)
    ]
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    highdicom.seg.Segmentation(sources, labels, "BINARY", segments, *identity).save_as(root / "mask.dcm")


def our_seg(root: Path, labels: np.ndarray, write: Callable = write_seg) -> None:
    (series,) = contents_of(root / "series").series
    pixels = series.read().pixels
    assert pixels.shape == labels.shape
    write(labels, [Segment(f"organ {n}", [n]) for n in range(1, ORGANS + 1)], series, "model", root / "mask.dcm")


def our_rtstruct(root: Path, labels: np.ndarray) -> None:
    our_seg(root, labels, write_rtstruct)


def contents_of(folder: Path) -> Contents:
    return search([path for path in list_files(folder) if is_dicom(path)], progress=False)


def organs() -> np.ndarray:
    """Ellipsoids that are 120 slices tall, and together reach nearly every slice."""
    z, y, x = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
    labels = np.zeros(SHAPE, np.uint8)
    for organ in range(ORGANS):
        across = np.float32((y - 150 - 200 * (organ % 2)) / 90) ** 2 + np.float32((x - 100 - 45 * organ) / 70) ** 2
        labels[across < 1 - np.float32((z - 60 - 25 * organ) / 60) ** 2] = organ + 1
    return labels


def write_series(folder: Path, shape: tuple[int, int, int]) -> None:
    """The header is that of pydicom's sample of a real scanner's CT slice, with its 260 tags."""
    folder.mkdir(exist_ok=True)
    dataset = pydicom.examples.ct
    dataset.SeriesInstanceUID, dataset.Rows, dataset.Columns = highdicom.UID(), *shape[1:]
    dataset.PixelData = np.random.default_rng(0).integers(0, 2000, shape[1:], np.int16).tobytes()
    # Encoding takes longer than the search, so it is done once, and the UID and the height are patched.
    uid_stem, placeholder = highdicom.UID()[:40], b"1999999999"
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = f"{uid_stem}.{placeholder.decode()}"
    dataset.ImagePositionPatient = ["0", "0", placeholder.decode()]
    dataset.save_as(encoded := io.BytesIO())
    for height in range(shape[0]):
        (folder / f"{uid_stem}.{height}").write_bytes(encoded.getvalue().replace(placeholder, b"1%09d" % height))

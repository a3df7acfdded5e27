"""A tiny file whose header declares a huge image is rejected before memory is allocated for it."""

import gzip
import io
import struct
import tracemalloc
import zlib

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.named_masks import read_structures

NRRD_HEADER = b"NRRD0005\ntype: uint8\ndimension: 3\nsizes: 1000 1000 200\n"
METAIMAGE_HEADER = b"NDims = 3\nDimSize = 1000 1000 200\nElementType = MET_UCHAR\n"
COMPRESSED = zlib.compress(bytes(100))


def encode_nifti():
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 50))
    header.set_data_offset(352)
    return header.binaryblock + bytes(100)


def encode_tiff(shape, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, np.ones(shape, np.float32), compression="zlib", metadata=None, **options)
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as file:
        for page in file.pages:
            page.tags["ImageWidth"].overwrite(4000)
            page.tags["ImageLength"].overwrite(4000)
    return buffer.getvalue()


def encode_jpeg():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (8, 8)).save(buffer, "JPEG")
    return buffer.getvalue().replace(b"\x08\x00\x08\x00\x08\x03", struct.pack(">B2HB", 8, 7000, 7000, 3))


FILES = {
    "raw.nrrd": NRRD_HEADER + b"encoding: raw\n\n" + bytes(100),
    "gzip.nrrd": NRRD_HEADER + b"encoding: gzip\n\n" + gzip.compress(bytes(100)),
    "detached.nrrd": NRRD_HEADER + b"encoding: raw\ndata file: voxels.raw\n",
    "zlib.mha": METAIMAGE_HEADER + b"CompressedData = True\nElementDataFile = LOCAL\n" + COMPRESSED,
    "detached.mhd": METAIMAGE_HEADER + b"ElementDataFile = voxels.raw\n",
    "rgb.tif": encode_tiff((8, 8, 3), photometric="rgb"),
    "stack.tif": encode_tiff((5, 8, 8)),
    "rgb.jpg": encode_jpeg(),
}


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_truncated_nifti_file_needs_little_memory(root, name):
    (root / name).write_bytes(gzip.compress(encode_nifti()) if name.endswith(".gz") else encode_nifti())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="ends before its last voxel"):
            read_image(root / name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", FILES)
def test_declared_size_is_checked_against_the_file_size(root, name):
    (root / name).write_bytes(FILES[name])
    (root / "voxels.raw").write_bytes(bytes(100))
    with pytest.raises(InputError, match=rf"{name}: its header declares [\d,]+ bytes"):
        read_image(root / name)


def test_declared_size_of_a_slicer_segmentation_is_checked(root):
    (root / "a.seg.nrrd").write_bytes(NRRD_HEADER + b"encoding: raw\nSegment0_Name:=liver\n\n" + bytes(100))
    [structure] = read_structures(root / "a.seg.nrrd", None)
    with pytest.raises(InputError, match="its header declares"):
        structure.draw()


def test_missing_data_file_is_named(root):
    (root / "a.mhd").write_bytes(FILES["detached.mhd"])
    with pytest.raises(InputError, match=r"data file 'voxels\.raw' is missing"):
        read_image(root / "a.mhd")


def test_missing_pages_of_an_ome_stack_are_not_filled_with_zeros(root):
    tifffile.imwrite(root / "a.tif", np.ones((5, 8, 8), np.uint8), ome=True, metadata={"axes": "ZYX"})
    tifffile.tiffcomment(root / "a.tif", tifffile.tiffcomment(root / "a.tif").replace('SizeZ="5"', 'SizeZ="9"'))
    with pytest.raises(InputError, match="doesn't match its 5 pages"):
        read_image(root / "a.tif")


def test_large_empty_mask_with_the_best_compression_is_read(root):
    shape = (35, 2000, 2000)
    tifffile.imwrite(root / "a.tif", np.zeros(shape, np.uint8), compression="zstd")
    assert read_image(root / "a.tif").shape == shape

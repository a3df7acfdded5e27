import imagecodecs
import numpy as np
import pydicom
import pytest
from dicom_files import edit, item, scan, write_image_2d, write_series

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image

GRAY = np.arange(12 * 16, dtype=np.uint8).reshape(12, 16)
RGB = np.stack([GRAY, 255 - GRAY, GRAY // 2], axis=-1)


def test_monochrome1_does_not_change_hounsfield_units(root):
    write_series(root, scan(), PhotometricInterpretation="MONOCHROME1", BitsStored=12, HighBit=11)
    assert np.array_equal(read_image(root).pixels, scan())


def test_a_modality_lut_is_applied(root):
    table = (np.arange(1500) ** 2 // 40).astype("<u2")
    lut = item(LUTDescriptor=[len(table), 100, 16])
    lut.add_new("LUTData", "OW", table.tobytes())
    for path in write_series(root, scan(), ModalityLUTSequence=[lut]):
        edit(path, RescaleSlope=None, RescaleIntercept=None)
    assert np.array_equal(read_image(root).pixels, table[(scan() + 1024 - 100).clip(0, len(table) - 1)])


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_a_radiograph_has_one_polarity(root, photometric):
    expected = GRAY * np.uint16(20)
    stored = 4095 - expected if photometric == "MONOCHROME1" else expected
    path = write_image_2d(root / "image", stored, PhotometricInterpretation=photometric, BitsStored=12, HighBit=11)
    image = read_image(path)
    assert image.geometry is None and image.pixels.dtype == np.uint16 and np.array_equal(image.pixels, expected)


@pytest.mark.parametrize(("stored", "expected"), [(RGB, RGB), (np.stack([GRAY] * 3, axis=-1), GRAY), (GRAY, GRAY)])
def test_ultrasound_is_rgb_only_if_it_has_color(root, stored, expected):
    pixels = read_image(write_image_2d(root / "image", stored, Modality="US")).pixels
    assert pixels.dtype == np.uint8 and np.array_equal(pixels, expected)


def test_a_palette_gives_8_bit_colors(root):
    tags = {"Modality": "US", "PhotometricInterpretation": "PALETTE COLOR"}
    entries = np.arange(256)
    for name, values in ("Red", entries), ("Green", 255 - entries), ("Blue", entries // 2):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (values * 257).astype("<u2").tobytes()
    assert np.array_equal(read_image(write_image_2d(root / "image", GRAY, **tags)).pixels, RGB)


def test_lossless_jpeg_keeps_its_colors(root):
    dataset = pydicom.dcmread(write_image_2d(root / "image", RGB, Modality="US"))
    dataset.PixelData = pydicom.encaps.encapsulate([imagecodecs.jpeg8_encode(RGB, lossless=True)])
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    dataset.save_as(root / "image")
    assert np.array_equal(read_image(root / "image").pixels, RGB)


@pytest.mark.parametrize("tags", [{"Rows": 60000, "Columns": 60000}, {"NumberOfFrames": 10**9}])
def test_a_2d_image_past_the_limits_is_rejected_by_its_header(root, tags):
    with pytest.raises(InputError, match="past the limit"):
        read_image(write_image_2d(root / "image", GRAY, **tags))

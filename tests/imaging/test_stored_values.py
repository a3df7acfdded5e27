"""Masks and images are read by their stored values, whatever a viewer displays."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import tifffile
from helpers import disc, load, photograph, write_picture
from mask_files import CASE_COUNT, convert_directories, read_converted_arrays

from nnunet_ext import evaluate
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.masks import read_mask
from nnunet_ext.imaging.nnunet_io import VolumeIO_RAS_z

RAMP = np.arange(256, dtype=np.uint8)
INVERTING_LUT = np.stack([RAMP[::-1]] * 3, axis=1)
GREEN_LUT = RAMP[:, None] * np.uint8([0, 1, 0])
DISCS = np.array([disc(index) for index in range(CASE_COUNT)])
PHOTOMETRIC_TAG, SOFTWARE_TAG = 262, 305


def write_with_palette(path, values, palette=INVERTING_LUT):
    image = PIL.Image.fromarray(values)
    image.putpalette(np.uint8(palette).tobytes())
    image.save(path, optimize=False)


def write_palette_tiff(path, values, palette=INVERTING_LUT, **options):
    tifffile.imwrite(path, values, colormap=np.uint16(palette.T) << 8, **options)


INVERTING_WRITERS = {
    "white_is_zero.tif": lambda path, values: tifffile.imwrite(path, values, photometric="miniswhite"),
    "palette.tif": write_palette_tiff,
    "palette.png": write_with_palette,
    "palette.bmp": write_with_palette,
    "palette.gif": write_with_palette,
}
MASK_WRITERS = INVERTING_WRITERS | {
    "boolean.tif": lambda path, values: tifffile.imwrite(path, values > 0),
    "boolean_without_metadata.tif": lambda path, values: tifffile.imwrite(path, values > 0, metadata=None),
    "16_bit.tif": lambda path, values: tifffile.imwrite(path, np.uint16(values), photometric="miniswhite"),
}


@pytest.fixture
def images(root):
    (root / "masks").mkdir()
    for index in range(CASE_COUNT):
        write_picture(root / f"images/{index}.png", photograph(index))


@pytest.mark.parametrize("name", MASK_WRITERS)
def test_inverted_display_does_not_swap_foreground_and_background(root, images, name):
    for index, mask in enumerate(DISCS):
        MASK_WRITERS[name](root / f"masks/{index}{name[-4:]}", mask * np.uint8(255))
        write_picture(root / f"predictions/{index}.png", np.uint8(mask))
    assert evaluate(root / "masks", root / "predictions")["dice"].tolist() == [1] * CASE_COUNT
    assert np.array_equal(read_converted_arrays(convert_directories(root)), DISCS)


@pytest.mark.parametrize("name", INVERTING_WRITERS)
def test_inverted_display_does_not_change_image_values(root, name):
    values = photograph(0, (48, 64))
    INVERTING_WRITERS[name](root / name, values)
    assert np.array_equal(read_image(root / name).pixels, values)


def test_imagej_color_lut_does_not_change_image_values(root):
    values = photograph(0, (48, 64))
    write_palette_tiff(root / "green.tif", values, GREEN_LUT, imagej=True)
    assert np.array_equal(read_image(root / "green.tif").pixels, values)


def test_imagej_indexed_color_image_stays_rgb(root):
    indices, palette = photograph(0, (48, 64)), photograph(1, (256, 3))
    write_palette_tiff(root / "photograph.tif", indices, palette, imagej=True)
    assert np.array_equal(read_image(root / "photograph.tif").pixels, palette[indices])


@pytest.mark.parametrize("value", [255, "#00ff00"])
def test_mask_with_color_lut_is_selected_by_value_or_color(root, images, value):
    for index, mask in enumerate(DISCS):
        write_palette_tiff(root / f"masks/{index}.tif", mask * np.uint8(255), GREEN_LUT, imagej=True)
    assert np.array_equal(read_converted_arrays(convert_directories(root, labels={"cell": value})), DISCS)


@pytest.mark.parametrize("page_count", [1, 3])
@pytest.mark.parametrize(("compression", "tags"), [("group4", {}), ("raw", {SOFTWARE_TAG: "Image editor"})])
def test_bits_that_an_image_library_inverted_are_restored(root, page_count, compression, tags):
    first_page, *pages = map(PIL.Image.fromarray, DISCS[:page_count])
    options = {"compression": compression, "tiffinfo": {PHOTOMETRIC_TAG: 0, **tags}}
    first_page.save(root / "mask.tif", save_all=True, append_images=pages, **options)
    assert np.array_equal(read_mask(root / "mask.tif").codes > 0, DISCS[:page_count].squeeze())


def test_white_is_zero_bits_of_an_unknown_writer_are_rejected(root):
    tifffile.imwrite(root / "mask.tif", disc(), metadata=None, software=False)
    with pytest.raises(InputError, match=r"mask\.tif: is a 1-bit WhiteIsZero"):
        read_mask(root / "mask.tif")


def test_palette_indices_that_share_a_color_stay_distinct_classes(root, images):
    expected = np.uint8(DISCS)
    expected[1:, :6, :6] = 2
    for index, mask in enumerate(expected):
        write_with_palette(root / f"masks/{index}.png", mask, [[0, 0, 0], [255, 0, 0]] + [[0, 0, 0]] * 254)
    assert np.array_equal(read_converted_arrays(convert_directories(root)), expected)


def test_palette_indices_that_share_a_gray_level_are_rejected(root):
    write_with_palette(root / "mask.png", np.uint8([[0, 1, 2]]), [[0] * 3] + [[255] * 3] * 255)
    with pytest.raises(InputError, match=r"indices \[0, 1, 2\] the same gray level"):
        read_mask(root / "mask.png")


def write_multichannel_tiff(path, channels, *, planarconfig="contig", photometric="minisblack", **options):
    path.parent.mkdir(exist_ok=True)
    pixels = np.moveaxis(channels, 0, -1) if planarconfig == "contig" else channels
    tifffile.imwrite(path, pixels, planarconfig=planarconfig, photometric=photometric, **options)


@pytest.mark.parametrize(
    ("sample_count", "channel_count", "options"),
    [
        (2, 2, {}),
        (2, 2, {"planarconfig": "separate"}),
        (4, 4, {}),
        (4, 4, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (6, 6, {}),
        (3, 2, {"extrasamples": ["unspecified", "unassalpha"]}),
        (2, 1, {"extrasamples": ["unassalpha"]}),
    ],
)
def test_every_tiff_sample_that_is_not_tagged_as_alpha_is_a_channel(root, sample_count, channel_count, options):
    samples = np.uint16(photograph(0, (CASE_COUNT, sample_count, 48, 64))) * 200
    samples[0, 1] = samples[0, 0]  # equal channels don't make one case gray
    for index, mask in enumerate(DISCS):
        write_multichannel_tiff(root / f"images/{index}.tif", samples[index], **options)
        write_picture(root / f"masks/{index}.png", mask)
    dataset_directory = convert_directories(root)
    assert len(load(dataset_directory / "dataset.json")["channel_names"]) == channel_count
    converted = read_converted_arrays(dataset_directory, "imagesTr/*")
    assert np.array_equal(converted, samples[:, :channel_count].reshape(-1, 48, 64))


def test_rgbx_padding_is_not_a_channel(root):
    PIL.Image.fromarray(photograph(0)).convert("RGBX").save(root / "padded.tif")
    assert np.array_equal(read_image(root / "padded.tif").pixels, photograph(0))


def test_multichannel_tiff_files_must_have_equal_channel_counts(root):
    for index, mask in enumerate(DISCS):
        write_multichannel_tiff(root / f"images/{index}.tif", photograph(index, (4 if index else 2, 48, 64)))
        write_picture(root / f"masks/{index}.png", mask)
    with pytest.raises(InputError, match=r"1 problem:\n.*0\.tif: its case has 2 channels, and others have 4"):
        convert_directories(root)


def test_second_channel_of_a_mask_is_not_applied_as_alpha(root):
    write_multichannel_tiff(root / "mask.tif", np.uint8([disc(0), disc(0, radius=5)]))
    with pytest.raises(InputError, match="a mask with 2 channels"):
        read_mask(root / "mask.tif")


def write_scaled_nifti(path, values):
    """nibabel fills the range of the header's integer type with a floating-point array, by a scale factor."""
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(np.float32(values).T, np.eye(4), dtype=np.uint8), path)


@pytest.mark.parametrize("max_label", [9, 13, 117, 250])
def test_labels_are_recovered_from_nifti_scaling(root, max_label):
    expected = np.arange(2 * 16 * 16).reshape(2, 16, 16) % (max_label + 1)
    write_scaled_nifti(root / "mask.nii.gz", expected)
    assert np.abs(nibabel.load(root / "mask.nii.gz").get_fdata().T - expected).max() > 0.01
    assert np.array_equal(read_mask(root / "mask.nii.gz").codes, expected)
    assert np.array_equal(VolumeIO_RAS_z().read_seg(str(root / "mask.nii.gz"))[0][0], expected)


@pytest.mark.parametrize("values", [[0, 0.5, 1], [0, 1.9, 9], [0, 2, 300]])
def test_fractions_that_nifti_scaling_does_not_explain_are_rejected(root, values):
    write_scaled_nifti(root / "mask.nii.gz", [[values]])
    with pytest.raises(InputError, match="aren't whole numbers"):
        read_mask(root / "mask.nii.gz")

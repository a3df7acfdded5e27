"""Reads one case of a data set, and checks that its files belong together."""

from dataclasses import replace
from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.alignment import align_image
from nnunet_ext.imaging.image import Image, grid_difference
from nnunet_ext.imaging.io import read_image, reading
from nnunet_ext.imaging.masks import Mask, laid_on, read_mask


def read_case(case: Case, dataset: Dataset) -> tuple[list[Image], Mask]:
    """The image of each channel, and the mask, all on one grid. Raises an `InputError` that names the file at fault."""
    image, mask = dataset.read(case) if dataset.read else read_files(case, dataset)
    with reading(case.mask):
        mask = laid_on(mask, image, dataset.masks_drawn_on, case.image.name)

    if image.is_multichannel and set(case.further_channels) <= {case.image}:
        images = [replace(image, pixels=image.pixels[..., index]) for index in range(image.channels)]
    else:
        images = [image, *(read_image(path) for path in case.further_channels)]
        if case.further_channels:
            paths = [case.image, *case.further_channels]
            images = [_align_channel(path, channel, case, image) for path, channel in zip(paths, images, strict=True)]
    expected_count = 1 + len(dataset.further_modalities)
    if len(images) != expected_count:
        raise InputError(f"{case.image}: its case has {len(images)} channels, and others have {expected_count}.")
    return images, mask


def _align_channel(path: Path, channel: Image, case: Case, first_channel: Image) -> Image:
    """Return the image of one of several channel files, on the grid of `first_channel`."""
    with reading(path):
        if channel.channels > 1:
            content = f"has {channel.channels} channels" if channel.is_multichannel else "is in colour"
            raise InputError(f"{content}, but must be grey to be one of its case's channels.")
        channel = align_image(channel, first_channel)
        if difference := grid_difference(channel, first_channel):
            raise InputError(f"has another geometry than {case.image.name}: {difference}. Register them first.")
    return channel


def read_files(case: Case, dataset: Dataset) -> tuple[Image, Mask]:
    """Those of a case that is one image file and one mask. If both are at fault, the error names both."""
    if dataset.read_mask:
        image = read_image(case.image)
        return image, dataset.read_mask(case, image)
    try:
        image = read_image(case.image)
    except InputError as error:
        try:
            read_mask(case.mask)
        except InputError as second:
            raise InputError(f"{error}\n{second}") from error
        raise
    return image, read_mask(case.mask)

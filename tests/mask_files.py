"""Converts the directories `images` and `masks` of a test, and reads the result."""

import numpy as np
import PIL.Image
from helpers import read_volume

from nnunet_ext import convert_folder

CASE_COUNT = 5


def convert_directories(root, masks="masks", **options):
    return convert_folder(root / "images", root / masks, 1, **options).folder


def read_converted_arrays(dataset_directory, pattern="labelsTr/*"):
    paths = sorted(dataset_directory.glob(pattern))
    return np.array([read_volume(path) if path.suffix == ".gz" else PIL.Image.open(path) for path in paths])

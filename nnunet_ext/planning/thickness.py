"""How thick the labelled structures of pictures are, which tells how far the pictures can be shrunk."""

from statistics import median
from typing import Any

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from tqdm import tqdm

from nnunet_ext._utils.sampling import shuffle_reproducibly
from nnunet_ext.workspace.dataset import StoredDataset

_SAMPLE_SIZE = 64
"""Masks per structure."""
_PROGRESS_DELAY_SECONDS = 2


def thinnest_structure(dataset: StoredDataset, plans: dict[str, Any]) -> float:
    """The least of the structures' median `thickness`, or 0 if no mask has a structure.

    Each structure has its own random sample of the masks that contain it, so a rare one can't be missed.
    """
    cases = shuffle_reproducibly(dataset.raw.training_cases().values())
    reader = PlansManager(plans).image_reader_writer_class()
    structures = dataset.raw.labels().structures
    samples: dict[str, list[float]] = {name: [] for name in structures}
    for case in tqdm(cases, "Measuring structures", unit="case", delay=_PROGRESS_DELAY_SECONDS, leave=False):
        incomplete = [name for name, sample in samples.items() if len(sample) < _SAMPLE_SIZE]
        if not incomplete:
            break
        labels = reader.read_seg(str(case.mask))[0][0].transpose(plans["transpose_forward"])[0]
        for name in incomplete:
            mask = np.isin(labels, structures[name])
            if mask.any():
                samples[name].append(thickness(mask))
    return min((median(sample) for sample in samples.values() if sample), default=0.0)


def thickness(mask: np.ndarray) -> float:
    """Twice the area over the outline, once the (H, W) mask is resized to a square whose edge is 1.

    That is the width of a long stripe, or 0.8 of a disc's radius, however many of them there are.
    """
    height, width = mask.shape
    framed = np.pad(mask, 1)
    upright_edges = np.count_nonzero(framed[:, 1:] != framed[:, :-1])
    level_edges = np.count_nonzero(framed[1:] != framed[:-1])
    return float(2 * mask.mean() / (upright_edges / height + level_edges / width))

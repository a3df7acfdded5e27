"""Finds labels that have sides, such as a left and a right kidney.

In a mirrored image each looks like the other, so a network that trains on mirrored images can't tell them apart. Names
are only a hint, since users write them in any language or not at all. The preprocessed images and masks decide.
"""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from scipy import ndimage

from nnunet_ext._utils.sampling import shuffle_reproducibly
from nnunet_ext.workspace.labels import Labels

_MOST_CASES = 40
_MOST_SLICES = 12
"""Of each label in each case."""
_LONGEST_EDGE = 160
_FEWEST_ACROSS = 8
"""An image is thinned out to the longest edge, unless that leaves fewer pixels than this across the label."""
_FEWEST_PIXELS = 4
_FEWEST_CASES = 3
_NEARLY_ALWAYS = 0.9
"""The share of cases in which a label must lie on its side."""
_MOST_SIZE_RATIO = 2
_MOST_SURROUNDINGS_DIFFERENCE = 0.35
"""In the share of a rim that is background. It tells the heart's ventricles, of which only one has a labelled wall."""
_OWN_SIDE = 0.95
"""The share of its pixels that a structure on one side of the image has there."""
_SIDE_WORD = re.compile(
    r"(?i)(?<![a-z])(left|right|l|r|lt|rt|li|re|links|rechts|linke.?|rechte.?|gauche|droite?|izquierd.|derech."
    r"|sinistr.|destr.|sinister|dexter|esquerd.|direit.)(?![a-z])|[左右]"
)


@dataclass(frozen=True)
class _Sighting:
    """One label in one case. Positions and extents are (y, x), in shares of the image, from its centre."""

    centre: np.ndarray
    extent: np.ndarray
    size: float
    """As a share of the image."""
    brightness: np.ndarray
    """The mean of each channel."""
    texture: np.ndarray
    """The standard deviation of each channel."""
    open_rim: float
    """The share of its rim that is background."""
    side: np.ndarray
    """For each axis, -1 or 1 if it lies in that half of the image, or else 0."""
    mirrored_alike: np.ndarray
    """For each axis, whether something unlabelled that looks like it lies where the mirror puts it."""


_Sightings = dict[str, _Sighting]
"""Of one label, by case."""


def find_sides(data_folder: Path, labels: Labels) -> str | None:
    """Why the labels of these preprocessed cases have sides, or None if they haven't."""
    sightings = _survey(data_folder, labels)
    names = {value: f"label {value}" for value in sightings}
    names |= {values[0]: name for name, values in labels.structures.items() if len(values) == 1}
    for first, second in itertools.combinations(sightings, 2):
        if _are_twins(sightings[first], sightings[second]):
            return f"{names[first]} and {names[second]} look alike, and each keeps to its side"
    for value, own in sightings.items():
        for axis in _axes_with_a_side(own):
            if _SIDE_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", names[value])):  # kidneyLeft has two words
                return f"{names[value]} is named after a side, and keeps to it"
            if np.mean([sighting.mirrored_alike[axis] for sighting in own.values()]) > 0.5:
                return f"{names[value]} keeps to one side, and has an unlabelled twin on the other"
    return None


def _survey(data_folder: Path, labels: Labels) -> dict[int, _Sightings]:
    """Measure the labels in a random sample of the cases."""
    cases = infer_dataset_class(str(data_folder))(str(data_folder))
    sightings: dict[int, _Sightings] = {value: {} for value in sorted(labels.foreground_values - {0})}
    for case in sorted(shuffle_reproducibly(sorted(cases.identifiers))[:_MOST_CASES]):
        stored_image, stored_mask, *_ = cases.load_case(case)
        for value, sighting in _sight_labels(stored_image, stored_mask[0].clip(0)):  # -1 lies outside the body
            if value in sightings:
                sightings[value][case] = sighting
    return {value: own for value, own in sightings.items() if len(own) >= _FEWEST_CASES}


def _sight_labels(stored_image: Any, mask: np.ndarray) -> Iterator[tuple[int, _Sighting]]:
    """Each label of a case, in some of its own slices and as finely as its size needs."""
    image_slice = cache(lambda z: stored_image[:, z])
    for value, box in enumerate(ndimage.find_objects(mask), 1):
        if box is None:
            continue
        inside = mask[box] == value
        size = np.count_nonzero(inside) / mask.size
        own_slices = box[0].start + np.flatnonzero(inside.any(axis=(1, 2)))
        slices = own_slices[:: math.ceil(len(own_slices) / _MOST_SLICES)].tolist()
        step = max(1, min(math.ceil(max(mask.shape[1:]) / _LONGEST_EDGE), min(inside.shape[1:]) // _FEWEST_ACROSS))
        sample = mask[slices, ::step, ::step]
        if np.count_nonzero(sample == value) >= _FEWEST_PIXELS:
            image = np.stack([image_slice(z)[:, ::step, ::step] for z in slices], axis=1)
            yield value, _sight(image, sample, value, size)


def _sight(image: np.ndarray, mask: np.ndarray, value: int, size: float) -> _Sighting:
    inside = mask == value
    rim = ndimage.maximum_filter(inside, size=(1, 5, 5)) & ~inside
    rim = rim if rim.any() else inside
    places = (np.argwhere(inside)[:, 1:] + 0.5) / mask.shape[1:] - 0.5
    brightness = image[:, inside].mean(1)
    contrast = np.linalg.norm(brightness - image[:, rim].mean(1))

    def looks_alike_mirrored(axis: int) -> bool:
        opposite = np.flip(inside, axis)
        unlabelled = np.mean(mask[opposite] == 0) > 0.5
        return bool(unlabelled and np.linalg.norm(brightness - image[:, opposite].mean(1)) < contrast / 2)

    return _Sighting(
        centre=places.mean(0),
        extent=2 * places.std(0),
        size=size,
        brightness=brightness,
        texture=image[:, inside].std(1),
        open_rim=float(np.mean(mask[rim] == 0)),
        side=((places > 0).mean(0) >= _OWN_SIDE).astype(int) - ((places < 0).mean(0) >= _OWN_SIDE),
        mirrored_alike=np.array([looks_alike_mirrored(1), looks_alike_mirrored(2)]),
    )


def _typical(sightings: _Sightings, attribute: str) -> np.ndarray:
    return np.median([getattr(sighting, attribute) for sighting in sightings.values()], axis=0)


def _are_twins(first: _Sightings, second: _Sightings) -> bool:
    def both(attribute: str) -> tuple[np.ndarray, np.ndarray]:
        return _typical(first, attribute), _typical(second, attribute)

    equally_large = max(both("size")) <= _MOST_SIZE_RATIO * min(both("size"))
    equally_bright = (np.abs(np.subtract(*both("brightness"))) <= np.maximum(*both("texture")) + 1e-3).all()
    equally_surrounded = abs(np.subtract(*both("open_rim"))) <= _MOST_SURROUNDINGS_DIFFERENCE
    if not (equally_large and equally_bright and equally_surrounded):
        return False
    offset = np.subtract(*both("centre"))
    axis = int(np.abs(offset).argmax())
    extent = np.maximum(*both("extent"))
    side_by_side = abs(offset[axis]) > extent[axis] / 2 and abs(offset[1 - axis]) < extent[1 - axis]
    return bool(side_by_side) and _keep_their_order(first, second, axis, np.sign(offset[axis]))


def _keep_their_order(first: _Sightings, second: _Sightings, axis: int, sign: float) -> bool:
    """Within each case or, for labels that are seldom seen together, as a tumour's two sides are, across the cases."""
    shared = first.keys() & second.keys()
    pairs = (
        [(case, case) for case in shared] if len(shared) >= _FEWEST_CASES else list(itertools.product(first, second))
    )
    signs = [np.sign(first[one].centre[axis] - second[other].centre[axis]) for one, other in pairs]
    return bool(np.mean(np.equal(signs, sign)) >= _NEARLY_ALWAYS)


def _axes_with_a_side(sightings: _Sightings) -> list[int]:
    """Those along which the label nearly always lies in the same half of the image."""
    sides = np.array([sighting.side for sighting in sightings.values()])
    shares = np.maximum((sides == 1).mean(0), (sides == -1).mean(0))
    return np.flatnonzero(shares >= _NEARLY_ALWAYS).tolist()

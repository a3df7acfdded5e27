"""Notices an image that is unlike the training data. A network can be sure of its mask there, and still be wrong.

An image is described by a few traits, as the network gets it: after normalising and resampling. So a difference that
the preprocessing removes, such as the scale of an MRI scanner's values, doesn't count.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnunet_ext._utils.sampling import shuffle_reproducibly
from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.labels import channel_names
from nnunet_ext.workspace.preprocessed import has_preprocessed_data, preprocessed_cases, preprocessing_digest
from nnunet_ext.workspace.runs import Run

logger = logging.getLogger(__name__)

_FORMAT = 1
_PERCENTILES = (5, 25, 50, 75, 95)
_DISTANCES = {"grain": 1, "texture": 8}
"""These traits say how much two pixels so far apart differ, as the logarithm of a share of the contrast."""
_TRAITS = (*["brightness"] * len(_PERCENTILES), "contrast", *_DISTANCES)
_SMOOTHEST, _ROUNDING = 1e-3, 1e-5
_SLICES, _LINES = 5, 256
"""So many slices of a volume, and about so many rows and columns of each, stand for it."""
_MOST_CASES = 100
_WIDENING, _WIDENING_BY_FEW = 0.3, 5
"""Of the training data's range, on each side. Few cases show little of the true range: the second is shared by them."""
_LEAST_WIDENING = 0.1
"""For a trait that hardly varies in the training data, such as the value of an empty background."""
_GRAIN_OF_NOISE = 0.2
"""Pure noise has 0.29 or more, and a scan or a photograph is mostly below -1."""


def describe(image: Any, channels: int) -> np.ndarray:
    """The traits of a preprocessed image (C, Z, Y, X), with a row for each of its first `channels`."""
    depth = image.shape[1]
    places = np.unique((np.arange(_SLICES) + 0.5) * depth // _SLICES).astype(int).tolist()
    return np.array([_traits([image[channel, place] for place in places]) for channel in range(channels)])


def _traits(slices: Sequence[np.ndarray]) -> list[float]:
    row_step, column_step = (max(1, edge // _LINES) for edge in slices[0].shape)
    rows = np.concatenate([plane[::row_step] for plane in slices])
    columns = np.concatenate([plane.T[::column_step] for plane in slices])
    values = rows[:, ::column_step]
    brightness = np.percentile(values, _PERCENTILES)
    contrast = float(np.abs(values - brightness[len(_PERCENTILES) // 2]).mean())
    contrast = contrast if contrast > _ROUNDING * np.abs(brightness).max() else 0.0
    traits = [*brightness.tolist(), contrast]
    for distance in _DISTANCES.values():
        steps = [np.abs(lines[:, distance:] - lines[:, :-distance]) for lines in (rows, columns)]
        step = sum(float(own.mean()) for own in steps if own.size) / len(steps)
        traits.append(float(np.log(_SMOOTHEST + (step / contrast if contrast else 0))))
    return traits


@dataclass(frozen=True)
class Familiar:
    """The range of each trait in the training data, with a margin. Each end has a row for each channel."""

    low: Sequence[Sequence[float]]
    high: Sequence[Sequence[float]]

    @classmethod
    def around(cls, descriptions: Sequence[np.ndarray]) -> "Familiar":
        """From what `describe` gave for some training images."""
        low, median, high = np.percentile(descriptions, (1, 50, 99), axis=0)
        units = np.where(np.isin(_TRAITS, list(_DISTANCES)), 1, median[:, [_TRAITS.index("contrast")]])
        margin = np.maximum((high - low) * (_WIDENING + _WIDENING_BY_FEW / len(descriptions)), _LEAST_WIDENING * units)
        return cls((low - margin).tolist(), (high + margin).tolist())

    def unusual_traits(self, description: np.ndarray) -> list[str]:
        outside = ((description < self.low) | (description > self.high)).any(axis=0)
        return list(dict.fromkeys(np.compress(outside, _TRAITS).tolist()))

    def compute_distance(self, features: np.ndarray, channel: int) -> float:
        """Return how far the `features` of `channel` lie outside their ranges, summed in units of each range."""
        low, high, values = np.array([self.low[channel], self.high[channel], features[channel]])
        return float(np.sum(np.abs(values - values.clip(low, high)) / np.maximum(high - low, _ROUNDING)))


def why_unfamiliar(description: np.ndarray, familiar: Familiar | None) -> str | None:
    """What sets an image apart, if anything. Without the training data's ranges, only blanks and noise show."""
    if familiar:
        traits = familiar.unusual_traits(description)
        return f"the image is unlike the training data in its {', '.join(traits)}" if traits else None
    if not description[:, _TRAITS.index("contrast")].any():
        return "the image is blank"
    if (description[:, _TRAITS.index("grain")] > _GRAIN_OF_NOISE).all():
        return "the image looks like noise"
    return None


def familiar_to(run: Run) -> Familiar | None:
    """From the run's folder, or else from its preprocessed cases, if they are there. It is then stored with the run."""
    key = preprocessing_digest(run.stored_plans(), run.configuration)
    with suppress(FileNotFoundError, InputError):
        stored = read_json(run.familiar_file)
        if stored["format"] == _FORMAT and stored["plans"] == key:
            return Familiar(stored["low"], stored["high"])
    try:
        if not has_preprocessed_data(run):
            return None
        familiar = familiar_to_cases(run, preprocessed_cases(run).identifiers)
    except Exception as error:  # a prediction doesn't need that data, and nnU-Net's readers fail in many ways
        logger.warning("The preprocessed cases of %s can't be read: %r", run.name, error)
        return None
    with suppress(OSError):  # in a folder that can't be written, each prediction only takes a moment longer
        write_json(run.familiar_file, {"format": _FORMAT, "plans": key, "low": familiar.low, "high": familiar.high})
    return familiar


def familiar_to_cases(run: Run, cases: Sequence[str]) -> Familiar:
    """From a random sample of these preprocessed cases."""
    stored, channels = preprocessed_cases(run), len(channel_names(run.description()))
    sample = shuffle_reproducibly(cases)[:_MOST_CASES]
    return Familiar.around([describe(stored.load_case(case)[0], channels) for case in sample])

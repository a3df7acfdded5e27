"""A mask's confidence: how little of it would change if the network's decision shifted a little.

A structure's sure pixels win by at least `MARGIN`, and its possible ones lose by less than that. The confidence is the
Dice of those two masks. It needs only the final logits, so it is the same method for one network and for an ensemble.
"""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from nnunet_ext.workspace.labels import Labels

MARGIN = 0.5
"""In logits. Between two classes, it makes a pixel doubtful if its probabilities are closer than 62% to 38%."""
_PIXELS_AT_ONCE = 2**17


def measure_confidence(logits: Tensor, labels: Labels) -> dict[str, float]:
    """Each structure's confidence from 0 to 1, by its name, from a case's logits (K, Z, Y, X)."""
    possible_counts, doubtful_counts = np.zeros((2, len(logits)), np.int64)
    for possible, doubtful in _decisions(logits, labels):
        possible_counts += [np.count_nonzero(channel) for channel in possible]
        doubtful_counts += [np.count_nonzero(channel) for channel in doubtful]
    sure_counts = possible_counts - doubtful_counts
    dice = 2 * sure_counts / np.maximum(1, sure_counts + possible_counts)
    return {name: float(dice[channel]) for name, channel in _channels(labels).items()}


def doubtful_pixels(logits: Tensor, labels: Labels) -> np.ndarray:
    """Where any structure is possible without being sure, as a mask (Z, Y, X)."""
    strips = [doubtful.any(axis=0) for _, doubtful in _decisions(logits, labels)]
    return np.concatenate(strips).reshape(logits.shape[1:])


def _decisions(logits: Tensor, labels: Labels) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The possible and the doubtful pixels (K, rows, X) of one strip after another, so that memory stays small."""
    rows = max(1, _PIXELS_AT_ONCE // logits.shape[-1])
    for plane in logits.unbind(1):
        for strip in plane.split(rows, 1):
            values = strip.float().numpy()
            if labels.has_regions:  # each has a sigmoid of its own, which decides at 0
                possible = values > -MARGIN
                yield possible, possible & (values < MARGIN)
            else:
                possible = values > values.max(axis=0) - MARGIN
                yield possible, possible & (possible.sum(axis=0, dtype=np.uint16) > 1)


def _channels(labels: Labels) -> dict[str, int]:
    """Where nnU-Net puts each structure's logits."""
    if labels.has_regions:
        return {name: place for place, name in enumerate(labels.structures)}
    return {name: value for name, [value] in labels.structures.items()}

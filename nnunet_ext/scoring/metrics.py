"""Overlap and surface scores of one predicted mask. docs/comparing.md defines them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import IGNORE
from nnunet_ext.scoring.structure_masks import (
    Box,
    StructureMasks,
    add_ignore_label,
    get_box_shape,
    merge_boxes,
    split_label_map,
)
from nnunet_ext.workspace.labels import Structures

METRICS = ("dice", "iou", "precision", "recall", "hd95", "assd", "nsd")
COLUMNS = ("label", *METRICS, "outcome", "tp", "fp", "fn")
NSD_TOLERANCE = 2.0


def score_masks(
    reference: np.ndarray,
    prediction: np.ndarray,
    structures: Structures,
    spacing: Sequence[float],
    *,
    ignore_label: int | None = None,
    tolerance: float = NSD_TOLERANCE,
) -> list[dict[str, Any]]:
    """A row of `COLUMNS` for each structure that is in either mask.

    The masks hold label values from 0, and `spacing` is in the order of their axes.
    """
    reference_masks = split_label_map(reference, add_ignore_label(structures, ignore_label))
    prediction_masks = split_label_map(prediction, structures)
    return score_structures(reference_masks, prediction_masks, list(structures), reference.shape, spacing, tolerance)


def score_structures(
    reference: StructureMasks,
    prediction: StructureMasks,
    names: Sequence[str],
    shape: Sequence[int],
    spacing: Sequence[float],
    tolerance: float,
) -> list[dict[str, Any]]:
    """Return a row of `COLUMNS` for each of `names` that either side has, outside the reference's structure `IGNORE`.

    `shape` and `spacing` are the image's.
    """
    if not tolerance >= 0:
        raise InputError(f"The tolerance must be 0 or more, got {tolerance}.")
    # In a single slice every pixel would lie on the surface.
    axes = [axis for axis, length in enumerate(shape) if length > 1] or [0]
    steps = np.take(spacing, axes)
    diagonal = float(np.linalg.norm(steps * np.take(shape, axes)))
    rows = []
    for name in names:
        masks = reference.get(name), prediction.get(name)
        if not any(masks):
            continue
        box = _add_margin(merge_boxes(mask.box for mask in masks if mask), shape)
        box_shape = tuple(get_box_shape(box)[axis] for axis in axes)
        truth, predicted, ignored = (
            mask.crop_to(box).reshape(box_shape) if mask else np.zeros(box_shape, dtype=bool)
            for mask in (*masks, reference.get(IGNORE))
        )
        truth, predicted = truth & ~ignored, predicted & ~ignored
        tp = int(np.count_nonzero(truth & predicted))
        fp, fn = int(np.count_nonzero(predicted)) - tp, int(np.count_nonzero(truth)) - tp
        if not tp + fp + fn:
            continue
        outcome = "missed" if not tp + fp else "invented" if not tp + fn else "found"
        distances = _surface_distances(truth, predicted, ignored, steps) if outcome == "found" else None
        rows.append(
            {
                "label": name,
                "dice": 2 * tp / (2 * tp + fp + fn),
                "iou": tp / (tp + fp + fn),
                "precision": tp / max(1, tp + fp),
                "recall": tp / max(1, tp + fn),
                "hd95": diagonal if distances is None else float(np.percentile(distances, 95)),
                "assd": diagonal if distances is None else float(distances.mean()),
                "nsd": 0.0 if distances is None else float(np.mean(distances <= tolerance * (1 + 1e-6))),
                "outcome": outcome,
                "tp": tp,
                "fp": fp,
                "fn": fn,
            }
        )
    return rows


def _add_margin(box: Box, shape: Sequence[int]) -> Box:
    """Grow `box` by one voxel within `shape`, so that it shows whether the neighbors of a surface are ignored."""
    return tuple(
        slice(max(0, side.start - 1), min(length, side.stop + 1)) for side, length in zip(box, shape, strict=True)
    )


def _surface_distances(first: np.ndarray, second: np.ndarray, ignored: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From each surface voxel of either mask to the nearest of the other."""
    # Where the ignored area cuts a structure, its surface is unknown, unless it has no other.
    surfaces = [mask & ~ndimage.binary_erosion(mask | ignored) for mask in (first, second)]
    if not all(surface.any() for surface in surfaces):
        surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in (first, second)]
    points = [np.argwhere(surface) * steps for surface in surfaces]
    trees = [KDTree(own, leafsize=32, balanced_tree=False) for own in points]
    return np.concatenate([trees[1].query(points[0])[0], trees[0].query(points[1])[0]])

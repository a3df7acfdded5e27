"""What `predictions.csv` says of one mask: each structure's size, its confidence, and why it needs a look."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nnunet_ext.trust.calibration import Calibration, Expectation
from nnunet_ext.workspace.labels import Labels

Row = dict[str, Any]
COLUMNS = (
    "label",
    "volume",
    "volume_unit",
    "confidence",
    "expected_dice",
    "expected_dice_low",
    "expected_dice_high",
    "flag",
    "reason",
)
UNFAMILIAR, EMPTY, UNCERTAIN = "unfamiliar", "empty", "uncertain"
"""A reason starts with one of these words."""
_LOWEST_USUAL = 0.9
"""Of a confidence, where no cross-validation shows what is usual."""
_UNKNOWN = Expectation(math.nan, math.nan, math.nan)


def assess(
    mask: np.ndarray,
    labels: Labels,
    *,
    voxel: tuple[float, str],
    confidences: Mapping[str, float],
    unfamiliar: str | None,
    calibration: Calibration | None,
) -> list[Row]:
    """A row of `COLUMNS` for each structure, with the label values that it is `drawn_as`.

    Args:
        mask: The label values (Z, Y, X), as they are written.
        labels: The model's.
        voxel: The size of one, and its unit.
        confidences: From `measure_confidence`.
        unfamiliar: From `why_unfamiliar`.
        calibration: The model's, if it has one.
    """
    counts = {value: sum(np.count_nonzero(plane == value) for plane in mask) for value in labels.foreground_values}
    rows = []
    for label, values in labels.structures.items():
        count = int(sum(counts[value] for value in values))
        if count:
            confidence = confidences[label]
            expectation, reason = _judge_structure(label, confidence, calibration)
        else:
            confidence = confidence_when_empty(label, calibration)
            expectation, reason = _UNKNOWN, f"{EMPTY}: nothing was found" if confidence < _LOWEST_USUAL else ""
        if unfamiliar:
            expectation, reason = _UNKNOWN, f"{UNFAMILIAR}: {unfamiliar}"
        cells = (label, count * voxel[0], voxel[1], confidence, *expectation, bool(reason), reason)
        rows.append(dict(zip(COLUMNS, cells, strict=True), drawn_as=[value for value in values if value]))
    return rows


def _judge_structure(label: str, confidence: float, calibration: Calibration | None) -> tuple[Expectation, str]:
    curve = calibration.curves.get(label) if calibration else None
    if curve is None:
        return _UNKNOWN, f"{UNCERTAIN}: the confidence is below {_LOWEST_USUAL}" if confidence < _LOWEST_USUAL else ""
    is_low = confidence < curve.lowest_usual or confidence == 0  # which is usual for a model that invents specks
    return curve.expect(confidence), f"{UNCERTAIN}: the confidence is unusually low for this model" if is_low else ""


def confidence_when_empty(label: str, calibration: Calibration | None) -> float:
    """Predicting nothing is only as confident as a cross-validation has shown it to be right."""
    return calibration.confidence_when_empty.get(label, 0.0) if calibration else 0.0


def trust_in(rows: Sequence[Row]) -> tuple[bool, float]:
    """Sorts cases, least trusted first: the unfamiliar ones, and then by their labels' mean confidence."""
    is_familiar = not any(row["reason"].startswith(UNFAMILIAR) for row in rows)
    return is_familiar, fmean(row["confidence"] for row in rows)

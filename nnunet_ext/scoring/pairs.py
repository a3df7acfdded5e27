"""Scores of predicted masks against their references, as rows of a table."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem
from nnunet_ext.imaging.image import OnGrid, grid_difference, voxel_size
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.masks import Mask, read_mask
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.scoring.metrics import COLUMNS, score_masks
from nnunet_ext.workspace.labels import Labels

Pair = tuple[Path, Path]
"""A reference and its prediction."""
Rows = list[dict[str, Any]]
ROW_COLUMNS = ("case", *COLUMNS, "unit", "reference_volume", "predicted_volume", "volume_unit")


def score_pairs(pairs: Sequence[tuple[Path, Path]], labelling: Labelling, tolerance: float) -> pd.DataFrame:
    """A row for each label of each (reference, prediction) pair of files."""

    def score(pair: tuple[Path, Path]) -> Rows:
        reference, prediction = pair
        return score_files(reference, [prediction], labelling, tolerance)[0]

    return as_table(for_each_case(score, pairs, "Scoring"))


def as_table(cases: Iterable[Rows]) -> pd.DataFrame:
    return pd.DataFrame([row for rows in cases for row in rows], columns=ROW_COLUMNS)


def score_files(reference: Path, predictions: Sequence[Path], labelling: Labelling, tolerance: float) -> list[Rows]:
    """The rows of each of several predictions of one case."""
    truth = labelling.decoded(read_mask(reference), reference)
    results = []
    for path in predictions:
        prediction = labelling.decoded(read_mask(path), path)
        results.append(score_case((reference, truth), (path, prediction), labelling.labels, tolerance))
    return results


def score_case(reference: tuple[Path, Mask], prediction: tuple[Path, Mask], labels: Labels, tolerance: float) -> Rows:
    """A row for each label of two masks that hold label values. Each comes with the path that names it."""
    (reference_path, truth), (path, mask) = reference, prediction
    in_millimetres = any(own.geometry and own.geometry.calibrated for own in (truth, mask))
    if truth.geometry and not truth.geometry.calibrated:
        truth = truth.stored_like(mask)
    with reading(path):
        mask = mask.stored_like(truth)
        if grid_difference(mask, truth):  # only the prediction's header may have the spacing or the unit
            aligned_truth = truth.stored_like(mask)
            truth = truth if grid_difference(mask, aligned_truth) else aligned_truth
    if difference := grid_difference(mask, truth):
        raise InputError(f"{path}: has another geometry than {reference_path}: {difference}.")
    spacing = get_spacing(truth)
    rows = score_masks(
        truth.codes, mask.codes, labels.structures, spacing, ignore_label=labels.ignore_label, tolerance=tolerance
    )
    return add_case_columns(rows, reference_path, spacing if in_millimetres else None)


def get_spacing(grid: OnGrid) -> tuple[float, ...]:
    """Return the spacing in the order of the array's axes, or ones for a 2D image without a geometry."""
    return grid.geometry.spacing[::-1] if grid.geometry else (1.0,) * len(grid.shape)


def add_case_columns(rows: Rows, reference_path: Path, spacing_in_mm: Sequence[float] | None) -> Rows:
    """Return the `rows` of one case with its name, the units and the volumes."""
    voxel, volume_unit = voxel_size(spacing_in_mm)
    shared = {"case": stem(reference_path.name), "unit": "mm" if spacing_in_mm else "px", "volume_unit": volume_unit}
    for row in rows:
        row["reference_volume"] = (row["tp"] + row["fn"]) * voxel
        row["predicted_volume"] = (row["tp"] + row["fp"]) * voxel
    return [{**shared, **row} for row in rows]

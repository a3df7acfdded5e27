"""`nnunet-ext evaluate`: scores predicted masks against reference masks, in two folders or as arrays."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nnunet_ext._utils.arguments import PathLike
from nnunet_ext._utils.csv_files import write_csv
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import GivenLabels, class_codes, class_words
from nnunet_ext.imaging.exif import DrawnOn, check_drawn_on
from nnunet_ext.imaging.image import Geometry
from nnunet_ext.imaging.mask_survey import exact_survey
from nnunet_ext.imaging.masks import Mask, whole_numbers
from nnunet_ext.scoring.folders import score_folders
from nnunet_ext.scoring.meaning import Side, match_meanings
from nnunet_ext.scoring.metrics import NSD_TOLERANCE
from nnunet_ext.scoring.pairs import as_table, score_case

Masks = PathLike | np.ndarray | Sequence[np.ndarray]
"""A folder, the array of one case, or the arrays of several."""


def evaluate(
    reference: Masks,
    prediction: Masks,
    output: PathLike | None = None,
    *,
    labels: GivenLabels | None = None,
    tolerance: float = NSD_TOLERANCE,
    spacing: Sequence[float] | None = None,
    masks_drawn_on: DrawnOn | None = None,
) -> pd.DataFrame:
    """Score predicted masks against reference masks.

    Args:
        reference: A folder of masks, an array of label values, (H, W) or (Z, Y, X), or a list of such arrays.
        prediction: A folder with a mask of the same stem for each reference, or as many arrays.
        output: A CSV file to write the rows to.
        labels: Each class's value or structure in the references, as for `convert_folder`. By default those of a
            `dataset.json` in or above either folder, and without one, those that the masks have.
        tolerance: Of NSD, in millimetres, or in pixels for pictures.
        spacing: Of arrays, in millimetres and in the order of their axes. Without it, distances are in pixels.
        masks_drawn_on: As for `convert_folder`, where references of photographs with an EXIF tag fit either way.

    Returns:
        A row for each case and label. Arrays are named by their positions, from "0".

    Example:
        >>> import numpy as np
        >>> reference, prediction = np.zeros((2, 8, 8), int)
        >>> reference[2:6, 2:6] = prediction[2:6, 3:7] = 1
        >>> scores = nnunet_ext.evaluate(reference, prediction, labels={"lesion": 1}, spacing=(0.5, 0.5))
        >>> scores[["label", "dice", "hd95", "unit"]].to_dict("records")
        [{'label': 'lesion', 'dice': 0.75, 'hd95': 0.5, 'unit': 'mm'}]
    """
    if output is not None and Path(output).suffix.lower() != ".csv":
        raise InputError(f"The scores need a file that ends in .csv, got {output}.")
    if isinstance(reference, str | os.PathLike) and isinstance(prediction, str | os.PathLike):
        if spacing is not None:
            raise InputError("spacing is for arrays. Files have their own.")
        given = class_words(labels) if labels else None
        scores = score_folders(Path(reference), Path(prediction), given, tolerance, check_drawn_on(masks_drawn_on))
    else:
        named = class_codes(labels) if labels else None
        scores = _evaluate_arrays(_as_masks(reference, spacing), _as_masks(prediction, spacing), named, tolerance)
    if output is not None:
        write_csv(scores, Path(output))
    return scores


def _evaluate_arrays(
    references: Sequence[Mask], predictions: Sequence[Mask], named: Mapping[str, Sequence[int]] | None, tolerance: float
) -> pd.DataFrame:
    if len(references) != len(predictions) or not references:
        raise InputError(f"Each reference needs one prediction, got {len(references)} and {len(predictions)} arrays.")
    named_references = [(Path("reference", str(number)), mask) for number, mask in enumerate(references)]
    named_predictions = [(Path("prediction", str(number)), mask) for number, mask in enumerate(predictions)]
    of_references, of_predictions = match_meanings(
        Side("The reference", None, lambda: [exact_survey(mask, path) for path, mask in named_references]),
        Side("the prediction", None, lambda: [exact_survey(mask, path) for path, mask in named_predictions]),
        named,
    )
    cases = []
    for (reference, truth), (prediction, predicted) in zip(named_references, named_predictions, strict=True):
        truth, predicted = of_references.decoded(truth, reference), of_predictions.decoded(predicted, prediction)
        cases.append(score_case((reference, truth), (prediction, predicted), of_references.labels, tolerance))
    return as_table(cases)


def _as_masks(arrays: Masks, spacing: Sequence[float] | None) -> list[Mask]:
    if isinstance(arrays, str | os.PathLike):
        raise InputError("reference and prediction must both be folders, or both be arrays.")
    masks = []
    for array in map(np.asarray, arrays if isinstance(arrays, Sequence) else [arrays]):
        if array.ndim not in (2, 3) or not array.size:
            raise InputError(f"A mask has the shape (H, W) or (Z, Y, X), got {array.shape}.")
        if spacing is not None and (len(spacing) != array.ndim or not min(spacing) > 0):
            raise InputError(f"spacing needs a positive number for each of the {array.ndim} axes, got {spacing}.")
        geometry = None if spacing is None else Geometry.aligned(spacing[::-1])
        masks.append(Mask(whole_numbers(array), geometry))
    return masks

"""Scores a folder of predictions against a folder of references."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext._utils.problems import collapse, some_of
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.cine import frame_name, labelled_frames
from nnunet_ext.imaging.classes import class_codes
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.exif import DrawnOn
from nnunet_ext.imaging.finding import (
    case_key,
    dicom_files_in,
    list_files,
    masks_in,
    match_by_name,
    split_numbered_mask,
    unread_problems,
    without_mask_suffix,
)
from nnunet_ext.imaging.formats import READABLE_NAMES
from nnunet_ext.imaging.io import reading, silence_readers
from nnunet_ext.imaging.mask_aliases import resolve_aliases
from nnunet_ext.imaging.mask_survey import Survey, survey
from nnunet_ext.imaging.masks import Mask, read_mask, turned_like
from nnunet_ext.imaging.named_masks import holds_structures
from nnunet_ext.scoring.meaning import Description, Descriptions, Side, match_meanings
from nnunet_ext.scoring.named_structures import NamedMaskScorer
from nnunet_ext.scoring.pairs import Pair, Rows, as_table, score_case
from nnunet_ext.workspace.labels import Labels

if TYPE_CHECKING:
    from nnunet_ext.scoring.dicom_masks import DicomMasks

logger = logging.getLogger(__name__)

ScorePair = Callable[[Pair, float], Rows]
"""Takes a pair and the tolerance of NSD."""


def score_folders(
    reference: Path,
    prediction: Path,
    given: Mapping[str, Sequence[str]] | None,
    tolerance: float,
    drawn_on: DrawnOn | None,
) -> pd.DataFrame:
    """A row for each case and label. `given` has the words of `--labels`, and `evaluate` documents the rest."""
    dicom = _dicom_masks(reference, prediction)
    pairs = _pairs(reference, prediction, dicom)
    silence_readers()
    descriptions = _description(reference, required=not given), _description(prediction, required=not given)
    score_pair: ScorePair
    if any(holds_structures(path) for pair in pairs for path in pair):
        score_pair = NamedMaskScorer(pairs, descriptions, given, drawn_on, dicom).score_pair
    else:
        score_pair = _make_label_map_scorer(pairs, descriptions, given, drawn_on)

    def score(pair: Pair) -> Rows | str:
        try:
            rows = score_pair(pair, tolerance)
            series = dicom.series_name(pair[0]) if dicom else None  # the file's own name may be the patient's
            return [row | {"case": series} for row in rows] if series else rows
        except InputError as error:
            return str(error)

    results = for_each_case(score, pairs, "Scoring")
    if problems := [result for result in results if isinstance(result, str)]:
        raise InputError("\n".join(collapse(problems)))
    return as_table(result for result in results if not isinstance(result, str))


def _score_frames(pair: Pair, truth: Mask, predicted: Mask, labels: Labels, tolerance: float) -> Rows:
    """Each frame of a cine that has a reference is a case."""
    if truth.codes.ndim != predicted.codes.ndim or len(truth.codes) != len(predicted.codes):
        raise InputError(f"{pair[1]}: has other frames than {pair[0]}: size {predicted.shape}, not {truth.shape}.")
    rows = []
    for frame in labelled_frames(truth.codes):
        for row in score_case((pair[0], truth.frame(frame)), (pair[1], predicted.frame(frame)), labels, tolerance):
            rows.append(row | {"case": frame_name(row["case"], frame)})
    return rows


def _dicom_masks(reference: Path, prediction: Path) -> "DicomMasks | None":
    files = _dicom_files(reference, beside=prediction), _dicom_files(prediction, beside=reference)
    if not any(files):
        return None
    from nnunet_ext.scoring.dicom_masks import DicomMasks  # it needs the extra

    return DicomMasks(*files)


def _dicom_files(folder: Path, *, beside: Path) -> list[Path]:
    """Without those of the other side, whose folder may lie inside this one."""
    files = dicom_files_in(folder)
    if folder.resolve() not in beside.resolve().parents:
        return files
    others = folder / beside.resolve().relative_to(folder.resolve())
    return [path for path in files if others not in path.parents]


def _pairs(reference: Path, prediction: Path, dicom: "DicomMasks | None") -> list[Pair]:
    """Each reference with its prediction."""
    if problems := unread_problems([path for path in list_files(reference, nested=False) if not is_dicom(path)]):
        raise InputError("\n".join(collapse(problems)))
    predictions = masks_in(prediction)
    references = [path for path in masks_in(reference) if not path.samefile(prediction)]
    keys = resolve_aliases(predictions, references)
    if dicom:
        references, predictions = references + dicom.references, predictions + dicom.predictions
        keys = dicom.keys(references, predictions) | dicom.keys(predictions, references) | keys
    for folder, masks in (reference, references), (prediction, predictions):
        if not masks:
            raise InputError(f"{folder} holds no {READABLE_NAMES} file, and no DICOM mask.")
    matched = match_by_name(predictions, references, lambda path: keys.get(path) or case_key(path))
    _reject_numbered_masks(matched.lone_masks, predictions)
    if missing := [path.name for path in matched.lone_masks]:
        raise InputError(
            f"{prediction} has no prediction for {len(missing)} of the {len(references)} cases: {some_of(missing)}. "
            "A prediction has its reference's name, in any format that can be read."
        )
    if matched.doubled:
        raise InputError("\n".join(collapse(matched.doubled_problems())))
    if spare := [path.name for path in matched.without_mask]:
        logger.warning("%d predictions have no reference, and aren't scored: %s", len(spare), some_of(spare))
    return sorted((truth, predicted) for predicted, truth in matched.pairs.values())


def _reject_numbered_masks(unpaired_references: Sequence[Path], predictions: Sequence[Path]) -> None:
    """Raise `InputError` if a reference such as `x_mask_1.png` belongs to a case that has a prediction."""
    keys = {case_key(path) for path in predictions}
    keys |= {without_mask_suffix(key) for key in keys}
    names = [path.name for path in unpaired_references if (parts := split_numbered_mask(path)) and parts[0] in keys]
    if names:
        command = option("`convert folder` and --labels 'lesion=*'", 'convert_folder and labels={"lesion": "*"}')
        raise InputError(
            f"{unpaired_references[0].parent} has numbered masks ({some_of(names)}), and a case can have only one "
            f"reference. Merge each image's masks with {command}, and evaluate against the dataset's labelsTr or "
            "labelsTs."
        )


def _description(folder: Path, *, required: bool) -> Description | None:
    """`--labels` is the way past a `dataset.json` that can't be read."""
    try:
        return Description.of_folder(folder)
    except InputError:
        if required:
            raise
        return None


def _make_label_map_scorer(
    pairs: Sequence[Pair],
    descriptions: Descriptions,
    given: Mapping[str, Sequence[str]] | None,
    drawn_on: DrawnOn | None,
) -> ScorePair:
    """For masks that hold numbers or colours."""
    reference, prediction = (
        Side(str(files[0].parent), description, partial(_survey, files))
        for files, description in zip(zip(*pairs, strict=True), descriptions, strict=True)
    )
    of_references, of_predictions = match_meanings(reference, prediction, class_codes(given) if given else None)

    def score_pair(pair: Pair, tolerance: float) -> Rows:
        truth, predicted = (read_mask(path, cine=True) for path in pair)
        untagged = reference if truth.orientation == 1 else prediction
        with reading(pair[0]):  # `convert` and nnU-Net write their masks upright
            truth = turned_like(truth, predicted, "upright" if untagged.description else drawn_on)
        truth, predicted = of_references.decoded(truth, pair[0]), of_predictions.decoded(predicted, pair[1])
        if truth.codes.ndim == 4 or predicted.codes.ndim == 4:
            return _score_frames(pair, truth, predicted, of_references.labels, tolerance)
        return score_case((pair[0], truth), (pair[1], predicted), of_references.labels, tolerance)

    return score_pair


def _survey(files: Sequence[Path]) -> list[Survey]:
    return for_each_case(lambda path: survey(read_mask(path, cine=True), path), files, "Finding labels")

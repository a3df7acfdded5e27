"""The scores on a model's card. With nnU-Net's own post-processing, it gets them with that step and without it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.finding import case_key, images_in
from nnunet_ext.imaging.io import silence_readers
from nnunet_ext.imaging.masks import read_mask
from nnunet_ext.inference.model import Model
from nnunet_ext.portable.card import text
from nnunet_ext.scoring.held_out import labelling_of, score_test
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.scoring.metrics import NSD_TOLERANCE
from nnunet_ext.scoring.pairs import Rows, as_table, score_case
from nnunet_ext.workspace.held_out import HeldOut, find_tests
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName
from nnunet_ext.workspace.summaries import by_name

_WITH, _WITHOUT = "with post-processing", "without"
_BOTH_FIGURES = (
    "The model post-processes its masks. `compare` and `test` score it without, as `predict --disable_postprocessing` "
    "runs it. That step was chosen on the validation cases, which flatters it there."
)


class _Row(NamedTuple):
    title: str
    cases: int | str
    dice: Mapping[str, float]
    """The mean of each label."""


def score_lines(run: Run, folds: Sequence[FoldName], model: Model) -> list[str]:
    """The card's section on scores, in Markdown.

    Args:
        run: What is exported.
        folds: Those that the model averages.
        model: The exported model.
    """
    summaries = {fold: summary for fold in folds if fold != "all" and (summary := run.fold(fold).summary())}
    note = "Each fold's mean Dice on its own validation cases. Only a test scores the average of several folds."
    if run.postprocessed:
        note += " The scores are after post-processing, which for each fold was chosen on the other folds."
    silence_readers()
    if run.postprocessed or not model.keep_largest:
        rows = [_summary_row(str(fold), summary, run) for fold, summary in summaries.items()]
        rows += map(_test_row, _tests_of(run, folds))
    else:
        note += f" {_BOTH_FIGURES}"
        try:
            rows = _measured_rows(run, folds, list(summaries), model)
        except InputError:  # the masks are on another machine, or have been deleted
            note = f"nnU-Net's mean Dice on the folds on which it chose the post-processing. {_BOTH_FIGURES}"
            rows = _recorded_rows(run, folds)
    if not rows:
        return ["None. Fold `all` trains on every case, and the other folds have no finished validation."]
    return [note, "", *_table(rows, list(run.labels().structures))]


def _summary_row(title: str, summary: Mapping[str, Any], run: Run) -> _Row:
    dice = {name: scores["Dice"] for name, scores in by_name(summary["mean"], run.labels()).items()}
    return _Row(title, len(summary.get("metric_per_case", [])) or "", dice)


def _recorded_rows(run: Run, folds: Sequence[FoldName]) -> list[_Row]:
    path = run.postprocessing_file(folds)
    assert path is not None
    record = read_json(path)
    return [_summary_row(_WITH, record["postprocessed"], run), _summary_row(_WITHOUT, record["input_folder"], run)]


def _measured_rows(run: Run, folds: Sequence[FoldName], validated: Sequence[FoldName], model: Model) -> list[_Row]:
    """Of each validated fold, and of each test of just these folds."""
    rows = []
    for fold in validated:
        references = run.data.validation_references
        rows += _both_rows(str(fold), run.fold(fold).predictions(), references, Labelling(run.labels()), model)
    for test in _tests_of(run, folds):
        rows += _both_rows(test.title, test.predictions(), test.references, labelling_of(test), model)
    return rows


def _tests_of(run: Run, folds: Sequence[FoldName]) -> list[HeldOut]:
    """Those of just these folds that can be shown to still hold, for which their data must be on this machine."""
    tests = []
    for test in find_tests(run):
        with suppress(InputError):  # one of nnU-Net's folders isn't set
            if set(test.folds) == set(folds) and test.knows_its_images and not test.why_outdated():
                tests.append(test)
    return tests


def _test_row(test: HeldOut) -> _Row:
    return _Row(test.title, len(test.predictions()), score_test(test).groupby("label")["dice"].mean().to_dict())


def _both_rows(title: str, predictions: Sequence[Path], folder: Path, labelling: Labelling, model: Model) -> list[_Row]:
    references = images_in(folder)

    def score(path: Path) -> list[Rows]:
        if case_key(path) not in references:
            raise InputError(f"{path} has no reference mask in {folder}.")
        reference, mask = references[case_key(path)], read_mask(path)
        cleaned = replace(mask, codes=model.postprocess(mask.codes))
        truth = reference, labelling.decoded(read_mask(reference), reference)
        both = [(path, labelling.decoded(own, path)) for own in (cleaned, mask)]
        return [score_case(truth, prediction, labelling.labels, NSD_TOLERANCE) for prediction in both]

    by_case = for_each_case(score, predictions, "Scoring the post-processing")
    rows = []
    for kind, scores in zip((_WITH, _WITHOUT), zip(*by_case, strict=True), strict=True):
        dice = as_table(scores).groupby("label")["dice"].mean().to_dict()
        rows.append(_Row(f"{title}, {kind}", len(predictions), dice))
    return rows


def _table(rows: Sequence[_Row], labels: Sequence[str]) -> list[str]:
    lines = [["Fold", "Cases", "Mean", *map(text, labels)], ["---"] * (3 + len(labels))]
    for row in rows:
        dice = [row.dice.get(label, np.nan) for label in labels]
        lines.append([text(row.title), str(row.cases), *(f"{value:.3f}" for value in (np.nanmean(dice), *dice))])
    return [f"| {' | '.join(line)} |" for line in lines]

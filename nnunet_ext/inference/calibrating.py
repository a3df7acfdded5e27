"""`nnunet-ext calibrate`: measures the confidence of a cross-validation whose trainer didn't record it."""

import logging
import os

import numpy as np
import pandas as pd
import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from tqdm import tqdm

from nnunet_ext._utils.arguments import Names, as_names
from nnunet_ext._utils.machine import DeviceName
from nnunet_ext.errors import InputError
from nnunet_ext.inference.model import load_run
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.trust.confidence import measure_confidence
from nnunet_ext.trust.outcomes import add_patients, outcomes_of, record_confidences, stored_confidences
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.preprocessed import has_preprocessed_data, preprocessed_cases
from nnunet_ext.workspace.provenance import check_same_data, copied_contents
from nnunet_ext.workspace.runs import Run, find_runs, select_runs
from nnunet_ext.workspace.splits import FoldName
from nnunet_ext.workspace.training_cases import validated_cases

logger = logging.getLogger(__name__)


def calibrate(
    dataset: int | str,
    *,
    trainers: Names = (),
    configurations: Names = (),
    plans: Names = (),
    device: DeviceName = "auto",
) -> pd.DataFrame:
    """Measure the confidence of each finished fold on its validation cases, where that isn't known yet.

    `predict` then gives an expected Dice, and `compare` judges the confidence. Our trainers, `cv` and `export` see to
    this themselves, so it is for stock trainers under `nnUNetv2_train`, and for results of release 0.1.0.

    Args:
        dataset: The data set's id or name.
        trainers: Only these trainers. By default all.
        configurations: Only these configurations. By default all.
        plans: Only these plans identifiers. By default all.
        device: `auto` takes a GPU if there is one.

    Returns:
        What the calibration rests on: a row for each run, case and label, with its `confidence` and its `dice`.

    Example:
        >>> outcomes = nnunet_ext.calibrate(27, trainers=["nnUNetTrainerEDLDNet"])
        >>> outcomes["label"].unique().tolist()
        ['RV', 'myocardium', 'LV']
    """
    name = StoredDataset.find(dataset).name
    validated = [run for run in find_runs(name) if run.started and run.validated_folds()]
    wanted = {"trainer": as_names(trainers), "configuration": as_names(configurations), "plans": as_names(plans)}
    tables = []
    for run in select_runs(validated, f"{name} has no validated fold", **wanted):
        record_missing_confidences(run, device)
        for fold in run.validated_folds():
            if outcomes := outcomes_of(run, fold):
                tables.append(pd.DataFrame(outcomes).assign(run=run.name, fold=fold))
    if not tables:
        raise InputError(
            f"No fold of {name} could be calibrated. That needs a validated fold, and its preprocessed data."
        )
    return pd.concat(tables, ignore_index=True)


def record_missing_confidences(run: Run, device: str, only: FoldName | None = None) -> None:
    """Of every validated fold, or `only` of one. What can't be measured is logged."""
    for fold in run.validated_folds():
        if only not in (None, fold):
            continue
        try:
            if not stored_confidences(run.fold(fold)):
                _record(run, fold, device)
            add_patients(run, fold)
        except Exception as error:  # the model is usable without, and nnU-Net's readers fail in many ways
            logger.warning("Fold %s of %s gets no calibration: %s", fold, run.name, error)


def _record(run: Run, fold: FoldName, device: str) -> None:
    if PlansManager(run.stored_plans()).get_configuration(run.configuration).previous_stage_name:
        raise InputError("it is a cascade.")
    if not has_preprocessed_data(run):
        raise InputError("the preprocessed data that it trained on isn't in nnUNet_preprocessed.")
    if not os.access(run.fold(fold).folder, os.W_OK):
        raise InputError(f"{run.fold(fold).folder} can't be written.")
    check_same_data(run, copied_contents(run.data))
    predictor = Predictor(load_run(run, [fold]), device=device)
    cases, stored, labels = sorted(validated_cases(run, fold)), preprocessed_cases(run), run.labels()
    images = (torch.from_numpy(np.array(stored.load_case(case)[0][:])) for case in cases)
    all_logits = tqdm(predictor.logits_of(images), f"Calibrating fold {fold}", len(cases), unit="case")
    confidences = [measure_confidence(logits, labels) for logits in all_logits]
    record_confidences(run, fold, dict(zip(cases, confidences, strict=True)))

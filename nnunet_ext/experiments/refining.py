"""`nnunet-ext refine`: post-processed runs and ensembles, as further rows of a comparison."""

import logging
import shutil
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from tqdm import tqdm

from nnunet_ext._utils.arguments import Names, as_names
from nnunet_ext._utils.machine import DeviceName
from nnunet_ext._utils.storage import PARTIAL
from nnunet_ext.errors import InputError, option
from nnunet_ext.experiments.deriving import (
    choose_postprocessing,
    derive_masks,
    masks_with_probabilities,
    summarise_fold,
)
from nnunet_ext.imaging.io import silence_readers
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.derived import DerivedRun, EnsembleRun, PostprocessedRun, Steps
from nnunet_ext.workspace.provenance import check_same_data, copied_contents
from nnunet_ext.workspace.runs import Run, find_runs, select_runs
from nnunet_ext.workspace.splits import FoldName
from nnunet_ext.workspace.training_cases import validated_cases

logger = logging.getLogger(__name__)

_FEWEST_FOLDS = 2
"""A fold's post-processing is chosen on the other folds."""


def refine(
    dataset: int | str,
    *,
    trainers: Names = (),
    configurations: Names = (),
    plans: Names = (),
    ensemble: bool = False,
    device: DeviceName = "auto",
) -> pd.DataFrame:
    """Add a post-processed version of each matching run, and maybe their ensemble, for `compare` and `test`.

    Each fold's post-processing is chosen on the other folds, so that no case flatters its own score.

    Args:
        dataset: The data set's id or name.
        trainers: Only these trainers, or results folders. By default all.
        configurations: Only these configurations. By default all.
        plans: Only these plans identifiers. By default all.
        ensemble: Also average the probabilities of all matching runs, and post-process that too.
        device: For a fold that must predict again, since it didn't keep the probabilities that an ensemble needs.

    Returns:
        A row for each new run, with its `members`, its `folder`, and the sets of labels of which it will `keep_largest`
        in new cases.

    Example:
        >>> rows = nnunet_ext.refine(27, trainers=["nnUNetTrainerEDLDNet"])
        >>> rows["run"].tolist()
        ['nnUNetTrainerEDLDNet__nnUNetPlans__equal__postprocessed']
    """
    stored = StoredDataset.find(dataset)
    usable = [run for run in find_runs(stored.name) if run.started and len(run.validated_folds()) >= _FEWEST_FOLDS]
    absence = f"{stored.name} has no {_FEWEST_FOLDS} finished folds"
    wanted = {"trainer": as_names(trainers), "configuration": as_names(configurations), "plans": as_names(plans)}
    runs = select_runs(usable, absence, **wanted)
    if not runs:
        raise InputError(f"{absence} of any run. One fold's post-processing is chosen on the others.")
    for run in runs:  # the choice and the summaries are made against today's masks
        check_same_data(run, copied_contents(stored))
    derived = [PostprocessedRun.of(run) for run in runs]
    if ensemble:
        together = EnsembleRun.of(*runs)
        _check_members(together)
        derived += [together, PostprocessedRun.of(together)]
    silence_readers()
    for each in derived:
        if not each.is_current() or each.validated_folds() != each.shared_folds():
            _derive(each, device)
    return pd.DataFrame(
        {
            "run": each.name,
            "members": [member.name for member in each.members],
            "folder": each.folder,
            "keep_largest": each.steps(),
        }
        for each in derived
    )


def _check_members(ensemble: DerivedRun) -> None:
    members, folds = ensemble.members, ensemble.shared_folds()
    if len(members) < 2:
        choice = option("-tr and -c", "trainers and configurations")
        raise InputError(f"An ensemble needs two runs, and {choice} match only {members[0].name}.")
    if len(folds) < _FEWEST_FOLDS:
        raise InputError(f"An ensemble needs {_FEWEST_FOLDS} folds that all its runs have finished.")
    for first, second in combinations(members, 2):
        both = f"{first.name} and {second.name} can't form an ensemble"
        if any(validated_cases(first, fold) != validated_cases(second, fold) for fold in folds):
            raise InputError(f"{both}: they ran on different splits.")
        if _outputs(first) != _outputs(second):
            raise InputError(f"{both}: their labels, or the storage orders of their scans, differ.")


def _outputs(run: Run) -> tuple[object, ...]:
    """What decides the channels and the axes of a run's probabilities."""
    return list(run.labels().structures.values()), run.stored_plans()["image_reader_writer"]


def _derive(run: DerivedRun, device: DeviceName) -> None:
    logger.info("Making %s", run.name)
    folds = run.shared_folds()
    steps, steps_by_fold = _choose(run.sources[0], folds) if run.postprocessed else ([], {fold: [] for fold in folds})
    run.begin()
    for earlier in run.folds():
        shutil.rmtree(earlier.folder)
    for fold in folds:
        with TemporaryDirectory(dir=run.data.results, prefix=PARTIAL) as scratch:
            if run.postprocessed:
                masks = [run.sources[0].fold(fold).predictions()]
            else:
                masks = [masks_with_probabilities(own, fold, Path(scratch, own.name), device) for own in run.sources]
            derive_masks(run, masks, steps_by_fold[fold], run.fold(fold).summary_file.parent)
        summarise_fold(run, fold)
    run.finish(steps, steps_by_fold)


def _choose(run: Run, folds: Sequence[FoldName]) -> tuple[Steps, dict[FoldName, Steps]]:
    """For new cases on all folds, and for each fold on the others."""
    bases = [folds, *([other for other in folds if other != fold] for fold in folds)]
    steps, *by_fold = (choose_postprocessing(run, own) for own in tqdm(bases, "Choosing", unit="choice"))
    return steps, dict(zip(folds, by_fold, strict=True))

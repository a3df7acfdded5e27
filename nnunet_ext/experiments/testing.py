"""`nnunet-ext test`: predicts and scores cases that no fold has trained on."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from nnunet_ext._utils.arguments import Names, as_names
from nnunet_ext._utils.csv_files import write_csv
from nnunet_ext._utils.machine import DeviceName
from nnunet_ext.errors import InputError, option
from nnunet_ext.experiments.deriving import derive_masks
from nnunet_ext.experiments.seen_cases import seen_cases
from nnunet_ext.imaging.finding import group_channels, images_in
from nnunet_ext.imaging.formats import mask_name, stem
from nnunet_ext.imaging.io import silence_readers
from nnunet_ext.inference.case_files import find_channel_error
from nnunet_ext.inference.case_writer import CaseWriter, FileCase
from nnunet_ext.inference.model import load_run
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.scoring.held_out import score_test
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.derived import DerivedRun, find_derived
from nnunet_ext.workspace.fold import have_probabilities
from nnunet_ext.workspace.held_out import HeldOut, part_to_test
from nnunet_ext.workspace.runs import Run, find_runs, reads_as_we_do, select_runs
from nnunet_ext.workspace.splits import FoldName, parse_fold

logger = logging.getLogger(__name__)


def run_test(
    dataset: int | str,
    *,
    on: int | str | None = None,
    trainers: Names = (),
    configurations: Names = (),
    plans: Names = (),
    folds: Sequence[FoldName] = (),
    device: DeviceName = "auto",
    skip_seen: bool = False,
    distinct_subjects: bool = False,
) -> pd.DataFrame:
    """Predict and score held-out cases with every matching run of a data set, and with what `refine` made of them.

    Args:
        dataset: The id or name of the data set that the runs trained on.
        on: The data set to test on, by default the same. Of another, all cases count unless it has labelled test cases.
        trainers: Only these trainers. By default all.
        configurations: Only these configurations. By default all.
        plans: Only these plans identifiers. By default all.
        folds: Their logits are averaged. By default every trained fold, or else fold `all`.
        device: `auto` takes a GPU if there is one.
        skip_seen: Leave out cases that a model trained on, and don't refuse.
        distinct_subjects: The data set `on` numbers its patients or videos independently, so equal ids aren't a leak.

    Returns:
        A row for each run, case and label.

    Example:
        >>> scores = nnunet_ext.run_test(27, trainers=["nnUNetTrainerEDLDNet"])
        >>> scores["case"].unique().tolist()
        ['patient006_frame01', 'patient006_frame09']
    """
    own = StoredDataset.find(dataset)
    tested = own if on is None else StoredDataset.find(on)
    part = part_to_test(tested.raw)
    if tested == own and part == "Tr":
        remedy = option("--split paper or --cases, or use --on", 'split="paper" or cases=, or use on=')
        raise InputError(f"{own.name} has no labelled test cases in labelsTs. Convert it with {remedy}.")
    chosen = tuple(sorted(set(map(parse_fold, folds)), key=str))
    runs = _matching_runs(
        own.name, trainer=as_names(trainers), configuration=as_names(configurations), plans=as_names(plans)
    )
    tests = [HeldOut(run, chosen or tuple(run.trained_folds()), tested.name, part, distinct_subjects) for run in runs]
    silence_readers()
    cases = _cases(tests[0])
    for test in tests:
        _check_labels(test)
    seen = seen_cases(tests, cases)
    if seen and (not skip_seen or len(seen) == len(cases)):
        remedy = f" {option('--skip-seen', 'skip_seen=True')} leaves them out." if len(seen) < len(cases) else ""
        if any(test.find_training_subjects(cases) for test in tests):
            flag = option("--distinct-subjects", "distinct_subjects=True")
            remedy += f" If the two data sets use the same ids for different subjects, use {flag}."
        raise InputError(_about_seen(seen, len(cases), remedy))
    if seen:
        logger.warning(_about_seen(seen, len(cases), " They are left out."))
    unseen = [case for key, case in cases.items() if key not in seen]
    derived = [
        HeldOut(run, chosen or tuple(run.trained_folds()), tested.name, part, distinct_subjects)
        for run in _derived_from(runs)
    ]
    for test in [*derived, *tests]:  # in this order, an ensemble's members keep their probabilities at once
        _predict(test, unseen, device)
    return pd.concat(map(_score, [*tests, *derived]), ignore_index=True)


def _about_seen(reasons: Mapping[str, str], total: int, consequence: str) -> str:
    headline = f"{len(reasons)} of the {total} cases were trained on.{consequence}"
    return "\n  ".join([headline, *list(reasons.values())[:10]])


def _derived_from(runs: Sequence[Run]) -> list[DerivedRun]:
    current = []
    for run in find_derived(runs[0].dataset, runs):
        if run.is_current() and run.trained_folds():
            current.append(run)
        else:
            logger.warning("Skipped %s, which is out of date. %s", run.name, run.remedy)
    return current


def _matching_runs(dataset: str, **wanted: Sequence[str]) -> list[Run]:
    trained, absence = [run for run in find_runs(dataset) if run.trained_folds()], f"{dataset} has no finished fold"
    if runs := select_runs(trained, absence, **wanted):
        return runs
    raise InputError(f"{absence}. It has: none.")


def _cases(test: HeldOut) -> dict[str, FileCase]:
    """By name. Another data set's files may be grey, or in another format, which our own reader evens out."""
    images = {name.casefold(): files for name, files in group_channels(images_in(test.images).values()).items()}
    dataset_json = test.run.description()
    alike = test.dataset == test.run.dataset or not reads_as_we_do(test.run.stored_plans()["image_reader_writer"])
    cases = {}
    for key, reference in images_in(test.references).items():
        if key not in images:
            raise InputError(f"{reference} has no image in {test.images}.")
        indices = sorted(images[key])
        files = [images[key][index] for index in indices]
        if error := find_channel_error(indices, dataset_json):
            raise InputError(f"{files[0]}: {error}")
        stock = alike or len(files) > 1
        cases[stem(reference.name)] = FileCase(files, reference.name if stock else mask_name(reference), stock)
    return cases


def _check_labels(test: HeldOut) -> None:
    predicted, labelled = test.run.labels(), test.raw.labels()
    if not predicted.mean_the_same_as(labelled):
        raise InputError(
            f"{test.dataset} has the labels {labelled.structures}, but {test.run.name} predicts {predicted.structures}."
        )


def _score(test: HeldOut) -> pd.DataFrame:
    scores = score_test(test)
    write_csv(scores, test.scores_file)
    return scores.assign(run=test.run.name, **test.run.columns())


def _predict(test: HeldOut, cases: Sequence[FileCase], device: DeviceName, *, probabilities: bool = False) -> None:
    """Make the masks, unless those that are there still hold."""
    names = [case.name for case in cases]
    contents, predictions = test.contents(names), test.predictions()
    is_whole = [stem(path.name) for path in predictions] == names and test.knows_its_images
    if not is_whole or test.why_outdated() or (probabilities and not have_probabilities(predictions)):
        logger.info("%s: %s", test.run.name, test.title)
        if isinstance(test.run, DerivedRun):
            for source in test.sources:
                _predict(source, cases, device, probabilities=not test.run.postprocessed)
            test.begin()
            masks = [source.predictions() for source in test.sources]
            predictions = derive_masks(test.run, masks, test.run.steps(), test.folder)
        else:
            predictions = _run_networks(test, cases, device, probabilities=probabilities)
    test.finish(predictions, contents)


def _run_networks(test: HeldOut, cases: Sequence[FileCase], device: DeviceName, *, probabilities: bool) -> list[Path]:
    predictor, earlier = Predictor(load_run(test.run, test.folds), device=device), test.previous_stage
    if earlier:
        _predict(earlier, cases, device)
    test.begin()
    previous_stage = earlier.folder if earlier else None
    writer = CaseWriter(predictor, test.folder, previous_stage=previous_stage, probabilities=probabilities, force=True)
    return writer.predict(cases)

"""Turns the request for a cross-validation into jobs, and prepares the data that they need."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext import registry
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.scheduling.jobs import Job
from nnunet_ext.planning import freshness
from nnunet_ext.planning.configure import add_seed
from nnunet_ext.trainers.base import nnUNetTrainerExtBase
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import folder
from nnunet_ext.workspace.provenance import check_same_data, raw_contents
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName, parse_fold

logger = logging.getLogger(__name__)


def plan_jobs(
    dataset: StoredDataset,
    trainers: Sequence[str],
    configurations: Sequence[str],
    plans: Sequence[str],
    folds: Sequence[FoldName],
    seeds: Sequence[int],
    *,
    npz: bool,
) -> list[Job]:
    """Check the request, prepare whatever data is missing, and return the jobs.

    They come fold by fold, so that a study which is stopped early can already be compared.
    """
    chosen_folds = list(dict.fromkeys(map(parse_fold, folds)))
    folder("nnUNet_results")
    if not trainers or not configurations or not plans:
        raise InputError("Name at least one trainer, one configuration and one plans identifier.")
    if any(seed < 0 for seed in seeds):
        raise InputError(f"Seeds are numbers from 0, got {min(seeds)}.")
    only_2d = {trainer: issubclass(registry.find_trainer(trainer), nnUNetTrainerExtBase) for trainer in trainers}
    managers = {identifier: PlansManager(freshness.ensure_plans(dataset, identifier)) for identifier in plans}
    _check_configurations(configurations, managers.values())

    previous_stages: dict[Run, Run | None] = {}
    for identifier, manager in managers.items():
        for configuration in dict.fromkeys(configurations):
            if possible := _possible_trainers(only_2d, identifier, manager, configuration, seeded=bool(seeds)):
                previous_stages |= _prepare_runs(dataset, possible, identifier, manager, configuration, seeds)
    if not previous_stages:
        raise InputError("None of these trainers can run any of these configurations.")

    contents = raw_contents(dataset)
    for run in previous_stages:  # even one that is finished, which would else count as a result on today's data
        check_same_data(run, contents)

    splits = dataset.ensure_splits()
    for fold in chosen_folds or [0]:
        splits.require(fold)
    jobs = []
    for fold in chosen_folds or range(len(splits)):
        jobs += [Job(run, fold, npz, previous) for run, previous in previous_stages.items()]
    return jobs


def _check_configurations(configurations: Sequence[str], managers: Iterable[PlansManager]) -> None:
    known = list(dict.fromkeys(name for manager in managers for name in manager.available_configurations))
    for configuration in configurations:
        if configuration not in known:
            raise InputError(f"The plans have no configuration {configuration!r}, only {', '.join(known)}.")


def _possible_trainers(
    only_2d: Mapping[str, bool], identifier: str, manager: PlansManager, configuration: str, *, seeded: bool
) -> list[str]:
    """The trainers that can run a configuration. The log says why the others can't."""
    if configuration not in manager.available_configurations:
        logger.warning("Skipped %s with %s, which has no such configuration.", configuration, identifier)
        return []
    resolved = manager.get_configuration(configuration)
    if resolved.previous_stage_name and seeded:
        logger.warning("Skipped %s: nnU-Net ties a cascade to its name, so it can't have seeds.", configuration)
        return []
    possible = []
    for trainer, needs_2d in only_2d.items():
        if needs_2d and len(resolved.patch_size) != 2:
            logger.warning("Skipped %s on %s: it takes only 2D configurations.", trainer, configuration)
        else:
            possible.append(trainer)
    return possible


def _prepare_runs(
    dataset: StoredDataset,
    trainers: Sequence[str],
    identifier: str,
    manager: PlansManager,
    configuration: str,
    seeds: Sequence[int],
) -> dict[Run, Run | None]:
    """Preprocess one configuration, and return its runs, each with a cascade's previous stage."""
    resolved = manager.get_configuration(configuration)
    # A cascade's first stage ends by resampling its masks to the next one's data.
    for stage in (configuration, *(resolved.next_stage_names or ())):
        freshness.ensure_preprocessed(dataset, identifier, stage)
    with dataset.locked():
        names = [add_seed(dataset.plans_file(identifier), configuration, seed) for seed in seeds] or [configuration]
    previous = resolved.previous_stage_name
    runs = {}
    for name, trainer in itertools.product(names, trainers):
        run = Run(dataset.name, trainer, identifier, name)
        runs[run] = replace(run, configuration=previous) if previous else None
    return runs

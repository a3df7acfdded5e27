"""`nnunet-ext cv`: trains every requested trainer, configuration and fold. It is safe to repeat."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext

import pandas as pd

from nnunet_ext._utils.arguments import Names, as_names
from nnunet_ext._utils.machine import DeviceName, choose_device
from nnunet_ext.errors import InputError, option
from nnunet_ext.experiments.estimate import estimate_jobs
from nnunet_ext.experiments.scheduling.jobs import last_words
from nnunet_ext.experiments.scheduling.local import run_here
from nnunet_ext.experiments.scheduling.slurm import Slurm, run_on_slurm
from nnunet_ext.experiments.scheduling.status import Board, Watcher, progress_bar
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.splits import FoldName

logger = logging.getLogger(__name__)


def cross_validate(
    dataset: int | str,
    trainers: Names,
    configurations: Names = ("2d",),
    *,
    plans: Names = (DEFAULT_PLANS,),
    folds: Sequence[FoldName] = (),
    seeds: Sequence[int] = (),
    npz: bool = False,
    device: DeviceName = "auto",
    gpus: int = 1,
    at_once: int | None = None,
    slurm: Slurm | None = None,
    list_only: bool = False,
    estimate: bool = False,
    watch: Watcher | None = None,
) -> pd.DataFrame:
    """Train and validate every trainer, configuration and fold that isn't finished. It is safe to repeat.

    Args:
        dataset: The data set's id or name. It is planned and preprocessed if need be.
        trainers: Ours, nnU-Net's or your own.
        configurations: Each is trained with each trainer that can run it.
        plans: nnU-Net's plans identifiers.
        folds: By default, every fold of the split.
        seeds: Train each configuration once with each, as `NAME_seed1` and so on.
        npz: Keep the validation's probabilities, which nnU-Net's ensembling needs.
        device: `auto` takes the GPUs if there are any, and with `slurm` or `list_only` means `cuda`.
        gpus: For each fold.
        at_once: Folds at a time. By default as many as the GPUs, or the cores and the memory, allow.
        slurm: Submit the folds to Slurm, and don't run them here.
        list_only: Train nothing, and return a shell command for each unfinished fold, as the column `command`.
        estimate: Train nothing but a few steps of each run, which leave no results. Return a row for each unfinished
            fold, with its `seconds` on this machine, its peak `memory` and `gpu_memory` in bytes, and its `slot`.
            The slots work side by side.
        watch: Is called with the status every few seconds. By default a progress bar shows it.

    Returns:
        A row for each fold, whose `state` is `done` or `failed`.

    Example:
        >>> status = nnunet_ext.cross_validate(27, ["nnUNetTrainerEDLDNet"], ["equal"], folds=[0])
        >>> status["state"].tolist()
        ['done']
    """
    if gpus < 1 or (at_once is not None and at_once < 1):
        names, remedy = option("--gpus and --jobs", "gpus and at_once"), option("-device cpu", 'device="cpu"')
        raise InputError(f"{names} must be 1 or more, got {gpus} and {at_once}. For no GPU: {remedy}.")
    if estimate and (list_only or slurm or gpus > 1):
        others = option("--list, --slurm or --gpus", "list_only, slurm or gpus")
        raise InputError(f"An estimate is for this machine, with one device for each fold. It can't go with {others}.")
    if list_only or slurm:  # they train on other machines than this
        kind: str = "cuda" if device == "auto" else device
    else:
        kind = choose_device(device).type
    if gpus > 1 and kind != "cuda":
        raise InputError(f"Several GPUs for a fold need CUDA, and the device is {kind}.")
    from nnunet_ext.experiments.job_planning import plan_jobs  # loads the trainers, which takes seconds

    stored = StoredDataset.find(dataset)
    jobs = plan_jobs(stored, as_names(trainers), as_names(configurations), as_names(plans), folds, seeds, npz=npz)
    if list_only:
        return pd.DataFrame({"command": [job.command(kind, gpus) for job in jobs if not job.finished]})
    if estimate:
        return estimate_jobs(jobs, kind, at_once)
    with nullcontext(watch) if watch else progress_bar() as watcher:
        board = Board(watcher)
        if slurm:
            run_on_slurm(jobs, kind, gpus, at_once, slurm, board)
        else:
            run_here(jobs, kind, gpus, at_once, board)
    for job in board.failed():
        logger.error("\n  ".join([f"{job.title} failed. The end of {job.log}:", *last_words(job.log)]))
    return board.frame()

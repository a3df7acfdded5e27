"""`nnunet-ext cv --estimate`: the time and memory of a cross-validation, from a few real steps of each run."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

import pandas as pd
import psutil

from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.scheduling.jobs import Job, last_words
from nnunet_ext.experiments.scheduling.local import Slot, make_slots
from nnunet_ext.experiments.scheduling.pace import Pace
from nnunet_ext.report.tables import Table, duration_text
from nnunet_ext.workspace.definition import definition
from nnunet_ext.workspace.history import read_epochs

logger = logging.getLogger(__name__)

_TIMING_MODULE = "nnunet_ext.experiments.scheduling.timing"
_SECONDS_BETWEEN_LOOKS = 0.2
_COLUMNS = ["trainer", "plans", "configuration", "fold", "seconds", "memory", "gpu_memory", "slot"]


def estimate_jobs(jobs: Sequence[Job], device: str, at_once: int | None) -> pd.DataFrame:
    """What each unfinished job would cost here. Nothing is left in `nnUNet_results`.

    Args:
        jobs: In the order in which they would start.
        device: `cpu`, `cuda` or `mps`.
        at_once: Folds at a time, or None for as many as `cv` would choose.

    Returns:
        A row for each, with its `seconds`, its peak `memory` and `gpu_memory` in bytes, and the `slot` that would run
        it. The slots work side by side.
    """
    waiting = [job for job in jobs if not job.finished]
    for job in waiting:
        if job.after:
            raise InputError(f"{job.run.name} is a cascade, which can't be timed. Estimate without it.")
    slots = make_slots(device, 1, at_once, len(waiting))
    busy_until = [0.0] * len(slots)
    paces: dict[str, Pace] = {}
    rows = []
    for job in waiting:
        run, work = job.run, _kind_of_work(job)
        if work not in paces:
            logger.info("Timing %s", run.name)
            paces[work] = _time(job, device, slots[0])
        pace = paces[work]
        seconds = pace.seconds(epochs_done=_epochs_done(job, pace), validation_cases=_validation_cases(job))
        slot = busy_until.index(min(busy_until))
        busy_until[slot] += seconds
        names = [run.trainer, run.plans, run.configuration, job.fold_name]
        rows.append([*names, seconds, pace.memory, pace.gpu_memory, slot])
    return pd.DataFrame(rows, columns=_COLUMNS)


def estimate_table(estimate: pd.DataFrame) -> Table:
    """The result of `estimate_jobs` as it is shown: a row for each run, and the whole study in the note."""
    rows = []
    for (trainer, plans, configuration), folds in estimate.groupby(["trainer", "plans", "configuration"], sort=False):
        row = {"Run": f"{trainer} {plans} {configuration}", "Memory": _gigabytes(folds["memory"].max())}
        if folds["gpu_memory"].any():
            row["GPU memory"] = _gigabytes(folds["gpu_memory"].max())
        for fold, seconds in zip(folds["fold"], folds["seconds"], strict=True):
            row[f"Fold {fold}"] = duration_text(seconds)
        rows.append(row)
    slots = estimate.groupby("slot")
    total, memory = slots["seconds"].sum().max(), slots["memory"].max().sum()
    note = (
        f"In all: about {duration_text(total)} and up to {_gigabytes(memory)} of memory, "
        f"with {slots.ngroups} of the {len(estimate)} unfinished folds at a time."
    )
    return Table("Estimate", pd.DataFrame(rows).fillna(""), note)


def _gigabytes(size: float) -> str:
    return f"{size / 2**30:.1f} GB"


def _kind_of_work(job: Job) -> str:
    """Equal for the folds and seeds of one run, which are timed once."""
    run = job.run
    shaping = definition(read_json(run.data.plans_file(run.plans)), run.configuration)
    return json.dumps([run.trainer, {**shaping, "seed": None}], sort_keys=True)


def _epochs_done(job: Job, pace: Pace) -> int:
    if job.fold.trained:
        return pace.epochs
    return len(read_epochs(job.fold)) if job.fold.checkpoints else 0


def _validation_cases(job: Job) -> int:
    data = job.run.data
    if job.fold_name == "all":
        return int(data.planned_description()["numTraining"])
    return len(data.splits().validation_cases(job.fold_name))


def _time(job: Job, device: str, slot: Slot) -> Pace:
    """Time the job on its share of the machine, with a results folder that is then deleted."""
    with tempfile.TemporaryDirectory(prefix="nnunet-ext-estimate-") as scratch:
        log, output = Path(scratch, "log.txt"), Path(scratch, "pace.json")
        request = json.dumps([astuple(job.run), job.fold_name, device, time.time(), str(output)])
        variables = {**os.environ, **slot, "nnUNet_results": scratch, "nnUNet_wandb_enabled": "0"}
        with log.open("wb") as stream:
            command = [sys.executable, "-u", "-m", _TIMING_MODULE, request]
            process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, env=variables)
            memory = _peak_memory(process)
        if not output.is_file():
            raise InputError("\n  ".join([f"{job.title} failed while it was timed:", *last_words(log)]))
        return replace(Pace(**read_json(output)), memory=memory)


def _peak_memory(process: psutil.Popen) -> int:
    """Wait for the process, and watch its memory. Forked workers count with what they don't share."""
    peak = 0
    try:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):  # any of them may end at this moment
                workers = sum(child.memory_full_info().uss for child in process.children(recursive=True))
                peak = max(peak, process.memory_info().rss + workers)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    finally:
        if process.poll() is None:  # after Ctrl-C
            process.terminate()
            process.wait()
    return peak

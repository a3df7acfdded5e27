"""Does what one fold still needs, in a process of its own that stops when its parent does."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import zipfile
from collections.abc import Mapping
from dataclasses import astuple

import psutil

from nnunet_ext._utils.machine import WORKER_START_METHOD, collect_less_garbage, cores
from nnunet_ext.errors import report_without_traceback
from nnunet_ext.experiments.scheduling.jobs import Job
from nnunet_ext.workspace.provenance import check_same_data, copied_contents, raw_contents, record_contents
from nnunet_ext.workspace.runs import Run

_WARNING_OF_TIME_LIMIT = getattr(signal, "SIGUSR2", None)  # Slurm sends it to every process of a job


def start(job: Job, device: str, gpus: int, variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """Closing the process's standard input, as our own death does, makes it save and stop."""
    job.log.parent.mkdir(parents=True, exist_ok=True)
    request = json.dumps([astuple(job.run), job.fold_name, job.npz, device, gpus])
    with job.log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-u", "-m", __spec__.name, request],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env={**os.environ, **variables},
        )


def _take_parents_pipe() -> int:
    """Move it off the standard input: on Windows, SciPy's import hangs while that is read (numpy issue 24290)."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return pipe


def _stop_with_parent(pipe: int, gpus: int) -> None:
    os.read(pipe, 1)
    own, ranks = psutil.Process(), multiprocessing.active_children() if gpus > 1 else []
    for process in own.children(recursive=True) if os.name != "nt" else ():  # there it would be a kill
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    for rank in ranks:  # whoever waits for us is waiting for their checkpoint
        rank.join()
    if os.name == "nt":  # where `terminate` runs no handler, and so would save nothing
        signal.raise_signal(signal.SIGTERM)
    else:
        own.terminate()


def use_allotted_cores(device: str, gpus: int) -> None:
    """Size the threads and workers of a training to this process's share."""
    os.environ.setdefault("nnUNet_def_n_proc", str(min(8, cores())))
    import torch

    from nnunet_ext.trainers.batches import worker_count

    os.environ["nnUNet_n_proc_DA"] = str(worker_count(gpus))
    if "OMP_NUM_THREADS" not in os.environ:  # which torch obeys by itself
        torch.set_num_threads(cores() if device == "cpu" else 1)


def _work(job: Job, device: str, gpus: int) -> None:
    use_allotted_cores(device, gpus)
    import torch
    from nnunetv2.run.run_training import run_training

    from nnunet_ext.inference.calibrating import record_missing_confidences
    from nnunet_ext.registry import find_trainer
    from nnunet_ext.trainers.guarded import GuardedTrainer

    fold, run = job.fold, job.run
    guarded = issubclass(find_trainer(run.trainer), GuardedTrainer)
    with contextlib.nullcontext() if guarded else fold.locked():
        if job.finished:  # by another process, while this one waited in a queue
            return
        if not guarded:  # ours see to this themselves
            contents = raw_contents(run.data) or copied_contents(run.data)
            check_same_data(run, contents)
            record_contents(run, contents)
        for path in () if guarded else fold.checkpoints:  # nnU-Net writes them in place, and fails on half of one
            if not zipfile.is_zipfile(path):
                path.replace(path.with_suffix(".damaged"))
        run_training(
            run.dataset,
            run.configuration,
            job.fold_name,
            run.trainer,
            run.plans,
            num_gpus=gpus,
            export_validation_probabilities=job.npz,
            continue_training=not fold.trained,
            only_run_validation=fold.trained,
            device=torch.device(device),
        )
        record_missing_confidences(run, device, only=fold.name)  # our own trainers have recorded theirs


if __name__ == "__main__":
    multiprocessing.set_start_method(WORKER_START_METHOD)  # nnU-Net's trainers start their workers with the default
    collect_less_garbage()
    report_without_traceback()
    if _WARNING_OF_TIME_LIMIT:
        signal.signal(_WARNING_OF_TIME_LIMIT, signal.SIG_IGN)
    _run, _fold, _npz, _device, _gpus = json.loads(sys.argv[1])
    threading.Thread(target=_stop_with_parent, args=[_take_parents_pipe(), _gpus], daemon=True).start()
    _work(Job(Run(*_run), _fold, _npz), _device, _gpus)

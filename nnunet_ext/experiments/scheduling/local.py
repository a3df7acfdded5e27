"""Runs jobs on this machine: one on each GPU, or several side by side on the CPU."""

import os
import subprocess
import time
from collections.abc import Sequence

import psutil
import torch

from nnunet_ext._utils.machine import cores
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.scheduling import worker
from nnunet_ext.experiments.scheduling.jobs import Job
from nnunet_ext.experiments.scheduling.status import Board, State
from nnunet_ext.trainers.memory import BUDGET

Slot = dict[str, str]
"""The variables that confine a job to its share of the machine."""
_CPU_MEMORY = BUDGET * 5 // 4
"""For each fold. A training keeps the gaps between its tensors too."""


def make_slots(device: str, gpus: int, at_once: int | None, jobs: int) -> list[Slot]:
    """A CPU trains two folds on a core each faster than one after the other on both, if its memory allows."""
    slots: list[Slot] = [{}]
    if device == "cuda":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        names = [name.strip() for name in visible if name] or list(map(str, range(torch.cuda.device_count())))
        names = names[: torch.cuda.device_count()]
        if gpus > len(names):
            raise InputError(f"Each fold is to have {gpus} GPUs, but {len(names)} are visible.")
        starts = range(0, len(names) - gpus + 1, gpus)
        slots = [{"CUDA_VISIBLE_DEVICES": ",".join(names[start : start + gpus])} for start in starts]
    fitting = min(cores(), psutil.virtual_memory().available // _CPU_MEMORY) if device == "cpu" else len(slots)
    count = max(1, min(at_once or fitting, jobs))
    share = str(max(1, cores() // count))
    threads = os.environ.get("OMP_NUM_THREADS") or (share if device == "cpu" else "1")
    limits = {"LOKY_MAX_CPU_COUNT": share, "OMP_NUM_THREADS": threads}  # `cores` obeys the first
    return [{**slots[number % len(slots)], **limits} for number in range(count)]


def run_here(jobs: Sequence[Job], device: str, gpus: int, at_once: int | None, board: Board) -> None:
    states: dict[Job, State] = {job: "done" if job.finished else "waiting" for job in jobs}
    free = make_slots(device, gpus, at_once, list(states.values()).count("waiting"))
    capacity = len(free)
    running: dict[Job, tuple[subprocess.Popen[bytes], Slot]] = {}
    try:
        while True:
            for job, (process, slot) in list(running.items()):
                if process.poll() is not None:
                    _stop([running.pop(job)[0]])
                    free.append(slot)
                    failure: State = "waiting" if job.fold.busy() else "failed"  # another process was first
                    states[job] = "done" if process.returncode == 0 and job.finished else failure
            unfinished = [job for job, state in states.items() if state in ("waiting", "running")]
            for job in unfinished:
                if job in running or not free or any(other.run == job.after for other in unfinished):
                    continue
                if job.fold.busy():  # in another process: wait for it, and take over if it dies
                    states[job] = "running"
                elif job.finished:
                    states[job] = "done"
                else:
                    slot = free.pop()
                    running[job], states[job] = (worker.start(job, device, gpus, slot), slot), "running"
            board.show(states, capacity)
            if not unfinished:
                return
            time.sleep(0.2)
    finally:
        _stop([process for process, _ in running.values()])


def _stop(processes: Sequence["subprocess.Popen[bytes]"]) -> None:
    for process in processes:
        assert process.stdin is not None
        process.stdin.close()
    for process in processes:
        process.wait()

"""Runs jobs as one Slurm job array, through submitit."""

import contextlib
import logging
import os
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnunet_ext import registry
from nnunet_ext._utils.environment import with_variables
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError, option, optional
from nnunet_ext.experiments.scheduling import worker
from nnunet_ext.experiments.scheduling.jobs import Job
from nnunet_ext.settings import Settings
from nnunet_ext.workspace.folders import VARIABLES

if TYPE_CHECKING:
    from nnunet_ext.experiments.scheduling.status import Board, State

logger = logging.getLogger(__name__)

_NAME = "nnunet-ext"
_MOST_REQUEUES = 100
_SECONDS_TO_SAVE = 90
_SECONDS_BETWEEN_QUERIES = 10


@dataclass(frozen=True)
class Slurm:
    """What each fold asks Slurm for, in `cross_validate(..., slurm=Slurm(...))`.

    Args:
        partition: By default the cluster's own.
        time: The limit, as minutes, `HH:MM:SS` or `D-HH:MM`. At the limit a fold saves, and is queued again.
        cpus: Cores for each fold.
        options: Further options of `sbatch`, such as `mem=32G`.
        wait: Watch the folds until they end.

    Example:
        >>> nnunet_ext.Slurm("gpu", time="12:00:00", options=["mem=32G"]).cpus
        12
    """

    partition: str | None = None
    time: str = "24:00:00"
    cpus: int = 12
    options: Sequence[str] = ()
    wait: bool = True


class _Task:
    """What submitit calls on the compute node. The fold runs in a child, which saves when we close its input."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(self, job: Job, device: str, gpus: int, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        self._child = worker.start(job, device, gpus, {})
        if self._child.wait():
            raise InputError(f"{job.title} stopped before its end: see {job.log}")

    def checkpoint(self, *arguments: Any) -> Any:
        """Called from a signal handler, before the time limit or on pre-emption."""
        if self._child and self._child.stdin:
            self._child.stdin.close()
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._child.pid, 0)  # `wait` would wait for the lock of the call that we interrupted
        return optional("submitit", "slurm").helpers.DelayedSubmission(_Task(), *arguments)


def run_on_slurm(
    jobs: Sequence[Job], device: str, gpus: int, at_once: int | None, slurm: Slurm, board: "Board"
) -> None:
    """Submit the jobs that are neither finished nor queued. Unless told not to, watch them until the last has ended."""
    optional("submitit", "slurm")
    queue = _queue()
    new = [job for job in jobs if not job.finished and _slurm_id(job) not in queue and not job.fold.busy()]
    if early := [job for job in new if any(other.run == job.after and not other.finished for other in jobs)]:
        waiting = early[0].run.configuration
        logger.warning("Not submitted: %s, which needs its previous stage. Repeat the command then.", waiting)
        jobs, new = ([job for job in own if job not in early] for own in (jobs, new))
    if new:
        _submit(new, device, gpus, at_once, slurm)
    states: dict[Job, State] = {}
    while True:
        queue = _queue()
        for job in (job for job in jobs if states.get(job) != "done"):
            if _slurm_id(job) in queue:
                states[job] = "running" if queue[_slurm_id(job)] == "RUNNING" else "waiting"
            else:
                states[job] = "running" if job.fold.busy() else "done" if job.finished else "failed"
        board.show(states, list(states.values()).count("running"))
        if not slurm.wait or not {"waiting", "running"} & set(states.values()):
            return
        time.sleep(_SECONDS_BETWEEN_QUERIES)


def _submit(jobs: Sequence[Job], device: str, gpus: int, at_once: int | None, slurm: Slurm) -> None:
    submitit = optional("submitit", "slurm")
    minutes = _minutes(slurm.time)
    _fetch_weights(jobs)
    executor = submitit.SlurmExecutor(jobs[0].log.with_name("slurm"), max_num_timeout=_MOST_REQUEUES)
    executor.update_parameters(
        job_name=_NAME,
        partition=slurm.partition,
        time=minutes,
        cpus_per_task=slurm.cpus,
        gres=f"gpu:{gpus}" if device == "cuda" else None,
        array_parallelism=at_once or len(jobs),
        signal_delay_s=min(_SECONDS_TO_SAVE, 20 * minutes),
        additional_parameters={
            key: value or True for key, _, value in (o.lstrip("-").partition("=") for o in slurm.options)
        },
        srun_args=[f"--cpus-per-task={slurm.cpus}"],  # since Slurm 22.05, srun doesn't inherit it
    )
    variables = {name: str(Path(os.environ[name]).absolute()) for name in VARIABLES if os.environ.get(name)}
    try:
        with with_variables(dict.fromkeys(_allocation_variables())), executor.batch():
            submitted = [executor.submit(_Task(), job, device, gpus, variables) for job in jobs]
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {error}") from None
    for job, entry in zip(jobs, submitted, strict=True):
        job.log.with_suffix(".slurm").write_text(entry.job_id)
    array = submitted[0].job_id.partition("_")[0]
    logger.info("Submitted %d folds as job %s. Ctrl-C leaves them running.", len(jobs), array)


def _allocation_variables() -> list[str]:
    """Those of a job that we run in. srun would take them for the new jobs' own."""
    if "SLURM_JOB_ID" not in os.environ:
        return []
    return [name for name in os.environ if re.match("SLURM_(?!CONF)|SRUN_", name)]


def _fetch_weights(jobs: Sequence[Job]) -> None:
    """Compute nodes often have no network."""
    for run in {job.run for job in jobs if not job.fold.checkpoints}:
        network = registry.network_of_class(registry.find_trainer(run.trainer))
        if network and network.section:
            from nnunet_ext.planning.plans import read_configuration  # loads torch, which a Slurm task needn't

            configuration = read_configuration(read_json(run.data.plans_file(run.plans)), run.configuration)
            network.fetch_weights(Settings.of(configuration).section(network.section))


def _minutes(text: str) -> int:
    days, _, rest = text.rpartition("-")
    parts = rest.split(":")
    if not all(part.isdecimal() for part in (days or "0", *parts)) or len(parts) > 3:
        raise InputError(f"Bad time {text!r}. Use minutes, HH:MM:SS or D-HH:MM.")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(days or 0) + sum(unit * int(part) for unit, part in zip(units, parts, strict=False))
    if seconds < 120:
        raise InputError(f"A fold needs time to start and to save, so 2 minutes or more, got {text!r}.")
    return -(-seconds // 60)


def _slurm_id(job: Job) -> str:
    note = job.log.with_suffix(".slurm")
    return note.read_text() if note.is_file() else ""


def _queue() -> dict[str, str]:
    """The state of each of our jobs. Unlike submitit's `sacct`, `squeue` works on every cluster."""
    try:
        command = ["squeue", "--me", "--noheader", "--array", "--format=%i %T", f"--name={_NAME}"]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise InputError(
            f"Slurm's squeue isn't on the PATH. For another scheduler, use {option('--list', 'list_only=True')}."
        ) from None
    except subprocess.CalledProcessError as error:
        raise InputError(f"squeue failed, and any submitted folds go on: {error.stderr.strip()}") from None
    return dict(line.split() for line in listing.splitlines())

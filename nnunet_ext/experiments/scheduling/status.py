"""The status of a cross-validation, from its folds' logs."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import pandas as pd
from tqdm import tqdm

from nnunet_ext.experiments.scheduling.jobs import Job
from nnunet_ext.report.tables import Table, duration_text
from nnunet_ext.workspace.history import read_epochs, trainer_state, usual_seconds

logger = logging.getLogger(__name__)

State = Literal["waiting", "running", "done", "failed"]
States = Mapping[Job, State]
_SECONDS_BETWEEN_READS = 3


@dataclass(frozen=True)
class Progress:
    epoch: int
    epochs: int | None
    seconds_per_epoch: float | None
    dice: float | None

    @classmethod
    def of(cls, job: Job) -> "Progress":
        epochs, total, summary = read_epochs(job.fold), trainer_state(job.fold).get("num_epochs"), job.fold.summary()
        return cls(
            epochs[-1].number + 1 if epochs else 0,
            int(total) if total else None,
            usual_seconds(epochs[-10:]) if epochs else None,
            summary["foreground_mean"]["Dice"] if summary else None,
        )


@dataclass(frozen=True)
class Status:
    """A cross-validation at one moment."""

    table: Table
    """A row for each run, and a column for each fold."""
    summary: str
    changes: list[str]
    """A sentence for each fold whose state is new."""
    ended: int
    folds: int


Watcher = Callable[[Status], None]


@contextmanager
def progress_bar() -> Iterator[Watcher]:
    """A watcher that logs the changes, and counts the folds in a progress bar."""
    with tqdm(desc="Training", unit="fold") as bar:

        def watch(status: Status) -> None:
            for change in status.changes:
                logger.info(change)
            bar.total, bar.n = status.folds, status.ended
            bar.set_postfix_str(status.summary, refresh=bool(status.changes) or sys.stderr.isatty())

        yield watch


class Board:
    """Reads a fold's logs again only while it runs, or when its state has changed."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._states: States = {}
        self._progress: dict[Job, Progress] = {}
        self._read_at = time.monotonic()

    def show(self, states: States, slots: int) -> None:
        """Tell the watcher of these states, if they or the time call for it. `slots` folds can run at once."""
        changed = [job for job, state in states.items() if self._states.get(job) != state]
        if not changed and time.monotonic() - self._read_at < _SECONDS_BETWEEN_READS:
            return
        self._states, self._read_at = dict(states), time.monotonic()
        self._progress |= {job: Progress.of(job) for job in states if job in changed or states[job] == "running"}
        changes = [f"{job.title}: {self._cell(job)}." for job in changed]
        ended = sum(state in ("done", "failed") for state in states.values())
        self._watcher(Status(self._table(), self._footer(slots), changes, ended, len(states)))

    def failed(self) -> list[Job]:
        return [job for job, state in self._states.items() if state == "failed"]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "trainer": job.run.trainer,
                "plans": job.run.plans,
                "configuration": job.run.configuration,
                "fold": job.fold_name,
                "state": state,
                "epoch": self._progress[job].epoch,
                "epochs": self._progress[job].epochs,
                "dice": self._progress[job].dice if state == "done" else None,
                "log": job.log,
            }
            for job, state in self._states.items()
        )

    def _table(self) -> Table:
        rows: dict[str, dict[str, str]] = {}
        for job in self._states:
            name = job.run.name.replace("__nnUNetPlans__", " ").replace("__", " ")
            rows.setdefault(name, {"Run": name})[f"Fold {job.fold_name}"] = self._cell(job)
        return Table(next(iter(self._states)).run.dataset, pd.DataFrame(rows.values()))

    def _cell(self, job: Job) -> str:
        state, progress = self._states[job], self._progress[job]
        if state == "done":
            return f"done, Dice {progress.dice:.3f}"
        if state == "running" and progress.epoch == progress.epochs:
            return "validating"
        left = self._seconds_left(job) if state == "running" else None
        epochs = f"{progress.epoch}/{progress.epochs}" if progress.epoch else ""
        return f"{state} {epochs}".strip() + (f", {duration_text(left)} left" if left else "")

    def _seconds_left(self, job: Job) -> float | None:
        """At its own pace, or else at that of another fold of its run."""
        alike = [self._progress[other] for other in (job, *self._states) if other.run == job.run]
        for paced in alike:
            if paced.epochs and paced.seconds_per_epoch:
                return max(0, paced.epochs - self._progress[job].epoch) * paced.seconds_per_epoch
        return None

    def _footer(self, slots: int) -> str:
        states = list(self._states.values())
        text = f"{states.count('done')} of {len(states)} folds are done"
        text += f", {states.count('failed')} failed" if "failed" in states else ""
        left = [self._seconds_left(job) for job, state in self._states.items() if state in ("waiting", "running")]
        if known := [seconds for seconds in left if seconds]:
            amount = duration_text(max(*known, sum(known) / max(1, slots)))
            text += f", with {'at least' if None in left else 'about'} {amount} of training left"
        return f"{text}."

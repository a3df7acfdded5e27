"""Time and peak memory of whole commands."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from nnunet_ext.workspace.folders import VARIABLES


class Measurement(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:8.3f} s {self.gigabytes:5.2f} GB"


def variables(folder: Path) -> dict[str, str]:
    return {name: str(folder / name) for name in VARIABLES}


def measure(command: str, folder: Path, until: Callable[[], bool] = lambda: False) -> Measurement:
    """With nnU-Net's folders in `folder`. Memory is the peak sum of the proportional set sizes.

    Once `until` is true, the clock stops and the command is ended.
    """
    with (folder / "log").open("w") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            shlex.split(command), cwd=folder, env=os.environ | variables(folder), stdout=log, stderr=subprocess.STDOUT
        )
        while process.poll() is None and not until():
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(member.memory_full_info().pss for member in [process, *process.children(True)]))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
    if process.poll() is None:
        members = [process, *process.children(True)]
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(members)
    elif process.returncode:
        sys.exit((folder / "log").read_text())
    return Measurement(seconds, peak / 1e9)


def typical(measurements: Sequence[Measurement]) -> Measurement:
    """The median time, and the highest peak of memory."""
    return Measurement(median(one.seconds for one in measurements), max(one.gigabytes for one in measurements))


def report_turns(title: str, turns: Sequence[Sequence[Measurement]], note: str = "") -> None:
    """Each turn is their measurement and ours. Shows the ratio of the medians, and the range of the turns' own."""
    ratios = [theirs.seconds / ours.seconds for theirs, ours in turns]
    theirs, ours = map(typical, zip(*turns, strict=True))
    report(title, theirs, ours, f"{min(ratios):.2f} to {max(ratios):.2f} in {len(turns)} turns. {note}")


def report(title: str, theirs: Measurement, ours: Measurement, note: str = "") -> None:
    print(f"{theirs.seconds / ours.seconds:5.2f}x  {title:<46} theirs {theirs}   ours {ours}  {note}", flush=True)

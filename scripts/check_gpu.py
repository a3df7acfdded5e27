"""Checks a GPU with generated data and no network, and writes a table to send to the maintainers.

scripts/in-venv python scripts/check_gpu.py
"""

import contextlib
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cyclopts
import psutil
import torch

from nnunet_ext._utils.machine import choose_device, cores
from nnunet_ext.errors import report_without_traceback
from nnunet_ext.trainers.memory import BUDGET
from nnunet_ext.workspace.folders import VARIABLES

REPOSITORY = Path(__file__).parents[1]
_SECONDS_TO_STOP = 8
_SECONDS_TO_FINISH = 20  # for ending the last check and writing the table
_FAILED_TEST = r"\] (FAILED|ERROR) "
_LINES_OF_A_FAILURE = 40


@dataclass(frozen=True)
class Check:
    title: str
    arguments: Sequence[str]
    """Of Python, which runs in the repository."""
    findings: str
    """A pattern for the lines of its output that go into the table."""
    most_of_the_time: float = 1
    """The share of the whole time that it may take, so that it leaves some to the later checks."""


@dataclass(frozen=True)
class Outcome:
    check: Check
    state: str
    seconds: float = 0
    output: str = ""


def checks() -> list[Check]:
    """The most telling come first. Nearly all the time goes into `torch.compile`."""

    def benchmark(title: str, *arguments: str) -> Check:
        return Check(title, ["benchmarks/run.py", *arguments], r"theirs|we estimate")

    card = torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0
    workers = max(1, min(4, cores(), card // BUDGET))  # some tests fill the budget
    tests = ["-m", "pytest", "-v", "--tb=short", f"-n{workers}", "tests/end_to_end/test_gpu.py"]
    return [
        Check("Installation", ["-m", "nnunet_ext", "doctor"], r"^\w+ +(versions|device|compiler) "),
        Check("GPU tests and stock commands", tests, rf"{_FAILED_TEST}|^=.* in [\d.]+s", most_of_the_time=0.5),
        benchmark("EDLDNet's step and its memory", "steps", "--networks", "EDLDNet"),
        benchmark("Prediction", "volumes", "--share", "0.25", "--turns", "1"),
        benchmark("XCC-Net's steps and their memory", "steps", "--networks", "XCC-Net Lite", "XCC-Net"),
        benchmark("Forward passes and the loss", "forward", "loss"),
    ]


def run_check(check: Check, seconds: float, scratch: Path) -> Outcome:
    """End it, with all its processes, after so many seconds. What it printed until then still counts."""
    if seconds <= 0:
        return Outcome(check, "not begun")
    variables = {**os.environ, **{name: str(scratch / name) for name in VARIABLES}, "HF_HUB_OFFLINE": "1"}
    command, log, start = [sys.executable, "-u", *check.arguments], scratch / "log", time.monotonic()
    with log.open("wb") as stream:
        process = psutil.Popen(command, cwd=REPOSITORY, env=variables, stdout=stream, stderr=stream)
    try:
        state = "FAILED" if process.wait(seconds) else "ok"
    except psutil.TimeoutExpired:
        state = "out of time"
        stop(process)
    output = log.read_text(errors="replace")
    return Outcome(check, "FAILED" if re.search(_FAILED_TEST, output) else state, time.monotonic() - start, output)


def stop(process: psutil.Popen) -> None:
    """First as Ctrl-C would, on which pytest prints the causes of its failures."""
    members = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
    with contextlib.suppress(psutil.TimeoutExpired):
        process.wait(_SECONDS_TO_STOP)
    for member in members:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    psutil.wait_procs(members, 1)


def run_checks(chosen: Sequence[Check], seconds: float) -> list[Outcome]:
    deadline, outcomes = time.monotonic() + seconds, []
    with tempfile.TemporaryDirectory() as scratch:
        for number, check in enumerate(chosen, 1):
            print(f"{number} of {len(chosen)}: {check.title}", end=" ... ", flush=True)
            allowed = min(deadline - time.monotonic(), check.most_of_the_time * seconds)
            outcomes.append(run_check(check, allowed, Path(scratch)))
            print(outcomes[-1].state, flush=True)
    return outcomes


def as_markdown(outcomes: Sequence[Outcome]) -> str:
    """A row for each check, and then the last words of those that failed."""
    lines = ["| Check | Result | Time | Findings |", "|---|---|---|---|"]
    for outcome in outcomes:
        found = [line for line in outcome.output.splitlines() if re.search(outcome.check.findings, line)]
        cells = [" ".join(line.split()).replace("`", "'").replace("|", r"\|") for line in found]
        findings = "<br>".join(f"`{cell}`" for cell in cells)
        lines.append(f"| {outcome.check.title} | {outcome.state} | {outcome.seconds:.0f} s | {findings} |")
    for outcome in outcomes:
        if outcome.state == "FAILED":
            last_words = outcome.output.splitlines()[-_LINES_OF_A_FAILURE:]
            lines += ["", f"{outcome.check.title}:", "", *(f"    {line}" for line in last_words)]
    return "\n".join(lines).replace(str(Path.home()) + os.sep, "~" + os.sep) + "\n"


def main(*, output: Path = Path("gpu-check.md"), minutes: float = 8, without_gpu: bool = False) -> None:
    """Run the GPU tests, the stock commands and the benchmarks, and compare peak memory with our estimate.

    Args:
        output: The table.
        minutes: The time limit. Checks that it cuts off are marked so.
        without_gpu: Rehearse on the CPU, where the GPU tests are skipped.
    """
    report_without_traceback()
    started = psutil.Process().create_time()
    if not without_gpu and choose_device("auto").type != "cuda":
        sys.exit("Error: torch finds no CUDA GPU. See `nnunet-ext doctor`.")
    outcomes = run_checks(checks(), started + 60 * minutes - _SECONDS_TO_FINISH - time.time())
    output.write_text(as_markdown(outcomes), encoding="utf-8")
    print(f"The table is in {output}. Please attach it to an issue.")
    if any(outcome.state in ("out of time", "not begun") for outcome in outcomes):
        print(f"Not every check fitted into {minutes:g} minutes. --minutes allows more.")
    sys.exit(any(outcome.state == "FAILED" for outcome in outcomes))


if __name__ == "__main__":
    cyclopts.run(main)

"""Kills real training at random moments, and checks that repeating the same `cv` command always finishes the run.

python scripts/kill_training.py [KILLS [SEED]]

Each finished run must have one log entry per epoch, and exactly the weights of a run that nobody disturbed.
Linux and macOS only.
"""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import torch

from nnunet_ext._utils.storage import PARTIAL
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.datasets.sources import acdc
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.planning.configure import configure
from nnunet_ext.workspace.fold import FINAL, Fold
from nnunet_ext.workspace.folders import VARIABLES
from nnunet_ext.workspace.history import read_epochs
from nnunet_ext.workspace.runs import Run

SETTINGS = {
    "epochs": 5,
    "iterations_per_epoch": 4,
    "validation_iterations": 1,
    "batch_size": 2,
    "seed": 1,
    "edldnet.encoder": "pvt_v2_b0",
    "edldnet.encoder_weights": "none",
}
TRAINER = "nnUNetTrainerEDLDNet"
COMMAND = [sys.executable, "-m", "nnunet_ext", "cv", "1", "-tr", TRAINER, "-c", "killed", "-f", "0", "-device", "cpu"]
KINDS = list(itertools.product(("everything", "cv", "the trainer"), ("a save", "any moment"), ("SIGKILL", "SIGTERM")))


def start() -> psutil.Popen:
    variables = {**os.environ, "nnUNet_n_proc_DA": "2", "LOKY_MAX_CPU_COUNT": "1"}
    return psutil.Popen(COMMAND, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for(condition: Callable[[], object], process: psutil.Popen) -> bool:
    """Whether the condition came true before the process ended."""
    while process.poll() is None:
        if condition():
            return True
        time.sleep(0.002)
    return False


def kill_once(fold: Fold, victim: str, moment: str, name: str, delay: float) -> bool:
    """Returns whether there was still something to kill."""
    process = start()
    earlier = set(fold.folder.glob("*"))

    def new(pattern: str) -> set[Path]:
        return set(fold.folder.glob(pattern)) - earlier

    if wait_for(lambda: new("training_log_*"), process):
        started = time.monotonic()
        wait_for(lambda: time.monotonic() - started > (delay / 2 if moment == "a save" else delay), process)
        wait_for(lambda: moment != "a save" or new(f"{PARTIAL}*.pth"), process)
    try:
        family = [process, *process.children(recursive=True)]
        victims = {"everything": family, "cv": family[:1], "the trainer": process.children()}[victim]
    except psutil.NoSuchProcess:
        family = victims = []
    for member in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(getattr(signal, name))
    if not process.wait():
        return False
    assert victims, "cv failed by itself"
    deadline = time.monotonic() + 30
    while survivors := [member for member in family if is_alive(member)]:
        assert time.monotonic() < deadline, f"left behind: {survivors}"
        time.sleep(0.1)
    for path in fold.checkpoints:
        torch.load(path, weights_only=False)
    return True


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def collect(fold: Fold) -> dict[str, torch.Tensor]:
    """Check a finished run, clear it away, and return its weights."""
    checkpoint = torch.load(fold.folder / FINAL, weights_only=False)
    assert {len(values) for values in checkpoint["logging"].values()} == {SETTINGS["epochs"]}
    assert [epoch.number for epoch in read_epochs(fold)] == list(range(SETTINGS["epochs"]))
    assert fold.validated and not list(fold.folder.glob(f"{PARTIAL}*"))
    shutil.rmtree(fold.folder)
    return checkpoint["network_weights"]


def torment(kills: int, seed: int) -> int:
    """On data set 1 of the current nnU-Net folders. Returns the number of runs that were killed and then finished."""
    dataset = configure(1, "killed", SETTINGS).parent.name
    fold = Run(dataset, TRAINER, "nnUNetPlans", "killed").fold(0)
    process = start()
    wait_for(lambda: list(fold.folder.glob("training_log_*")), process)
    started = time.monotonic()
    assert process.wait() == 0
    duration, expected = time.monotonic() - started, collect(fold)

    generator, done, runs = random.Random(seed), 0, 0
    while done < kills:
        before = done
        for _ in range(min(3, kills - done)):
            kind = KINDS[3 * done % len(KINDS) + done // 4 % 3]  # each in turn, beginning with unlike ones
            left = 1 - len(read_epochs(fold)) / (SETTINGS["epochs"] + 2)
            if not kill_once(fold, *kind, generator.uniform(0, 0.9 * left * duration)):
                break
            done += 1
            print(
                f"{done}/{kills}: {kind[2]} to {kind[0]} at {kind[1]}, after epoch {len(read_epochs(fold))}", flush=True
            )
        assert start().wait() == 0, "the same command didn't finish the run"
        torch.testing.assert_close(collect(fold), expected, rtol=0, atol=0)
        runs += done > before
        print("The same command finished the run, with the weights of an undisturbed one.", flush=True)
    return runs


def main(kills: int = 30, seed: int = 0) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update({variable: str(Path(temporary, variable)) for variable in VARIABLES})
        write_phantom(Path(temporary, "phantom"), patients=5, shape=(2, 40, 56))
        write_dataset(acdc.describe(Path(temporary, "phantom"), "cv"), 1)
        print(f"All {torment(kills, seed)} runs survived their {kills} kills.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

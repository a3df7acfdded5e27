"""Real worker processes neither outlive their trainer nor keep it from saving."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
from helpers import resumed
from kill_training import is_alive

from nnunet_ext.planning.configure import configure

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="signals a process group")]

TRAIN = [sys.executable, "-m", "nnunetv2.run.run_training", "1", "quick", "0", "-tr", "nnUNetTrainerExtBaseline"]
# Each worker waits where torch has installed its SIGTERM handler, but has run neither our initializer nor its watchdog.
DELAYED_WORKERS = """
import itertools, os, signal, time, torch
from nnunet_ext.trainers.batches import batches

torch.set_num_threads = lambda count: (os.write(1, b"started\\n"), time.sleep(1))
signal.signal(signal.SIGTERM, lambda *_: None)
loader = batches(itertools.repeat({"data": 1}), [0], range(99), workers=2, pin_memory=False)
print(sum(batch["data"] for batch in loader))
"""


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_process_group(command):
    environment = {**os.environ, "nnUNet_n_proc_DA": "2", "PYTHONUNBUFFERED": "1"}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(process, text):
    assert any(text in line for line in process.stdout)


@contextmanager
def start_training():
    """Yields `nnUNetv2_train` after its first epoch, with its two training workers and its validation worker."""
    configure(1, "quick", {"epochs": 10_000, "patch_size": "16,16"})
    with start_process_group([*TRAIN, "-device", "cpu"]) as trainer:
        read_until(trainer, "Epoch 1")
        workers = trainer.children(recursive=True)
        assert len(workers) >= 3
        yield trainer, workers


def test_no_worker_outlives_a_killed_trainer(datasets):
    with start_training() as (trainer, workers):
        trainer.kill()
        wait_until(lambda: not any(map(is_alive, workers)), timeout=20)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_all_processes_saves_a_checkpoint(datasets, signal_number):
    with start_training() as (trainer, workers):
        os.killpg(trainer.pid, signal_number)
        read_until(trainer, f"Stopped by {signal_number.name}")
        assert trainer.wait(60) == 128 + signal_number
        wait_until(lambda: not any(map(is_alive, workers)), timeout=20)
    assert list(datasets.glob("nnUNet_results/**/checkpoint_latest.pth"))
    assert resumed("ExtBaseline")._steps_done >= 2


def test_a_worker_that_is_still_starting_does_not_outlive_a_killed_trainer():
    with start_process_group([sys.executable, "-c", DELAYED_WORKERS]) as trainer:
        read_until(trainer, "started")
        workers = trainer.children(recursive=True)
        trainer.kill()
        wait_until(lambda: not any(map(is_alive, workers)), timeout=20)


def test_a_worker_that_is_still_starting_survives_a_signal_to_all_processes():
    with start_process_group([sys.executable, "-c", DELAYED_WORKERS]) as trainer:
        read_until(trainer, "started")
        os.killpg(trainer.pid, signal.SIGTERM)
        read_until(trainer, "99")
        assert trainer.wait(60) == 0

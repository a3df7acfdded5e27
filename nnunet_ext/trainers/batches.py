"""Delivers nnU-Net's augmented batches in a fixed order, each drawn from a seed of its own.

nnU-Net's own workers are unseeded, race each other, and end on SIGTERM. With these, a run draws the same
samples whatever the number of workers and wherever it was resumed.
"""

import multiprocessing
import os
import random
import signal
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
import torch
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA
from torch.utils.data import DataLoader, Dataset

from nnunet_ext._utils.machine import WORKER_START_METHOD, cores
from nnunet_ext.compat.torch_internals import stop_workers

type Batches = Generator[dict[str, Any], None, None]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def seed_of(*stream: int) -> int:
    return int(np.random.SeedSequence(stream).generate_state(1)[0])


def worker_count(processes: int) -> int:
    """Augmentation workers for each of `processes`: what the user asked for, or a share of the allocation."""
    wanted = get_allowed_n_proc_DA()
    return wanted if "nnUNet_n_proc_DA" in os.environ else min(wanted, max(0, cores() // processes - 1))


def batches(source: Iterator[Any], stream: Sequence[int], steps: range, *, workers: int, pin_memory: bool) -> Batches:
    """The batch of each step, from nnU-Net's loader `source`. Closing the generator ends its workers."""
    loader = DataLoader(
        _BySeed(source, stream),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=pin_memory,
        collate_fn=dict,
        worker_init_fn=_initialize_worker,
        multiprocessing_context=WORKER_START_METHOD if workers else None,
        generator=torch.Generator(),  # or the loader would draw from the network's random numbers
    )
    with _block_stop_signals():
        running: Any = iter(loader)
    try:
        yield from running
    finally:
        if workers:
            stop_workers(running)


class _BySeed(Dataset):
    def __init__(self, source: Iterator[Any], stream: Sequence[int]) -> None:
        self._source = source
        self._stream = stream

    def __getitem__(self, step: int) -> dict[str, Any]:
        seed = seed_of(*self._stream, step)
        random.seed(seed)
        np.random.seed(seed)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return next(self._source)


@contextmanager
def _block_stop_signals() -> Iterator[None]:
    """Workers inherit this signal mask, which protects them until `_initialize_worker` has run."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(_worker_index: int) -> None:
    """Tie the worker's lifetime to the trainer's. Ctrl-C and schedulers signal every process, but it needs to save."""
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """torch's watchdog polls the parent's pid, so it misses a trainer that was killed while the worker started."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    psutil.Process().kill()

"""What this process may use of the machine."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Literal

from nnunet_ext.errors import InputError, option

if TYPE_CHECKING:
    import torch

DeviceName = Literal["auto", "cuda", "cpu", "mps"]

WORKER_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""Of augmentation workers. Never `forkserver`, Python 3.14's default on Linux: a SIGTERM to all processes ends that
server, and torch then reports its workers as dead before the trainer has saved. `fork` spares each the import of torch.
"""


@cache
def cores() -> int:
    """The cores that affinity, the container and a Slurm allocation leave us."""
    import joblib

    return min(joblib.cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK") or 1 << 20))


def choose_device(name: "str | torch.device") -> "torch.device":
    """The named device, or for `auto` the best one. Refuses one that isn't there."""
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = torch.device(next(filter(present.get, present)) if name == "auto" else name)
    if not present.get(device.type):
        remedy = option("`-device cpu`", 'device="cpu"')
        raise InputError(f"torch finds no {device.type.upper()} GPU. Add {remedy}, or see `nnunet-ext doctor`.")
    return device


def compiles_on_cuda() -> bool:
    """Whether `torch.compile` is to be used on a GPU, by nnU-Net's rule."""
    return os.environ.get("nnUNet_compile", str(os.name != "nt")).lower() in ("true", "1", "t")


def keep_freed_memory(*, however_large: bool = False) -> None:
    """Have glibc reuse the memory of large tensors. Fetching it from the kernel anew can take half of a CPU step.

    Args:
        however_large: Give nothing back until the next call without this. It suits a training, whose every step
            needs the same memory again.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, top_pad, mmap_threshold, most_mappings = -1, -2, -3, -4
    megabyte, never, usual_mappings = 2**20, -1, 65536
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(top_pad, 64 * megabyte)
    mallopt(trim_threshold, never if however_large else 2000 * megabyte)
    mallopt(most_mappings, 0 if however_large else usual_mappings)
    for megabytes in 32, 64:  # glibc before 2.35 refuses the second
        mallopt(mmap_threshold, megabytes * megabyte)


def collect_less_garbage() -> None:
    """For a process of our own. Importing torch and nnU-Net makes a million lasting objects, which Python would search
    again and again, and for longer than it takes to predict a picture.
    """
    gc.set_threshold(2000, 10, 100)  # the defaults, but a full collection only after two million new objects


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make float32 mean float32. By default, a GPU's convolutions keep only 10 bits of the mantissa."""
    import torch

    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before

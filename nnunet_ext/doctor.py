"""`nnunet-ext doctor`: checks the installation, and names a remedy for whatever is wrong."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

from packaging.requirements import Requirement

from nnunet_ext._utils.machine import compiles_on_cuda
from nnunet_ext.errors import InputError, first_line
from nnunet_ext.registry import RECOMMENDED_ENCODER, TRAINERS
from nnunet_ext.workspace.folders import VARIABLES, folder

_REINSTALL = "In the repository, run `pip install .` with this Python."
_LOOKUP = """
import sys
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name
for name in sys.argv[1:]:
    recursive_find_trainer_class_by_name(name)
"""


class Finding(NamedTuple):
    state: Literal["ok", "note", "FAIL"]
    text: str
    remedy: str = ""


def examine() -> Iterator[tuple[str, Finding]]:
    """The findings as they come, each with the title of its check."""
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "versions": _versions,
        "device": _device,
        "folders": _folders,
        "trainers": _trainers,
        "weights": _weights,
        "compiler": _compiler,
    }
    for title, check in checks.items():
        try:
            findings = list(check())
        except Exception as error:  # a broken torch or timm must not hide the other findings
            findings = [Finding("FAIL", f"{type(error).__name__}: {error}", _REINSTALL)]
        for finding in findings:
            yield title, finding


def _versions() -> Iterator[Finding]:
    shown = ", ".join(f"{name} {metadata.version(name)}" for name in ("nnunet-ext", "nnunetv2", "torch", "timm"))
    yield Finding("ok", f"Python {platform.python_version()}, {shown}")
    for requirement in map(Requirement, metadata.requires("nnunet-ext") or []):
        if requirement.marker is None:
            version = metadata.version(requirement.name)
            if not requirement.specifier.contains(version, prereleases=True):
                yield Finding("FAIL", f"{requirement.name} {version} isn't supported", f"pip install '{requirement}'")


def _device() -> Iterator[Finding]:
    import torch

    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        name = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
        if cause := _failure_of(_convolve, index):
            remedy = f"Install a torch that was built for compute capability {gpu.major}.{gpu.minor}, and its driver."
            yield Finding("FAIL", f"{name} can't run torch's kernels: {cause}", remedy)
        else:
            yield Finding("ok", name)
    if not torch.cuda.is_available():
        other = "mps" if torch.backends.mps.is_available() else "cpu"
        remedy = f"Add `-device {other}` to nnU-Net's commands. With a GPU, install the torch that matches its driver."
        yield Finding("note", f"no CUDA GPU (torch was built for CUDA {torch.version.cuda})", remedy)


def _folders() -> Iterator[Finding]:
    for variable in VARIABLES:
        try:
            path = folder(variable).absolute()
        except InputError:
            yield Finding("FAIL", f"{variable} isn't set", f"export {variable}=$HOME/{variable}")
            continue
        nearest: Path = next(parent for parent in (path, *path.parents) if parent.exists())
        if nearest.is_dir() and os.access(nearest, os.W_OK):
            yield Finding("ok", f"{variable}={path}" + ("" if nearest == path else " (will be created)"))
        else:
            yield Finding("FAIL", f"{variable}={path} isn't a writable folder", f"Point {variable} to one that is.")


def _trainers() -> Iterator[Finding]:
    result = subprocess.run([sys.executable, "-c", _LOOKUP, *TRAINERS], capture_output=True, text=True)
    if result.returncode == 0:
        yield Finding("ok", f"a fresh process finds {', '.join(TRAINERS)}")
    else:
        remedy = (
            f"{_REINSTALL} `pip install --target` and PYTHONPATH don't run the start-up hook, and another package "
            "named nnunet_ext hides it."
        )
        cause = result.stderr.strip().rpartition("\n")[2][:200]
        yield Finding("FAIL", f"a fresh process doesn't find our trainers: {cause}", remedy)


def _weights() -> Iterator[Finding]:
    from nnunet_ext.encoder_weights import cached

    encoder = RECOMMENDED_ENCODER
    if path := cached(encoder):
        yield Finding("ok", f"{encoder} is cached: {path}")
    else:
        remedy = (
            "The first training downloads it. For compute nodes without a network, run `nnunet-ext download` first."
        )
        yield Finding("note", f"{encoder} isn't cached", remedy)


def _compiler() -> Iterator[Finding]:
    import torch

    remedy = "Install gcc and Python's headers (python3-dev), or export nnUNet_compile=false."
    if torch.cuda.is_available() and compiles_on_cuda():
        if cause := _failure_of(torch.compile(_convolve), 0):
            yield Finding("FAIL", f"torch.compile fails, which slows our trainers and stops nnU-Net's: {cause}", remedy)
        else:
            yield Finding("ok", "torch.compile works")
        return
    # There is nothing to compile for here, but this may be a cluster's login node.
    names = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]  # as Triton looks for it
    if compiler := next(filter(None, map(shutil.which, names)), None):
        yield Finding("ok", compiler)
    else:
        yield Finding("note", "no C compiler, which torch.compile needs on a GPU", remedy)


def _convolve(gpu: int) -> Any:
    """A kernel of cuDNN, and some of torch's own, which `torch.compile` fuses into a new one."""
    import torch

    ones = torch.ones(1, 1, 8, 8, device=f"cuda:{gpu}")
    return torch.conv2d(ones, ones[..., :3, :3]).sin().add(1).sum()


def _failure_of(work: Callable[[int], Any], gpu: int) -> str | None:
    """Why `work` fails on this GPU, if it does."""
    try:
        work(gpu).item()  # a kernel's error shows only once its result is fetched
    except Exception as error:
        return first_line(error)[:200]
    return None

"""One case on its way through the predictor."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnunet_ext.errors import last_line
from nnunet_ext.trust.assessment import Row


@dataclass(frozen=True)
class Source:
    pixels: np.ndarray
    """(C, Z, Y, X)."""
    properties: dict[str, Any]
    """nnU-Net's, with at least the `spacing`."""
    previous_stage: np.ndarray | None = None


@dataclass(frozen=True)
class Result:
    labels: np.ndarray
    """(Z, Y, X)."""
    probabilities: np.ndarray | None
    """(K, Z, Y, X), if they were asked for."""
    properties: dict[str, Any]
    rows: list[Row]
    """Each structure's size and confidence."""
    doubtful: np.ndarray | None
    """The pixels (Z, Y, X) on which the model is undecided, if they were asked for."""


@dataclass
class Task:
    """One case. Its `error` is set if a step fails."""

    name: str
    read: Callable[[], Source]
    write: Callable[[Result], None]
    error: str | None = None
    properties: dict[str, Any] = field(default_factory=dict)
    unfamiliar: str | None = None
    """Why the image is unlike the training data, if it is."""


@contextlib.contextmanager
def noting_failure(task: Task) -> Iterator[None]:
    """nnU-Net's readers and normalisers fail in many ways, and one case mustn't stop the rest."""
    try:
        yield
    except Exception as error:
        cause = last_line(error)
        task.error = cause if cause.startswith(task.name) else f"{task.name}: {cause}"

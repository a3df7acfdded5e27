"""Predicts each frame of a 4D file as a volume of its own, and gathers the masks into one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.nnunet_io import from_nnunet
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.inference.tasks import Result, Source, Task
from nnunet_ext.trust.assessment import Row, trust_in


class CineResult(NamedTuple):
    mask: Image
    """(T, Z, Y, X)."""
    rows: list[Row]
    """Those of all frames, each with its `frame`."""
    worst_frame: int
    """The least trusted."""
    worst: Result


class CineTasks:
    """The tasks of one file. It is read for the first of them, and its mask is written by the last.

    Args:
        path: A 4D file.
        frames: How many it has.
        predictor: For a model of one channel.
        write: Takes what the frames gave, unless one of them fails.
    """

    def __init__(self, path: Path, frames: int, predictor: Predictor, write: Callable[[CineResult], None]) -> None:
        self._path, self._frames, self._predictor, self._write = path, frames, predictor, write
        self._lock = Lock()  # frames are read and written in threads
        self._unread: dict[int, Image] | None = None
        self._masks: dict[int, Image] = {}
        self._rows: list[Row] = []
        self._worst: tuple[int, Result] | None = None

    def tasks(self) -> list[Task]:
        return [
            Task(str(self._path), partial(self._read, frame), partial(self._gather, frame))
            for frame in range(self._frames)
        ]

    def _read(self, frame: int) -> Source:
        with self._lock:
            if self._unread is None:
                cine = read_image(self._path, cine=True)
                self._unread = {number: replace(cine, pixels=pixels) for number, pixels in enumerate(cine.pixels)}
            return self._predictor.source([self._unread.pop(frame)])

    def _gather(self, frame: int, result: Result) -> None:
        mask = from_nnunet(result.labels, result.properties)
        with self._lock:
            self._masks[frame] = mask
            self._rows += [{"frame": frame, **row} for row in result.rows]
            if self._worst is None or trust_in(result.rows) < trust_in(self._worst[1].rows):
                self._worst = frame, result
            if len(self._masks) < self._frames:
                return
            masks, worst, self._masks, self._worst = self._masks, self._worst, {}, None
        whole = replace(mask, pixels=np.stack([masks[number].pixels for number in range(self._frames)]))
        self._write(CineResult(whole, sorted(self._rows, key=lambda row: row["frame"]), *worst))

"""The folder of one fold, and how far that fold has come."""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from fasteners import InterProcessLock

from nnunet_ext._utils.storage import file_digest, read_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.splits import FoldName, Splits, parse_fold

FINAL, LATEST, BEST = (f"checkpoint_{kind}.pth" for kind in ("final", "latest", "best"))
COLLAPSED_DICE = 0.02  # a fold below this has learnt nothing
_LOCK = ".lock"
_held_locks: set[Path] = set()
"""By this process, which would release a lock by asking the file about it."""


@dataclass(frozen=True)
class Fold:
    folder: Path

    @property
    def name(self) -> FoldName:
        return parse_fold(self.folder.name.removeprefix("fold_"))

    @property
    def checkpoints(self) -> list[Path]:
        return [self.folder / name for name in (FINAL, LATEST, BEST) if (self.folder / name).is_file()]

    @property
    def trained(self) -> bool:
        return zipfile.is_zipfile(self.folder / FINAL)  # false for a file that was cut off

    @property
    def summary_file(self) -> Path:
        return self.folder / "validation" / "summary.json"

    def summary(self) -> dict[str, Any] | None:
        """nnU-Net's scores of the final validation, if that ran to its end."""
        try:
            return read_json(self.summary_file)
        except (FileNotFoundError, InputError):
            return None

    def predictions(self) -> list[Path]:
        """The masks that the final validation wrote. The summary's own paths are those of the training machine."""
        cases = (self.summary() or {}).get("metric_per_case", [])
        return [self.summary_file.with_name(PureWindowsPath(case["prediction_file"]).name) for case in cases]

    def summary_digest(self) -> str | None:
        """Changes when the fold is validated with another result, so that what was derived from it is out of date."""
        return file_digest(self.summary_file) if self.summary_file.is_file() else None

    @property
    def confidence_file(self) -> Path:
        """How confident the fold's network was of each validation case."""
        return self.folder / "confidence.json"

    @property
    def validated(self) -> bool:
        predictions = self.predictions()
        return bool(predictions) and all(path.is_file() for path in predictions)

    @property
    def has_results(self) -> bool:
        """Whether a new training here would destroy anything."""
        return bool(self.checkpoints) or self.summary_file.is_file()

    def missing_masks(self, splits: Splits) -> int:
        """How many masks the final validation skipped, which its summary doesn't tell, or has lost since."""
        predictions = self.predictions()
        predicted = {stem(path.name) for path in predictions}
        expected = splits.validation_cases(self.name)
        skipped = len(expected - predicted) if predicted and predicted < expected else 0
        return skipped + sum(not path.is_file() for path in predictions)

    def is_finished(self, splits: Splits, *, probabilities: bool = False) -> bool:
        """Whether nothing is left to train or to validate. With `probabilities`, each mask needs its `.npz` file."""
        if not self.validated:
            return False
        if not self.checkpoints:  # deleted to save space, so nothing could be redone
            return True
        if probabilities and not have_probabilities(self.predictions()):
            return False
        return self.trained and not self.missing_masks(splits)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out of this fold. The lock dies with its process, and forked workers don't share it."""
        lock = InterProcessLock(self.folder / _LOCK)
        if not lock.acquire(timeout=1):  # `busy` holds it for a moment
            raise InputError(f"Another process is working on {self.folder}. Wait for it, or stop it first.")
        _held_locks.add(self.folder.resolve())
        try:
            yield
        finally:
            _held_locks.discard(self.folder.resolve())
            lock.release()

    def busy(self) -> bool:
        """Whether another process holds the lock."""
        if self.folder.resolve() in _held_locks or not (self.folder / _LOCK).is_file():
            return False
        lock = InterProcessLock(self.folder / _LOCK)
        if not lock.acquire(blocking=False):
            return True
        lock.release()
        return False


def have_probabilities(masks: Iterable[Path]) -> bool:
    """Whether each has the file beside it that nnU-Net's ensembling reads."""
    return all(mask.with_name(f"{stem(mask.name)}.npz").is_file() for mask in masks)

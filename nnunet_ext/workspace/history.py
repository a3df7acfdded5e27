"""A fold's epochs, read from nnU-Net's text logs, which every trainer writes and which need no unpickling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median_low
from typing import Any

from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.fold import Fold

_EPOCH = re.compile(
    r"^(?P<time>[-\d]+ [:.\d]+): Epoch (?P<number>\d+) *\n"
    r"(?:(?!.*: Epoch \d).*\n)*?"
    r".*: Pseudo dice \[(?P<dice>.*)\] *\n"
    r".*: Epoch time: (?P<seconds>[\d.]+) s",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Epoch:
    number: int
    dice: float
    """nnU-Net's "pseudo Dice", on patches of the validation cases."""
    seconds: float


def read_epochs(fold: Fold) -> list[Epoch]:
    """The finished epochs, in order. Where a training went back to a checkpoint, the later try counts."""
    logs = (path.read_text(errors="replace") for path in fold.folder.glob("training_log_*.txt"))
    epochs: list[Epoch] = []
    for match in sorted((match for log in logs for match in _EPOCH.finditer(log)), key=lambda match: match["time"]):
        while epochs and epochs[-1].number >= int(match["number"]):
            epochs.pop()
        scores = [float(text) for text in re.findall(r"\d+\.\d*(?:e-\d+)?", match["dice"])]  # without NaN
        epochs.append(Epoch(int(match["number"]), fmean(scores) if scores else float("nan"), float(match["seconds"])))
    return epochs


def usual_seconds(epochs: Sequence[Epoch]) -> float:
    """The time of an epoch. nnU-Net logs the clock's, so one during which the computer slept can have any length."""
    return median_low(epoch.seconds for epoch in epochs)


def trainer_state(fold: Fold) -> dict[str, Any]:
    """The trainer's attributes at the last start, each as text. Empty if it hasn't got that far."""
    try:
        return read_json(fold.folder / "debug.json")
    except (FileNotFoundError, InputError):  # nnU-Net writes it in place
        return {}

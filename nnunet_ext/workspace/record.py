"""`record.json`: how and where one of our trainers made a fold."""

import platform
from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version
from typing import Any

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.settings import Settings
from nnunet_ext.workspace.fold import Fold

RECORD_FILE = "record.json"
FORMAT = 1
_PACKAGES = ("nnunet-ext", "nnunetv2", "torch", "timm", "batchgeneratorsv2", "dynamic-network-architectures", "numpy")


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}


def read_record(fold: Fold) -> dict[str, Any]:
    """Empty for a stock trainer's fold."""
    return read_json(fold.folder / RECORD_FILE) if (fold.folder / RECORD_FILE).is_file() else {}


def pretraining(folds: Iterable[Fold]) -> str:
    """What these folds started from, in a few words."""
    return " or ".join(sorted({read_record(fold).get("initial_weights", "not recorded") for fold in folds}))


def record_start(fold: Fold, settings: Settings, *, device: str, epoch: int, initial_weights: str | None) -> None:
    """Note a start. `initial_weights` is None if it resumes."""
    record = read_record(fold) if initial_weights is None else {"initial_weights": initial_weights}
    start = {"time": datetime.now().astimezone().isoformat(timespec="seconds"), "epoch": epoch, "device": device}
    starts = [*record.get("starts", []), {**start, "versions": versions()}]
    write_json(fold.folder / RECORD_FILE, {"format": FORMAT, **record, "settings": settings.block(), "starts": starts})

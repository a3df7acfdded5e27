"""What a user asks of a comparison. `compare` documents each part."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.comparison.judged import DICE, JUDGED
from nnunet_ext.errors import InputError
from nnunet_ext.scoring.metrics import NSD_TOLERANCE
from nnunet_ext.workspace.splits import FoldName


@dataclass(frozen=True)
class Question:
    trainers: Sequence[str] = ()
    configurations: Sequence[str] = ()
    plans: Sequence[str] = ()
    folds: Sequence[FoldName] = ()
    refined: bool = True
    metric: str = DICE.column
    by: Sequence[str] = ()
    baseline: str | None = None
    cases: Path | None = None
    tolerance: float = NSD_TOLERANCE

    def __post_init__(self) -> None:
        if self.metric not in JUDGED:
            raise InputError(f"The metric must be one of {', '.join(JUDGED)}, got {self.metric!r}.")
        if "group" in map(str.casefold, self.by):
            raise InputError("The column `group` names the patient or video. Give one of subgroups another name.")
